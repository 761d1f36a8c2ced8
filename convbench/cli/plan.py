"""`convbench plan`"""

from collections.abc import Sequence
from pathlib import Path

import click

from convbench.cli import options as shared
from convbench.device import Device
from convbench.problem import FIELDS, Problem, axes_text


def _counts(problem: Problem, device: Device, algorithms: Sequence[str]) -> dict[str, int | str]:
    """For each algorithm, its number of candidates or why it has none."""
    from convbench.algorithms import candidates
    from convbench.algorithms.case import Case, Refusal

    case, counts = Case(problem, device), dict[str, int | str]()
    for algorithm in algorithms:
        try:
            counts[algorithm] = len(candidates(case, algorithm))
        except Refusal as refusal:
            counts[algorithm] = str(refusal)
    return counts


def _print_csv(problems: Sequence[Problem], device: Device, algorithms: Sequence[str]) -> None:
    from convbench.formats.csv_table import csv_text
    from convbench.formats.fields import problem_cells

    lines = [[*FIELDS, "out_size", *algorithms]]
    for problem in problems:
        counts = (str(n) if isinstance(n, int) else "0" for n in _counts(problem, device, algorithms).values())
        lines.append([*problem_cells(problem).values(), axes_text(problem.out_size), *counts])
    click.echo(csv_text(lines), nl=False)


def _print_text(problems: Sequence[Problem], device: Device, algorithms: Sequence[str], listed: bool) -> None:
    from convbench.algorithms import candidates
    from convbench.algorithms.case import Case
    from convbench.analysis.text import named_shape

    click.echo(f"{len(problems)} problem{'s' * (len(problems) != 1)} on {device.name}")
    for problem in problems:
        counts = _counts(problem, device, algorithms)
        lines = [f"\n{named_shape(problem)} -> {axes_text(problem.out_size)}, floor {device.floor_us(problem):.2f} us"]
        if offered := [algorithm for algorithm, count in counts.items() if isinstance(count, int)]:
            lines.append("  candidates: " + ", ".join(f"{algorithm} {counts[algorithm]}" for algorithm in offered))
        lines += [f"  {algorithm} refuses: {counts[algorithm]}" for algorithm in counts if algorithm not in offered]
        if listed:
            case = Case(problem, device)
            found = [candidate for algorithm in offered for candidate in candidates(case, algorithm)]
            lines += [f"    {candidate}" for candidate in sorted(found, key=lambda each: each.estimate_us(case))]
        click.echo("\n".join(lines))


@click.command("plan")
@shared.sweep_files
@click.option("--format", "form", type=click.Choice(("text", "csv")), default="text", show_default=True)
@click.option("--list", "listed", is_flag=True, help="Name every candidate, in the order of their estimates.")
@shared.algorithms
@shared.problem_patterns
@shared.device_name
def command(
    files: Sequence[Path],
    form: str,
    listed: bool,
    algorithms: tuple[str, ...],
    patterns: Sequence[str],
    device_name: str | None,
) -> None:
    """List the problems, their candidates, and why an algorithm refuses. Needs no GPU."""
    if listed and form == "csv":
        raise click.UsageError("--list is for the text format")
    problems, device = shared.chosen_problems(files, patterns), shared.chosen_device(device_name)
    if form == "csv":
        _print_csv(problems, device, algorithms)
    else:
        _print_text(problems, device, algorithms, listed)
