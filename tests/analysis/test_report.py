"""Summaries, in the terminal and as a page."""

import io
import re

import pytest
from pages import Page
from report_rows import DENSE, HUGE, POINTWISE, ROWS
from rich.console import Console
from rich.table import Table
from rows import in_context, problem, race, row

from convbench.analysis.kinds import kind_of, kind_rows
from convbench.analysis.page import END_BARS, MOST_BARS, report_page
from convbench.analysis.summary import summarise, totals
from convbench.analysis.terminal import print_summary
from convbench.console import PlainConsole
from convbench.measurement import Status

ODD_NAME = "[red]:smile: <script>&amp;$x_$ \u5377\x1b[2J\n"
ODD_NAME_SHOWN = "[red]:smile: <script>&amp;$x_$ \u5377\\x1b[2J\\n"


def printed(rows, **options):
    console = Console(file=io.StringIO(), color_system=None, **options)
    print_summary(console, summarise(rows))
    return console.file.getvalue()


def test_an_outcome_holds_the_best_rows_and_their_figures():
    pointwise, dense, huge = summarise(ROWS)
    assert {algorithm: each.time_us for algorithm, each in dense.best.items()} == {"tma": 16, "direct": 400}
    assert (dense.time_us, dense.baseline_us, dense.speedup, dense.floor_share, dense.lost_us) == (
        16,
        128,
        8,
        0.625,
        18,
    )
    assert dense.tflops_per_s == pytest.approx(2 * 32 * 56 * 56 * 64 * 64 * 9 / 16e-6 / 1e12)
    assert pointwise.gb_per_s == pytest.approx(2 * (2 * 32 * 56 * 56 * 64 + 64 * 64) / 20e-6 / 1e9)
    assert (pointwise.winner.algorithm, pointwise.speedup) == ("im2col", 0.5)
    assert (huge.winner, huge.speedup, huge.lost_us, huge.failed, len(dense.failed)) == (None, None, None, (), 1)


def test_totals_cover_the_problems_that_both_sides_timed():
    [total] = totals(summarise(ROWS + race(problem("alone", batch=2), {"tma": 999.0})))
    assert (total.problems, total.compared, total.time_us, total.baseline_us) == (4, 2, 3 * 16 + 20, 3 * 128 + 10)
    assert total.speedup == pytest.approx(2)


@pytest.mark.parametrize("other", [{"device": "Unheard-of GPU"}, {"cache": "warm"}, {"dependent_launch": False}])
def test_unlike_setups_are_never_merged(other):
    rows = ROWS + in_context(race(DENSE, {"tma": 1.0, "cudnn": 3.0}), **other)
    assert [total.speedup for total in totals(summarise(rows))] == pytest.approx([2, 3])
    assert re.findall(r"over cuDNN: (\S+),", printed(rows)) == ["2.00x", "3.00x"]


def test_the_table_keeps_the_order_and_is_followed_by_what_went_wrong():
    lines = [" ".join(line.split()) for line in printed(ROWS).splitlines() if line]
    assert lines[3:] == [
        "pointwise f16 im2col 32 20.0 1,285 GB/s 40% 10.0 0.50x",
        "dense f16 tma 32 16.0 462 TFLOP/s 62% 128 8.00x",
        "huge f16 - 99999 - - - - -",
        "Speed-up over cuDNN: 2.00x, geometric mean of 2 of 3 problems",
        "Total weighted by count: 68.0 us, cuDNN 394 us (5.79x)",
        "Failed candidates:",
        "dense (f16 n32): im2col tile=64: wrong (at (0, 55, 55, 3))",
        "Problems with no winner:",
        "huge (f16 n99999): needs 90 GiB",
    ]


@pytest.mark.parametrize(("width", "terminal"), [(80, True), (30, True), (80, False)])
def test_figures_are_never_cut(width, terminal):
    rows = race(problem("x" * 70, dtype="bf16", batch=4096), {"tiling2d": 12345.0, "cudnn": 7654321.0}, disturbed=True)
    output = printed(rows, width=width, force_terminal=terminal)
    line = output.splitlines()[4]
    assert line.split()[1:] == ["bf16", "tiling2d", "4096", "*12,345", "76.7", "TFLOP/s", "10%", "7,654,321", "620x"]
    assert len(line) <= 80 if terminal else "x" * 70 in line
    assert "* timed while another process" in output


