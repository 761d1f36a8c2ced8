"""`convbench run`"""

from collections.abc import Sequence
from pathlib import Path

import click

from convbench.cli import options as shared
from convbench.errors import InputError


@click.command("run")
@shared.sweep_files
@shared.problem_patterns
@shared.directions
@click.option("-c", "--config", metavar="TEXT", help="A candidate, as results name it. Default: the selector's choice.")
@click.option("--launches", type=click.IntRange(1), default=3, show_default=True, help="Launches for the profiler.")
def command(
    files: Sequence[Path], patterns: Sequence[str], directions: Sequence[str], config: str | None, launches: int
) -> None:
    """Check and time one candidate on one problem, in this process, for a profiler or a sanitizer.

    The launches for the profiler come last, outside any graph, between cudaProfilerStart and cudaProfilerStop.
    """
    from convbench.algorithms import Candidate, offers
    from convbench.analysis.text import floor_clause
    from convbench.cuda.driver import describe
    from convbench.library.selector import select
    from convbench.plan.case import Case

    problem, *others = shared.chosen_problems(files, patterns, directions)
    if others:
        alone_in_direction = all(other.direction != problem.direction for other in others)
        example = f"-d {problem.direction}" if alone_in_direction else f"-p '{problem.summary}'"
        raise InputError(f"that is {1 + len(others)} problems: choose one, as with {example}")
    candidate = Candidate.parse(config) if config else select(problem).candidate
    case = Case(problem, describe(0))
    if not offers(case, candidate):
        raise InputError(f"`{candidate}` is no candidate for this problem: `convbench plan --list` names them")

    from convbench.bench.single import run_once

    checked, timing = run_once(case, candidate.plan(case), launches)
    click.echo(f"{problem.summary}\n{candidate}")
    if timing is None:
        raise click.ClickException(f"wrong: {checked.fault}")
    floor = floor_clause(case.device.floor_us(problem))
    click.echo(f"{timing.time_us:.2f} us{floor}, error {checked.error:.2f} of its bound")
