"""`convbench run`"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from convbench.cli import options as shared
from convbench.errors import InputError
from convbench.problem import Problem

if TYPE_CHECKING:
    from convbench.algorithms import Candidate
    from convbench.plan.case import Case
    from convbench.plugin.loading import Plugins


def _only_problem(problems: Sequence[Problem]) -> Problem:
    problem, *others = problems
    if others:
        alone_in_direction = all(other.direction != problem.direction for other in others)
        example = f"-d {problem.direction}" if alone_in_direction else f"-p '{problem.summary}'"
        raise InputError(f"that is {len(problems)} problems: choose one, as with {example}")
    return problem


def _default_candidate(case: "Case", plugins: "Plugins") -> "Candidate":
    from convbench.algorithms import candidates
    from convbench.library.selector import launched
    from convbench.plan.case import Refusal

    if not plugins.kernels:
        return launched(case).candidate
    try:
        return candidates(case, plugins.algorithms[0], plugins.kernels)[0]
    except Refusal as refusal:
        raise InputError(f"{plugins.algorithms[0]} refuses: {refusal}") from refusal


def _print(lines: Sequence[tuple[str, str]]) -> None:
    for heading, text in lines:
        click.echo(f"{heading:10} {text}")


@click.command("run", short_help="Explain, check and time one candidate. Needs a GPU.")
@shared.sweep_files
@shared.problem_patterns
@shared.directions
@click.option(
    "-c",
    "--config",
    metavar="TEXT",
    help="A candidate, as results name it. Default: the selector's choice, or a plug-in's first.",
)
@shared.plugin_files
@click.option("--launches", type=click.IntRange(1), default=3, show_default=True, help="Launches for the profiler.")
def command(
    files: Sequence[Path],
    patterns: Sequence[str],
    directions: Sequence[str],
    config: str | None,
    plugin_files: Sequence[Path],
    launches: int,
) -> None:
    """Say what one candidate is, then check and time it on one problem. Needs a GPU.

    It runs in this process, where a profiler or a sanitizer can see it. The launches for the profiler come last,
    outside any graph, between cudaProfilerStart and cudaProfilerStop.
    """
    from convbench.algorithms import Candidate, offers
    from convbench.analysis.explanation import candidate_lines, time_lines
    from convbench.cuda.driver import describe
    from convbench.plan.case import Case

    problem = _only_problem(shared.chosen_problems(files, patterns, directions))
    plugins = shared.chosen_plugins(plugin_files)
    named = Candidate.parse(config, plugins.kernels) if config else None
    case = Case(problem, describe(0))
    candidate = named or _default_candidate(case, plugins)
    if not offers(case, candidate):
        raise InputError(f"`{candidate}` is no candidate for this problem: `convbench plan --list` names them")

    from convbench.bench.single import run_once

    plan = candidate.plan(case)
    click.echo(f"{problem.summary}\n{candidate}\n")
    footprints, checked, timing = run_once(case, plan, launches)
    _print(candidate_lines(case, candidate, plan, footprints))
    if timing is None:
        raise click.ClickException(f"wrong: {checked.fault}")
    _print([("error", f"{checked.error:.2f} of its bound"), *time_lines(case, candidate, timing.time_us)])