def test_names_stay_text_in_the_terminal():
    rows = [row(problem(ODD_NAME), status=Status.CRASHED, note=ODD_NAME)]
    assert printed(rows).count(ODD_NAME_SHOWN) == 4


def test_the_shared_console_interprets_nothing():
    console, table = PlainConsole(file=io.StringIO(), width=200), Table("name")
    table.add_row(ODD_NAME.strip())
    console.print(ODD_NAME.strip())
    console.print(table)
    assert console.file.getvalue().count(ODD_NAME_SHOWN.removesuffix("\\n")) == 2


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_the_page_and_its_plots():
    rows = race(problem(ODD_NAME, batch=1), {"tma": 5.0, "cudnn": 6.0}, config=ODD_NAME)
    rows += [row(HUGE, status=Status.HUNG, note=ODD_NAME)]
    page = Page(report_page(summarise(in_context(rows, device=ODD_NAME)), [ODD_NAME]))
    assert {tag for tag, data in page.texts if ODD_NAME_SHOWN in data} == {
        "title",
        "p",
        "h2",
        "li",
        "text",
        "td",
        "small",
    }
    assert "script" not in {tag for tag, _ in page.elements}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("problems", "marks"), [(1, 2), (MOST_BARS + 1, 2 * (MOST_BARS + 1 + END_BARS))])
def test_every_problem_is_plotted_and_the_page_refers_only_to_itself(problems, marks):
    rows = [each for n in range(1, problems + 1) for each in race(problem(batch=n), {"tma": 2.0 + n, "cudnn": 30.0})]
    source = report_page(summarise(rows), ["a.csv"])
    page = Page(source)
    links = page.values("a", "href")
    assert (len(links), set(links)) == (marks, {f"#{anchor}" for anchor in page.values("tr", "id")})
    assert not re.search(r'src=|href="(?!#)|url\((?!#)|@import', source)
    assert "f16: 798 TFLOP/s" in source


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("rows", "plots"),
    [
        (ROWS[-1:], 0),
        (race(DENSE, {"cudnn": 9.0}), 0),
        (in_context(race(DENSE, {"tma": 9.0}, floor_us=None), device="Unheard-of GPU"), 1),
    ],
)
def test_a_page_with_times_absent(rows, plots):
    source = report_page(summarise(rows), ["a.csv"])
    assert source.count("<svg") == plots
    assert "no problem has a time from both" in source


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"dtype": "tf32", "groups": 64}, "tf32"),
        ({"groups": 64, "out_channels": 128}, "depthwise"),
        ({"groups": 16}, "grouped"),
        ({"in_channels": 3}, "thin"),
        ({"out_channels": 21, "kernel": 1}, "thin"),
        ({"kernel": 1, "stride": 2}, "pointwise"),
        ({"kernel": (1, 7)}, "dense 2D"),
    ],
)
def test_a_problem_is_of_the_first_kind_that_fits(fields, kind):
    assert kind_of(problem(**fields)) == kind


def test_kinds_are_listed_from_the_lowest_speed_up():
    rows = [*ROWS, *race(problem("other", batch=2), {"tma": 10.0, "cudnn": 20.0}, floor_us=None)]
    assert kind_rows(summarise(rows)) == [
        ["pointwise", "1", "0.50x", "0.50x", "0.50x", "40%"],
        ["dense 2D", "2", "4.00x", "2.00x", "8.00x", "-"],
    ]
    assert not kind_rows(summarise(each for each in ROWS if each.problem != POINTWISE))


def test_layers_of_one_name_show_their_shapes():
    other = problem("dense", in_channels=32)
    shown = printed([*ROWS, row(other, "tma", 9.0)], width=200)
    assert f"dense ({other.summary})" in shown
    assert f"dense ({DENSE.summary})" in shown
    assert POINTWISE.summary not in shown
