"""`convbench select`"""

from collections.abc import Sequence
from pathlib import Path

import click

from convbench.cli import options as shared
from convbench.problem import FIELDS


@click.command("select")
@shared.sweep_files
@click.option(
    "--table",
    "table_path",
    metavar="JSON",
    type=click.Path(path_type=Path),
    help="Use this table alone. Default: CONVBENCH_TABLE, then the shipped one.",
)
@click.option("--format", "form", type=click.Choice(("text", "csv")), default="text", show_default=True)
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
    from convbench.console import note
    from convbench.formats.csv_table import csv_text
    from convbench.formats.fields import problem_cells
    from convbench.library.selector import select
    from convbench.library.table import read_table
    from convbench.library.tables import user_table

    table = read_table(table_path) if table_path else None
    problems, device = shared.chosen_problems(files, patterns, directions), shared.chosen_device(device_name)
    if (own := table or user_table()) and device.name not in own.devices:
        note(f"the table has no entry for {device.name}; its devices: {', '.join(own.devices) or 'none'}")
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
