"""Finding other tools' commands in pasted text: scripts, logs and chat messages."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from convbench.errors import InputError
from convbench.formats.fields import MAX_PROBLEMS
from convbench.formats.importers.cutlass import cutlass_problems
from convbench.formats.importers.imported import Imported, Skipped, Unsupported
from convbench.formats.importers.miopen import miopen_problems
from convbench.formats.text import error_at, read_text
from convbench.problem import Problem, ProblemError

MAX_TEXT_MIB = 256

_TOOLS = {"miopendriver": miopen_problems, "cutlass_profiler": cutlass_problems}
_TOOL = re.compile(rf"\b({'|'.join(_TOOLS)})(?:\.exe)?[\"']?\s+(?=[-\w\u2013\u2014])", re.IGNORECASE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CONTINUES = re.compile(r"(?:\\|\s\^)$")  # in sh and in cmd
_STARTS_WITH_FLAG = re.compile(r"--[A-Za-z]|-[^\s\d-](?:\s|$)")
_SHELL_AFTER = re.compile(r"[;|&`)]|\s\d?>|\s#")
# What word processors and chat programs do to a pasted command.
_TYPOGRAPHY = {
    0x2013: "--",
    0x2014: "--",
    0x2212: "-",
    0x200B: "",
    **dict.fromkeys(map(ord, "\"'\u2018\u2019\u201c\u201d"), ""),
}


def import_command_lines(path: Path) -> Imported:
    """The forward convolutions of every MIOpenDriver and cutlass_profiler command in a text file."""
    parse = cache(_parse)  # a training log repeats each command at every step
    found: list[Problem | Skipped] = []
    distinct: set[Problem] = set()
    for line, tool, arguments, commented in _commands(read_text(path, MAX_TEXT_MIB)):
        for each in ["commented out"] if commented else parse(tool, arguments):
            if isinstance(each, str):
                found.append(Skipped(f"line {line}", each))
            else:
                found.append(each)
                distinct.add(each)
        if len(distinct) > MAX_PROBLEMS:
            raise error_at(path, line, f"the commands are past the limit of {MAX_PROBLEMS:,} distinct problems")
    if not found:
        raise InputError(f"{path}: holds no MIOpenDriver or cutlass_profiler command, and is not named *.onnx")
    return Imported.of(found)


def _parse(tool: str, arguments: str) -> list[Problem | str]:
    """A command's problems, and once each the reasons for what it cannot give."""
    try:
        found = list(_TOOLS[tool](arguments.translate(_TYPOGRAPHY).split()))
    except (Unsupported, ProblemError) as error:
        return [str(error)]
    return list(dict.fromkeys(found))


def _commands(text: str) -> Iterator[tuple[int, str, str, bool]]:
    """For each command: its first line, its tool, its arguments, and whether it is commented out."""
    for number, line in _logical_lines(_COLOUR.sub("", text)):
        prefix, *pieces = _TOOL.split(line)
        for tool, rest in zip(pieces[::2], pieces[1::2], strict=True):
            yield number, tool.lower(), _SHELL_AFTER.split(rest, maxsplit=1)[0], prefix.startswith("#")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """A line goes on after a backslash, and also where the next one starts with a flag."""
    start, continues = 1, False
    parts: list[str] = []
    for number, physical in enumerate(re.split(r"\r*\n|\r", text), 1):
        line = physical.strip()
        if not line:
            continue
        if continues and not _TOOL.search(line):
            line = "" if line.startswith("#") else line.removeprefix("> ")  # the shell's second prompt
        elif not continues and not _STARTS_WITH_FLAG.match(line):
            yield start, " ".join(parts)
            start, parts = number, []
        line, ends = _CONTINUES.subn("", line) if line else ("", continues)
        continues = bool(ends)
        parts.append(line)
    yield start, " ".join(parts)
