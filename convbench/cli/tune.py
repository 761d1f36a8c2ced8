"""`convbench tune`"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from convbench.cli import options as shared
from convbench.cli.output import OutputFile, check_output
from convbench.errors import InputError
from convbench.measurement import Row

if TYPE_CHECKING:
    from convbench.analysis.ranking import Ranking

RESULTS_FOLDER = Path("results")


def _results(path: Path) -> list[Row] | None:
    """None for a sweep file."""
    from convbench.formats.csv_table import MAX_CSV_MIB, CsvTable
    from convbench.formats.results import table_results
    from convbench.formats.text import CSV_SUFFIXES, read_text

    if path.suffix.lower() not in CSV_SUFFIXES:
        return None
    table = CsvTable(path, read_text(path, MAX_CSV_MIB))
    # Two of the three, so that results which have lost a column are refused, and not measured again.
    return table_results(table) if len({"algorithm", "status", "time_us"} & set(table.columns)) > 1 else None


def _print_notes(ranking: "Ranking") -> None:
    from convbench.analysis.text import counted
    from convbench.console import note
    from convbench.cuda.compiler import kernel_hash

    older = sum(entry.kernel_hash != kernel_hash() for entries in ranking.table.devices.values() for entry in entries)
    for number, noun, message in (
        (ranking.other_setups, "row", "passed over {} with a warm cache or with dependent launch off"),
        (ranking.unknown, "row", "passed over {} with a kernel or parameters that this version does not have"),
        (ranking.plugin_rows, "row", "passed over {} of plug-ins, which the library does not launch"),
        (ranking.unranked, "problem", "left out {} with no valid candidate"),
        (ranking.disturbed, "problem", "kept {} timed while another process used the GPU or the clocks dropped"),
        (older, "problem", "kept {} measured with older kernels: a new sweep may rank them differently"),
    ):
        if number:
            note(message.format(counted(number, noun)))


def _export(path: Path, rows: list[Row]) -> None:
    from convbench.analysis.ranking import rank
    from convbench.analysis.text import counted
    from convbench.console import note
    from convbench.library.table import write_table

    ranking = rank(rows)
    _print_notes(ranking)
    if not ranking.table.devices:
        raise InputError(f"{path}: not written, as no row holds a valid time that a table can use")
    write_table(path, ranking.table)
    counts = (f"{counted(len(entries), 'problem')} on {name}" for name, entries in ranking.table.devices.items())
    note(f"wrote {path}: {', '.join(counts)}")


def _measure_and_export(path: Path, rows: list[Row], sweeps: Sequence[Path]) -> None:
    problems = shared.chosen_problems(sweeps)

    from convbench.analysis.summary import summarise
    from convbench.analysis.terminal import print_summary
    from convbench.bench.job import Options
    from convbench.cli.measuring import measured
    from convbench.console import out

    with measured(problems, Options(), path) as fresh:
        outcomes = summarise(fresh)
        print_summary(out, outcomes)
        if rows or any(outcome.winner for outcome in outcomes):
            _export(path, rows + fresh)
    if any(outcome.is_finding for outcome in outcomes):
        raise SystemExit(1)


@click.command("tune", short_help="Make a ranked table. Needs a GPU for sweep files only.")
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--export", metavar="JSON", required=True, type=OutputFile(), help="The table to write.")
def command(files: Sequence[Path], export: Path) -> None:
    """Make a ranked table for the selector.

    A FILE is a results CSV, or a sweep file, which is measured on the GPU. With no FILE, every results CSV below
    results/ is read.
    """
    from convbench.console import note

    paths = files or sorted(path for path in RESULTS_FOLDER.rglob("*.[cC][sS][vV]") if not path.name.startswith("."))
    if not paths:
        raise InputError(f"there is no CSV below {RESULTS_FOLDER}/: name results or sweep files")
    check_output(export, "table", paths)
    results = {path: _results(path) for path in paths}
    rows = [row for found in results.values() for row in found or ()]
    sweeps = [path for path, found in results.items() if found is None]
    if files and sweeps:
        _measure_and_export(export, rows, sweeps)
    else:
        for path in sweeps:
            note(f"passed over {path}, which holds no results: name it to have it measured")
        _export(export, rows)
