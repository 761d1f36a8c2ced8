"""`convbench report`: where the time goes."""

from pathlib import Path

import click

from convbench.cli.output import OutputFile, check_output
from convbench.errors import InputError
from convbench.formats.text import write_text


@click.command("report", short_help="Summarise results, with the most time lost first.")
@click.argument("files", metavar="CSV...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--html", type=OutputFile(), help="Also write one self-contained page, with plots.")
def command(files: tuple[Path, ...], html: Path | None) -> None:
    """Summarise results, with the most time lost first.

    Time lost is a problem's count times the gap between its best time and the floor.
    """
    from convbench.analysis.merging import merged_outcomes, replaced_races, setup_and_problem
    from convbench.analysis.summary import by_time_lost
    from convbench.analysis.terminal import print_summary
    from convbench.analysis.text import counted
    from convbench.console import note, out
    from convbench.formats.results import read_results

    if html:
        check_output(html, "page", files)
    rows = [row for file in files for row in read_results(file)]
    if not rows:
        raise InputError(f"no results in {', '.join(map(str, files))}")
    outcomes = by_time_lost(merged_outcomes(rows, key=lambda row: (setup_and_problem(row), row.problem.name)))
    if replaced := replaced_races(rows, outcomes):
        note(
            f"Left out {counted(len(replaced), 'measurement')}, in whole or in part: each algorithm's newest is shown."
        )
    if html:
        from convbench.analysis.page import report_page

        write_text(html, report_page(outcomes, [file.name for file in files]))
    print_summary(out, outcomes, detailed=True)
    if html:
        note(f"Wrote {html}")
