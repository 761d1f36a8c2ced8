"""Outcomes and comparisons as tables in the terminal."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from convbench.analysis import findings, kinds, plugins, text
from convbench.analysis.compare import Comparison
from convbench.analysis.rule import Rule
from convbench.analysis.summary import Outcome, Totals, by_setup, totals
from convbench.device import known_device

NARROWEST_NAME = 12


def print_line(console: Console, line: str = "", style: str = "") -> None:
    console.print(Text(text.plain(line), style), soft_wrap=True)


def print_table(console: Console, headers: Sequence[str], rows: Iterable[Sequence[str]], words: int) -> None:
    """A table whose first `words` columns hold words, and the others figures.

    Only the first column ever folds, and only in a terminal. Where that is not enough, lines run over the edge.
    """
    cells = [[text.plain(cell) for cell in row] for row in rows]
    columns = zip(headers, *cells, strict=True)
    widths = [max(map(cell_len, [*header.splitlines(), *column])) for header, *column in columns]
    spare = (console.width if console.is_terminal else sys.maxsize) - sum(widths[1:])
    gap = 2 if widths[0] + 2 * len(widths[1:]) <= spare else 1
    widths[0] = min(widths[0], max(NARROWEST_NAME, spare - gap * len(widths[1:])))
    table = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False, width=sum(widths) + gap * len(widths[1:]))
    for index, (header, width) in enumerate(zip(headers, widths, strict=True)):
        table.add_column(header, width=width, justify="left" if index < words else "right", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    console.print(table, crop=False)


def print_summary(console: Console, outcomes: Iterable[Outcome], *, detailed: bool = False) -> None:
    """For each setup: a row a problem in the order given, the totals by direction and overall, and all that went wrong.

    `detailed` adds each layer's shape, the time lost, and the speed-ups by kind of layer.
    """
    for index, (setup, group) in enumerate(by_setup(outcomes).items()):
        if index:
            print_line(console)
        print_line(console, str(setup), "bold")
        print_line(console)
        _print_problems(console, group, detailed)
        if any(outcome.disturbed for outcome in group):
            print_line(console, text.DISTURBED_NOTE)
        if not known_device(setup.device):
            print_line(console, text.NO_FLOOR_NOTE)
        print_line(console)
        if detailed:
            _print_breakdown(console, kinds.HEADERS, kinds.kind_rows(group))
        _print_breakdown(console, text.DIRECTION_HEADERS, text.direction_rows(group))
        _print_totals(console, *totals(group))
        for standing in plugins.standings(group):
            _print_title(console, standing.title)
            print_table(console, plugins.HEADERS, standing.rows, words=2)
        for title, remarks in text.troubles(group).items():
            _print_list(console, title, remarks)


def print_comparisons(
    console: Console, comparisons: Iterable[Comparison], rule: Rule, *, everything: bool = False
) -> None:
    for index, comparison in enumerate(comparisons):
        if index:
            print_line(console)
        _print_comparison(console, comparison, rule, everything)


def _print_comparison(console: Console, comparison: Comparison, rule: Rule, everything: bool) -> None:
    """The listings, then the counts, and the verdict last, where a CI log ends."""
    print_line(console, findings.setups(comparison), "bold")
    for listing in findings.listings(comparison, everything=everything):
        if listing.headers:
            _print_title(console, listing.title)
            print_table(console, listing.headers, listing.rows, listing.words)
        else:
            _print_list(console, listing.title, [": ".join(row) for row in listing.rows])
        if listing.left_out:
            print_line(console, findings.left_out(listing))
    print_line(console)
    for fact in findings.facts(comparison, rule):
        print_line(console, fact)
    print_line(console, findings.headline(comparison), "bold green" if comparison.passed else "bold red")


def _print_title(console: Console, title: str) -> None:
    print_line(console)
    print_line(console, f"{title}:", "bold")


def _print_list(console: Console, title: str, lines: Sequence[str]) -> None:
    if lines:
        _print_title(console, title)
    for line in lines:
        print_line(console, f"  {line}")


def _print_problems(console: Console, outcomes: Sequence[Outcome], detailed: bool) -> None:
    words = ["problem", *["shape"] * detailed, "dtype", "winner"]
    figures = ["batch", "time\nus", "rate", "of\nfloor", "cuDNN\nus", "speed-\nup", *["lost\nus"] * detailed]
    uses = Counter(text.label(each.problem) for each in outcomes)
    rows = (_cells(each, detailed, ambiguous=uses[text.label(each.problem)] > 1) for each in outcomes)
    print_table(console, words + figures, rows, words=len(words))


def _cells(outcome: Outcome, detailed: bool, ambiguous: bool) -> list[str]:
    problem = outcome.problem
    return [
        text.named(problem, problem.summary) if ambiguous and not detailed else text.named_variant(problem),
        *[problem.shape_text] * detailed,
        problem.dtype,
        outcome.winner.algorithm if outcome.winner else text.ABSENT,
        str(problem.batch),
        text.marked_time(outcome),
        text.rate(outcome),
        text.percent(outcome.floor_share),
        text.figure(outcome.baseline_us),
        text.ratio(outcome.speedup),
        *[text.figure(outcome.lost_us)] * detailed,
    ]


def _print_breakdown(console: Console, headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        print_table(console, headers, rows, words=1)
        print_line(console)


def _print_totals(console: Console, total: Totals) -> None:
    if not total.compared:
        print_line(console, "No speed-up: no problem has a time from both convbench and cuDNN.")
        return
    print_line(
        console, f"Speed-up over cuDNN: {text.ratio(total.speedup)}, geometric mean of {text.covered(total)}", "bold"
    )
    print_line(
        console,
        f"Total weighted by count: {text.figure(total.time_us)} us, cuDNN {text.figure(total.baseline_us)} us "
        f"({text.ratio(total.weighted_speedup)})",
    )
