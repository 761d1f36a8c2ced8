"""How each plug-in's kernel fared beside convbench's own and cuDNN, also where it did not win."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from convbench.analysis import text
from convbench.analysis.summary import Outcome, time_of
from convbench.measurement import is_plugin

HEADERS = ("problem", "best config", "time us", "over convbench", "over cuDNN")


class Standing(NamedTuple):
    title: str
    rows: list[list[str]]  # the cells under HEADERS


def _speedups(outcome: Outcome, algorithm: str) -> tuple[float | None, float | None]:
    """Over convbench's best and over cuDNN's."""
    time_us = time_of(outcome.best[algorithm])
    own_us = min((time_of(row) for name, row in outcome.best.items() if not is_plugin(name)), default=None)
    return own_us and own_us / time_us, outcome.baseline_us and outcome.baseline_us / time_us


def _cells(outcome: Outcome, algorithm: str) -> list[str]:
    if row := outcome.best.get(algorithm):
        speedups = map(text.ratio, _speedups(outcome, algorithm))
        return [text.label(outcome.problem), row.config, text.figure(row.time_us), *speedups]
    row = next(row for row in (*outcome.failed, *outcome.skipped) if row.algorithm == algorithm)
    why = row.status if row.status.failed else row.note.removeprefix(f"{algorithm} ")
    return [text.label(outcome.problem), text.shortened(why, 72), *[text.ABSENT] * 3]


def _algorithms(outcome: Outcome) -> set[str]:
    return {*outcome.best, *(row.algorithm for row in (*outcome.failed, *outcome.skipped))}


def standings(outcomes: Sequence[Outcome]) -> Iterator[Standing]:
    """For the outcomes of one setup."""
    for algorithm in sorted({name for outcome in outcomes for name in _algorithms(outcome) if is_plugin(name)}):
        rows = [_cells(outcome, algorithm) for outcome in outcomes if algorithm in _algorithms(outcome)]
        speedups = [_speedups(outcome, algorithm) for outcome in outcomes if algorithm in outcome.best]
        if len(speedups) > 1:
            columns = ([each for each in column if each] for column in zip(*speedups, strict=True))
            means = (text.ratio(geometric_mean(column) if column else None) for column in columns)
            rows.append(["geometric mean", "", "", *means])
        yield Standing(f"Speed-up of {algorithm}", rows)
