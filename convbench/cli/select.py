"""`convbench select`"""

from collections.abc import Sequence
from pathlib import Path

import click

from convbench.cli import options as shared
from convbench.problem import FIELDS


@click.command("select", short_help="Say which candidate the library picks, and why.")
@shared.sweep_files
@shared.table_path
@shared.output_format
@shared.problem_patterns
@shared.directions
@shared.device_name
def command(
    files: Sequence[Path],
    table_path: Path | None,
    form: str,
    patterns: Sequence[str],
    directions: Sequence[str],
    device_name: str | None,
) -> None:
    """Say which candidate the library picks for each problem, and why. Needs no GPU."""
    from convbench.analysis.text import counted, named_shape
    from convbench.formats.csv_table import csv_text
    from convbench.formats.fields import problem_cells
    from convbench.library.selector import select

    problems, device = shared.chosen_problems(files, patterns, directions), shared.chosen_device(device_name)
    table = shared.chosen_table(table_path, device)
    selections = ((problem, select(problem, device, table)) for problem in problems)
    if form == "csv":
        lines = (
            [*problem_cells(problem).values(), each.candidate.algorithm, str(each.candidate), each.source, each.reason]
            for problem, each in selections
        )
        click.echo(csv_text([[*FIELDS, "algorithm", "config", "source", "reason"], *lines]), nl=False)
        return
    click.echo(f"{counted(len(problems), 'problem')} on {device.name}")
    for problem, selection in selections:
        click.echo(f"\n{named_shape(problem)}\n  {selection.candidate}\n  {selection.source}: {selection.reason}")
