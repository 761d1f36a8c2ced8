"""Speed-ups by kind of layer, since one mean hides where the gains and the losses lie."""

from collections.abc import Iterable
from dataclasses import replace
from statistics import geometric_mean

import pandas as pd

from convbench.analysis import text
from convbench.analysis.directions import DIRECTIONS, direction_of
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
    frame = pd.DataFrame(
        [
            (DIRECTIONS.index(direction_of(each.problem)), kind_of(each.problem), each.speedup, each.floor_share)
            for each in outcomes
            if each.speedup
        ],
        columns=["direction", "kind", "speedup", "floor_share"],
    )
    if frame["kind"].nunique() < 2:
        return []
    kinds = frame.groupby(["direction", "kind"]).agg(
        problems=("speedup", "size"),
        mean=("speedup", geometric_mean),
        lowest=("speedup", "min"),
        highest=("speedup", "max"),
        floor_share=("floor_share", lambda shares: geometric_mean(shares) if shares.notna().all() else 0.0),
    )
    return [
        [kind, f"{problems:,}", *map(text.ratio, speedups), text.percent(floor_share or None)]
        for (_, kind), problems, *speedups, floor_share in kinds.sort_values(["direction", "mean"]).itertuples()
    ]
