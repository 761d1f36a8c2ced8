"""`convbench sweep`"""

from collections.abc import Sequence
from pathlib import Path

import click

from convbench.cli import options as shared
from convbench.cli.output import OutputFile, check_output


@click.command("sweep")
@shared.sweep_files
@click.option("-o", "--output", type=OutputFile(), help="Results CSV. Default: results/<stem>.csv")
@shared.algorithms
@shared.problem_patterns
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
    patterns: Sequence[str],
    cache: str,
    dependent_launch: bool,
    exhaustive: bool,
    devices: str | None,
    scheduler: str | None,
) -> None:
    """Validate, time and rank the candidates for each problem, beside cuDNN."""
    from convbench.analysis.summary import summarise
    from convbench.analysis.terminal import print_summary
    from convbench.bench.job import Options
    from convbench.cli.console import note, out
    from convbench.cli.measuring import measured
    from convbench.formats.results import write_results

    problems, path = shared.chosen_problems(files, patterns), output or Path("results") / f"{files[0].stem}.csv"
    check_output(path, "results file", files)
    options = Options(algorithms, cache, dependent_launch, exhaustive)
    with measured(problems, options, path, devices, scheduler) as rows:
        outcomes = summarise(rows)
        print_summary(out, outcomes)  # first, so that a full disk does not cost the figures too
        write_results(path, rows)
    note(f"wrote {path}")
    if any(outcome.is_finding for outcome in outcomes):
        raise SystemExit(1)
