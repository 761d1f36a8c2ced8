"""`convbench plan`"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from convbench.cli import options as shared
from convbench.device import Device
from convbench.problem import FIELDS, Problem, axes_text

if TYPE_CHECKING:
    from convbench.algorithms import Candidate
    from convbench.plan.case import Case
    from convbench.plugin.loading import Plugins


def _survey(
    case: "Case", algorithms: Sequence[str], plugins: "Plugins"
) -> tuple[dict[str, list["Candidate"]], dict[str, str]]:
    """The candidates of each algorithm that has some, and the reason of each that has none."""
    from convbench.algorithms import candidates
    from convbench.plan.case import Refusal

    offered, refused = {}, {}
    for algorithm in algorithms:
        try:
            offered[algorithm] = candidates(case, algorithm, plugins.kernels)
        except Refusal as refusal:
            refused[algorithm] = str(refusal)
    return offered, refused


def _print_csv(problems: Sequence[Problem], device: Device, algorithms: Sequence[str], plugins: "Plugins") -> None:
    from convbench.formats.csv_table import csv_text
    from convbench.formats.fields import problem_cells
    from convbench.plan.case import Case

    lines = [[*FIELDS, "out_size", *algorithms]]
    for problem in problems:
        offered, _ = _survey(Case(problem, device), algorithms, plugins)
        counts = (str(len(offered.get(algorithm, ()))) for algorithm in algorithms)
        lines.append([*problem_cells(problem).values(), axes_text(problem.out_size), *counts])
    click.echo(csv_text(lines), nl=False)


def _result(problem: Problem) -> str:
    """The size of what it computes."""
    out_size = axes_text(problem.out_size)
    if problem.direction == "forward":
        return out_size
    written = f"dx {axes_text(problem.size)}" if problem.direction == "dgrad" else "dw"
    return f"{written} from dy {out_size}"


def _print_text(
    problems: Sequence[Problem], device: Device, algorithms: Sequence[str], plugins: "Plugins", listed: bool
) -> None:
    from convbench.analysis.text import counted, floor_clause, named_shape
    from convbench.plan.case import Case

    click.echo(f"{counted(len(problems), 'problem')} on {device.name}")
    for problem in problems:
        case = Case(problem, device)
        offered, refused = _survey(case, algorithms, plugins)
        lines = [f"\n{named_shape(problem)} -> {_result(problem)}{floor_clause(device.floor_us(problem))}"]
        if offered:
            lines.append("  candidates: " + ", ".join(f"{name} {len(found)}" for name, found in offered.items()))
        lines += [f"  {name} refuses: {reason}" for name, reason in refused.items()]
        if listed:
            everything = (candidate for found in offered.values() for candidate in found)
            lines += [f"    {candidate}" for candidate in sorted(everything, key=lambda each: each.estimate_us(case))]
        click.echo("\n".join(lines))


@click.command("plan", short_help="List problems, their candidates, and any refusals.")
@shared.sweep_files
@shared.output_format
@click.option("--list", "listed", is_flag=True, help="Name every candidate, in the order of their estimates.")
@shared.algorithms
@shared.plugin_files
@shared.problem_patterns
@shared.directions
@shared.device_name
def command(
    files: Sequence[Path],
    form: str,
    listed: bool,
    algorithms: tuple[str, ...],
    plugin_files: Sequence[Path],
    patterns: Sequence[str],
    directions: Sequence[str],
    device_name: str | None,
) -> None:
    """List the problems, their candidates, and why an algorithm refuses. Needs no GPU."""
    from convbench.plan.case import Case
    from convbench.plugin.loading import try_out

    if listed and form == "csv":
        raise click.UsageError("--list is for the text format")
    problems, device = shared.chosen_problems(files, patterns, directions), shared.chosen_device(device_name)
    plugins = shared.chosen_plugins(plugin_files, algorithms)
    try_out(plugins, (Case(problem, device) for problem in problems))
    algorithms += plugins.algorithms
    if form == "csv":
        _print_csv(problems, device, algorithms, plugins)
    else:
        _print_text(problems, device, algorithms, plugins, listed)
