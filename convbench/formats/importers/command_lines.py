"""The problems of a text that holds other tools' commands and results, each with its number of calls."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from convbench.errors import InputError
from convbench.formats.fields import MAX_PROBLEMS
from convbench.formats.importers.cutlass import cutlass_problems
from convbench.formats.importers.imported import Imported, Skipped, Unsupported
from convbench.formats.importers.layouts import Note
from convbench.formats.importers.miopen import miopen_problems
from convbench.formats.importers.pasted_text import MIOPEN, Command, find_commands
from convbench.formats.text import error_at, read_text
from convbench.problem import Problem, ProblemError

log = logging.getLogger("convbench")

MAX_TEXT_MIB = 256

_END_OF_LOGGED = re.compile(r"\s-t \d")  # MIOpen logs it after all that describes a convolution
# What word processors and chat programs do to a pasted command.
_TYPOGRAPHY = {
    0x2013: "--",
    0x2014: "--",
    0x2212: "-",
    0x200B: "",
    **dict.fromkeys(map(ord, "\"'\u2018\u2019\u201c\u201d"), ""),
}


def import_command_lines(path: Path, layout: str | None = None) -> Imported:
    """The convolutions of every MIOpenDriver and cutlass_profiler command and result in a text file.

    A `layout` replaces those that they state, even one that no problem can have.
    """
    lines: dict[Command, list[int]] = {}  # a training log repeats each command at every step
    for line, command in find_commands(read_text(path, MAX_TEXT_MIB)):
        lines.setdefault(command, []).append(line)
    if not lines:
        raise InputError(f"{path}: holds no MIOpenDriver or cutlass_profiler command, and is not named *.onnx")
    log_ends_commands = any(command.logged and _END_OF_LOGGED.search(command.arguments) for command in lines)
    calls: Counter[Problem] = Counter()
    skipped: list[tuple[int, str]] = []
    noted: dict[Note, list[int]] = {}
    for command, numbers in lines.items():
        fault = command.fault or _cut_off(command, lines, log_ends_commands)
        for each in [fault] if fault else _parse(command, layout):
            if isinstance(each, str):
                skipped += [(number, each) for number in numbers]
            elif isinstance(each, Note):
                noted.setdefault(each, []).extend(numbers)
            else:
                calls[each] += len(numbers) if command.is_call else 0
        if len(calls) > MAX_PROBLEMS:
            raise error_at(path, numbers[0], f"the commands are past the limit of {MAX_PROBLEMS:,} distinct problems")
    for note, (first, *others) in noted.items():
        log.warning("line %d%s: %s", first, f" and {len(others)} more" if others else "", note.text)
    return Imported(
        [replace(problem, count=count) if count > 1 else problem for problem, count in calls.items()],
        [Skipped(f"line {number}", reason) for number, reason in sorted(skipped)],
    )


def _words(command: Command) -> list[str]:
    return command.arguments.translate(_TYPOGRAPHY).split()


def _parse(command: Command, layout: str | None) -> list[Problem | Note | str]:
    """A command's problems, and once each its notes and the reasons for what it cannot give."""
    words = _words(command)
    try:
        if command.tool == MIOPEN:
            return list(miopen_problems(words, command.logged, layout))
        return list(dict.fromkeys(cutlass_problems(words, layout)))
    except (Unsupported, ProblemError) as error:
        return [str(error)]


def _cut_off(command: Command, others: Iterable[Command], log_ends_commands: bool) -> str:
    """Why a command seems to lack its end, where its flags would take their defaults. Empty if it seems whole."""
    if command.logged:
        lacks_end = command.arguments.startswith("conv") and not _END_OF_LOGGED.search(command.arguments)
        if lacks_end and (command.open_ended or log_ends_commands):
            return "cut off: a command that MIOpen logs goes on to -t 1"
    elif command.open_ended:
        outline = _outline(command)
        if any(_stops_short(outline, _outline(other)) for other in others if other.tool == command.tool):
            return "cut off: the text ends sooner than a like command does; if it is whole, add a line end"
    return ""


def _outline(command: Command) -> tuple[str, str]:
    """Its flags without their values, and its last word."""
    words = _words(command)
    return " ".join(word.partition("=")[0] for word in words if word.startswith("-")), "".join(words[-1:])


def _stops_short(outline: tuple[str, str], other: tuple[str, str]) -> bool:
    (flags, last_word), (other_flags, other_last_word) = outline, other
    if flags != other_flags:
        return other_flags.startswith(flags)
    return last_word != other_last_word and other_last_word.startswith(last_word)
