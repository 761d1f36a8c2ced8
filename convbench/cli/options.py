"""Arguments and options that several commands take."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from convbench.algorithms import ALGORITHMS
from convbench.device import KNOWN_DEVICES, Device, named_device
from convbench.errors import InputError
from convbench.problem import Problem
from convbench.problem_values import WORDS

if TYPE_CHECKING:
    from convbench.library.table import Table
    from convbench.plugin.loading import Plugins


def only_value(_context: click.Context, _option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """The callback of an option that takes one value. It is declared `multiple`, or click would keep the last."""
    if len(set(values)) > 1:
        raise click.BadParameter(f"takes one value, and was given {' and '.join(map(str, values))}")
    return values[0] if values else None


sweep_files = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
problem_patterns = click.option(
    "-p",
    "--problem",
    "patterns",
    metavar="NAME",
    multiple=True,
    help="Only problems of this name, or of this shape as `plan` prints it; * and ? are wildcards. Repeatable.",
)
directions = click.option(
    "-d",
    "--direction",
    "directions",
    type=click.Choice(list(WORDS["direction"]), case_sensitive=False),
    multiple=True,
    help="Only problems in this direction. Repeatable.",
)
algorithms = click.option(
    "-a",
    "--algorithm",
    "algorithms",
    type=click.Choice((*ALGORITHMS, "plugin"), case_sensitive=False),
    multiple=True,
    callback=lambda _context, _option, chosen: tuple(name for name in ALGORITHMS if name in chosen or not chosen),
    help="Only this algorithm, beside any plug-ins; `plugin` for those alone. Repeatable.",
)
plugin_files = click.option(
    "--plugin",
    "plugin_files",
    metavar="PY",
    type=click.Path(path_type=Path),
    multiple=True,
    help="Run this Python file, and add the kernels that it describes. Repeatable.",
)
output_format = click.option("--format", "form", type=click.Choice(("text", "csv")), default="text", show_default=True)
table_path = click.option(
    "--table",
    "table_path",
    metavar="JSON",
    type=click.Path(path_type=Path),
    help="Use this table alone. Default: CONVBENCH_TABLE, then the shipped one.",
)
device_name = click.option(
    "--device",
    "device_name",
    metavar="NAME",
    multiple=True,
    callback=only_value,
    help=f"Describe this GPU ({', '.join(KNOWN_DEVICES)}). Default: the one present, else an H100.",
)


def chosen_problems(
    files: Sequence[Path], patterns: Sequence[str] = (), directions: Sequence[str] = ()
) -> list[Problem]:
    from convbench.analysis.text import label, named_variant
    from convbench.formats.sweep_file import read_sweeps

    problems = read_sweeps(files)

    def matches(problem: Problem, pattern: str) -> bool:
        if pattern in (named_variant(problem), label(problem)):  # as a report lists it
            return True
        return any(text == pattern or fnmatchcase(text, pattern) for text in (problem.name, problem.summary))

    for pattern in patterns:
        if not any(matches(problem, pattern) for problem in problems):
            raise InputError(f"no problem is named {pattern!r}: `convbench plan` lists them")
    named = [problem for problem in problems if not patterns or any(matches(problem, each) for each in patterns)]
    chosen = [problem for problem in named if not directions or problem.direction in directions]
    if not chosen:
        present = ", ".join(dict.fromkeys(problem.direction for problem in named))
        raise InputError(f"no problem{' of that name' * bool(patterns)} is {' or '.join(directions)}, only {present}")
    return chosen


def chosen_plugins(files: Sequence[Path], algorithms: Sequence[str] = ALGORITHMS) -> "Plugins":
    from convbench.plugin.loading import load_plugins

    if not (files or algorithms):
        raise click.UsageError("-a plugin needs --plugin")
    return load_plugins(files)


def chosen_device(name: str | None) -> Device:
    from convbench.cuda.driver import present_device

    return named_device(name) if name else present_device()


def chosen_table(path: Path | None, device: Device) -> "Table | None":
    """None for the default ones."""
    from convbench.console import note
    from convbench.library.table import read_table
    from convbench.library.tables import user_table

    table = read_table(path) if path else None
    if (own := table or user_table()) and device.name not in own.devices:
        note(f"the table has no entry for {device.name}; its devices: {', '.join(own.devices) or 'none'}")
    return table
