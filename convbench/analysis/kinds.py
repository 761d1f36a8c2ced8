"""Speed-ups by kind of layer, since one mean hides where the gains and the losses lie."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import geometric_mean

from convbench.analysis import text
from convbench.analysis.directions import DIRECTIONS, direction_of
from convbench.analysis.grouping import grouped
from convbench.analysis.summary import Outcome
from convbench.problem import Problem

HEADERS = ("kind", "problems", "speed-up", "lowest", "highest", "of floor")


def kind_of(problem: Problem) -> str:
    """The problem's own kind, with 32-bit dtypes set apart, dense layers divided by rank, and then its variant."""
    kind = f"dense {problem.rank}D" if problem.kind == "dense" else problem.kind
    if problem.element_bytes == 4:
        kind = problem.dtype
    unfused = replace(problem, activation="none", residual="none")
    return " ".join(filter(None, [kind, unfused.variant, "fused" if unfused != problem else ""]))


def kind_rows(outcomes: Iterable[Outcome]) -> list[list[str]]:
    """The cells under HEADERS, by direction and then from the lowest speed-up. There are none for a single kind."""
    kinds = grouped((each for each in outcomes if each.speedup), lambda each: kind_of(each.problem))

    def place(kind: str) -> tuple[int, float, str]:
        direction = direction_of(kinds[kind][0].problem)  # a kind names its direction, so all its problems share it
        return DIRECTIONS.index(direction), geometric_mean(_speedups(kinds[kind])), kind

    return [_cells(kind, kinds[kind]) for kind in sorted(kinds, key=place)] if len(kinds) > 1 else []


def _speedups(outcomes: Iterable[Outcome]) -> list[float]:
    return [each.speedup for each in outcomes if each.speedup]


def _cells(kind: str, outcomes: Sequence[Outcome]) -> list[str]:
    speedups = _speedups(outcomes)
    shares = [each.floor_share for each in outcomes if each.floor_share]
    return [
        kind,
        f"{len(outcomes):,}",
        *map(text.ratio, (geometric_mean(speedups), min(speedups), max(speedups))),
        text.percent(geometric_mean(shares) if len(shares) == len(outcomes) else None),
    ]
