"""`convbench compare`: the CI verdict."""

from math import isnan
from pathlib import Path

import click

from convbench.analysis.rule import Rule
from convbench.cli.output import OutputFile, check_output
from convbench.formats.text import write_text


@click.command("compare", short_help="Judge a sweep against an earlier one.")
@click.argument("base", metavar="BASE.csv", type=click.Path(path_type=Path))
@click.argument("new", metavar="NEW.csv", type=click.Path(path_type=Path))
@click.option("--markdown", type=OutputFile(), help="Also write the verdict for a pull request.")
@click.option(
    "--tolerance",
    metavar="PERCENT",
    type=click.FloatRange(0, 100, min_open=True),
    default=round(100 * Rule.tolerance, 6),
    show_default=True,
    help="The change in a problem's best time that counts. The other margins scale with it.",
)
@click.option("--all", "everything", is_flag=True, help="List every time, unchanged ones too.")
@click.option("--force", is_flag=True, help="Compare runs of different devices, cache modes or launch modes.")
def command(base: Path, new: Path, markdown: Path | None, tolerance: float, everything: bool, force: bool) -> None:
    """Judge a sweep against an earlier one.

    Each problem's best time, and each algorithm's, is slower, faster, the same, or too noisy to say, once the
    machine's own drift is taken out. Exits 1 on a regression, a failed candidate or a missing problem.
    """
    from convbench.analysis.compare import compare
    from convbench.analysis.markdown import comparison_markdown
    from convbench.analysis.terminal import print_comparisons
    from convbench.console import out
    from convbench.formats.results import read_results

    if isnan(tolerance):  # it passes the check of the range
        raise click.BadParameter("expected a number", param_hint="--tolerance")
    if markdown:
        check_output(markdown, "verdict", (base, new))
    rule = Rule(tolerance=tolerance / 100)
    comparisons = compare(read_results(base), read_results(new), rule, force=force)
    print_comparisons(out, comparisons, rule, everything=everything)
    if markdown:
        sections = (comparison_markdown(each, rule, everything=everything) for each in comparisons)
        write_text(markdown, "\n".join(sections))
    if not all(comparison.passed for comparison in comparisons):
        raise click.exceptions.Exit(1)
