"""`convbench report`: where the time goes."""

from pathlib import Path

import click

from convbench.cli.output import OutputFile, check_output
from convbench.formats.text import write_text


@click.command("report")
@click.argument("files", metavar="CSV...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--html", type=OutputFile(), help="Also write one self-contained page, with plots.")
def command(files: tuple[Path, ...], html: Path | None) -> None:
    """Summarise results, with the most time lost first.

    Time lost is a problem's count times the gap between its best time and the floor.
    """
    from convbench.analysis.summary import by_time_lost, newest, summarise
    from convbench.analysis.terminal import print_summary
    from convbench.analysis.text import counted
    from convbench.cli.console import note, out
    from convbench.errors import InputError
    from convbench.formats.results import read_results

    if html:
        check_output(html, "page", files)
    measured = [outcome for file in files for outcome in summarise(read_results(file))]
    if not measured:
        raise InputError(f"no results in {', '.join(map(str, files))}")
    outcomes = by_time_lost(newest(measured, key=lambda each: (each.setup, each.problem, each.problem.name)))
    if repeats := len(measured) - len(outcomes):
        note(f"Left out {counted(repeats, 'measurement')}: of a problem measured more than once, the newest is shown.")
    if html:
        from convbench.analysis.page import report_page

        write_text(html, report_page(outcomes, [file.name for file in files]))
    print_summary(out, outcomes, detailed=True)
    if html:
        note(f"Wrote {html}")
