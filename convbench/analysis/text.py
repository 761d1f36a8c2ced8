"""Figures and users' names as text, the same in the terminal, Markdown and HTML."""

import re
from collections.abc import Sequence

from convbench.analysis.directions import by_direction
from convbench.analysis.summary import Outcome, Totals, totals
from convbench.measurement import Row
from convbench.problem import Problem

ABSENT = "-"
DISTURBED_NOTE = "* timed while another process used the GPU or the clocks dropped"
NO_FLOOR_NOTE = "The ceilings of this device are not known, so there is no floor."
DIRECTION_HEADERS = ("direction", "problems", "speed-up", "lowest", "total us", "cuDNN us", "total speed-up")
# Control characters, and those that break a line or reverse its direction.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def plain(text: str) -> str:
    """`text` on one line, with each control character spelt out as its escape."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def shortened(text: str, most: int) -> str:
    """`text` with its middle left out if it is long, since layers' names differ at either end."""
    return text if len(text) <= most else f"{text[: most // 2 - 1]}...{text[2 - most // 2 :]}"


def figure(value: float | None) -> str:
    """Three significant digits from 1 up, and every digit of a larger number."""
    if value is None:
        return ABSENT
    return f"{value:,.{2 if value < 9.995 else 1 if value < 99.95 else 0}f}"


def ratio(value: float | None) -> str:
    return ABSENT if value is None else f"{figure(value)}x"


def percent(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.0%}"


def floor_clause(floor_us: float | None) -> str:
    """To follow a time or a shape. It is empty where there is no floor."""
    return "" if floor_us is None else f", floor {floor_us:.2f} us"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def covered(total: Totals) -> str:
    """Which problems the totals are over."""
    return ("" if total.compared == total.problems else f"{total.compared:,} of ") + counted(total.problems, "problem")


def direction_rows(outcomes: Sequence[Outcome]) -> list[list[str]]:
    """The cells under DIRECTION_HEADERS, for the outcomes of one setup. There are none for a single direction."""
    rows = []
    for direction, group in by_direction(outcomes, lambda each: each.problem).items():
        [total] = totals(group)
        problems = f"{total.compared:,}" + ("" if total.compared == total.problems else f" of {total.problems:,}")
        times = (figure(time_us or None) for time_us in (total.time_us, total.baseline_us))
        rows.append(
            [direction, problems, ratio(total.speedup), ratio(total.lowest), *times, ratio(total.weighted_speedup)]
        )
    return rows


def marked_time(outcome: Outcome) -> str:
    return "*" * outcome.disturbed + figure(outcome.time_us)


def rate(outcome: Outcome) -> str:
    """The winner's speed, in the unit of the ceiling that bounds the problem."""
    if not outcome.winner:
        return ABSENT
    return f"{figure(outcome.tflops_per_s)} TFLOP/s" if outcome.compute_bound else f"{figure(outcome.gb_per_s)} GB/s"


def label(problem: Problem) -> str:
    """The name, with the dtype, batch and variant that tell apart the problems of one sweep entry."""
    return named(problem, f"{problem.dtype} n{problem.batch} {problem.variant}".rstrip())


def named_variant(problem: Problem) -> str:
    """Such as `conv1 (dgrad)`."""
    return named(problem, problem.variant)


def named(problem: Problem, details: str) -> str:
    """The name and the details, unless the name is the shape, which holds them all."""
    return f"{problem.name} ({details})" if details and problem.name != problem.summary else problem.name


def named_shape(problem: Problem) -> str:
    return problem.summary if problem.name == problem.summary else f"{plain(problem.name)}: {problem.summary}"


def mishap(row: Row) -> str:
    """What became of a candidate that has no time."""
    return f"{row.algorithm} {row.config}".strip() + f": {row.status}" + (f" ({row.note})" if row.note else "")


def why_no_winner(outcome: Outcome) -> str:
    reasons = list(dict.fromkeys(row.note for row in outcome.skipped if row.note))
    if outcome.failed:
        reasons.append(f"{counted(len(outcome.failed), 'candidate')} failed")
    return "; ".join(reasons) or "no candidate was timed"


def troubles(outcomes: Sequence[Outcome]) -> dict[str, list[str]]:
    """All that went wrong in a sweep, under its headings."""
    return {
        "Failed candidates": [f"{label(row.problem)}: {mishap(row)}" for each in outcomes for row in each.failed],
        "Problems with no winner": [
            f"{label(each.problem)}: {why_no_winner(each)}" for each in outcomes if not each.winner
        ],
    }
