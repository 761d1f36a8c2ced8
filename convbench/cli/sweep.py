"""`convbench sweep`"""

from collections.abc import Sequence
from pathlib import Path

import click

from convbench.cli import options as shared
from convbench.cli.output import OutputFile, check_output
from convbench.errors import InputError
from convbench.files import folder_lock, has_content
from convbench.measurement import Row


def _stored_rows(path: Path) -> list[Row]:
    from convbench.formats.results import read_results_to_rewrite

    try:
        return read_results_to_rewrite(path) if has_content(path) else []
    except InputError as error:
        raise InputError(f"{error}. The sweep would replace this file: move it, or name another with -o") from error


def _save(path: Path, rows: list[Row], algorithms: Sequence[str], *, update: bool) -> None:
    """With `update`, the file keeps what the sweep did not measure."""
    from convbench.analysis.merging import timed, updated
    from convbench.analysis.text import counted
    from convbench.console import note
    from convbench.formats.results import write_results

    if has_content(path) and not timed(rows):
        note(f"left {path} as it was: no candidate has a valid time")
    elif update:
        with folder_lock(path):
            merged = updated(_stored_rows(path), rows, algorithms)
            write_results(path, merged)
        contexts = {(row.problem, row.context) for row in rows}
        kept = sum((row.problem, row.context) not in contexts for row in merged)
        note(f"wrote {path}" + (f", which keeps {counted(kept, 'row')} of earlier sweeps" if kept else ""))
    else:
        write_results(path, rows)
        note(f"wrote {path}")


@click.command("sweep", short_help="Check, time and rank candidates beside cuDNN. Needs a GPU.")
@shared.sweep_files
@click.option(
    "-o", "--output", type=OutputFile(), help="Write this sweep alone here. Default: update results/<stem>.csv"
)
@shared.algorithms
@shared.plugin_files
@shared.problem_patterns
@shared.directions
@click.option(
    "--cache",
    type=click.Choice(("cold", "warm")),
    default="cold",
    show_default=True,
    help="Rotate over more data than the L2 holds, or keep to one set of tensors.",
)
@click.option("--dependent-launch/--no-dependent-launch", default=True, help="Let a launch overlap the one before it.")
@click.option("--exhaustive", is_flag=True, help="Screen every candidate, not only those that the estimate puts first.")
@click.option("--devices", metavar="0,1|all", help="The GPUs to run a worker on. Default: 0")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
def command(
    files: Sequence[Path],
    output: Path | None,
    algorithms: tuple[str, ...],
    plugin_files: Sequence[Path],
    patterns: Sequence[str],
    directions: Sequence[str],
    cache: str,
    dependent_launch: bool,
    exhaustive: bool,
    devices: str | None,
    scheduler: str | None,
) -> None:
    """Validate, time and rank the candidates for each problem, beside cuDNN. Needs a GPU."""
    from convbench.analysis.summary import summarise
    from convbench.analysis.terminal import print_summary
    from convbench.bench.job import Options
    from convbench.cli.measuring import measured
    from convbench.console import out

    problems = shared.chosen_problems(files, patterns, directions)
    plugins = shared.chosen_plugins(plugin_files, algorithms)
    path = output or Path("results") / f"{files[0].stem}.csv"
    check_output(path, "results file", [*files, *plugin_files])
    if not output:
        _stored_rows(path)  # to refuse the file before the work; another sweep may yet add to it
    options = Options(algorithms, cache, dependent_launch, exhaustive)
    with measured(problems, options, path, devices, scheduler, plugins) as rows:
        outcomes = summarise(rows)
        print_summary(out, outcomes)  # first, so that a full disk does not cost the figures too
        _save(path, rows, (*algorithms, *plugins.algorithms), update=not output)
    if any(outcome.is_finding for outcome in outcomes):
        raise SystemExit(1)
