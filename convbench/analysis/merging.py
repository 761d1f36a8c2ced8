"""Several races of one problem as one result.

A race is the rows of one problem that share a context. A sweep may cover only some algorithms, so a later race takes
the place of an earlier one algorithm by algorithm. Each time stays with its context, and with cuDNN's time in its race.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf

from convbench.algorithms import Candidate
from convbench.analysis.grouping import grouped
from convbench.analysis.summary import Outcome, Setup, summarise, time_of
from convbench.measurement import BASELINE, Context, Row, Status
from convbench.plan.case import Refusal
from convbench.problem import Problem


@dataclass(frozen=True)
class MergedOutcome(Outcome):
    """What stands of a problem's races in one setup. The context and the baseline are those of the winner's race."""

    races: Mapping[Context, Outcome]

    @property
    def disturbed(self) -> bool:
        return self.races[self.context].disturbed


def setup_and_problem(row: Row) -> tuple[Setup, Problem]:
    return Setup.of(row.context), row.problem


def timed(rows: Iterable[Row]) -> list[Row]:
    """The rows that hold a valid time of one of convbench's own candidates."""
    return [row for row in rows if row.status is Status.OK and row.algorithm != BASELINE]


@lru_cache(maxsize=65536)
def candidate_of(config: str) -> Candidate | None:
    """What a row's config names, if this version has it."""
    try:
        return Candidate.parse(config)
    except Refusal:
        return None


def _identity(row: Row) -> Hashable:
    """Equal for rows of one candidate, even where they spell its parameters as two versions do."""
    return row.algorithm, candidate_of(row.config) or row.config


def _recency(context: Context) -> tuple[str, ...]:
    """The versions break a tie, so that the order of the rows never does."""
    return context.date, context.kernel_hash, context.driver, context.cudnn


def standing(rows: Sequence[Row], *, undisturbed_first: bool = False) -> list[Row]:
    """Of the rows of one problem and setup, those that no later race has replaced.

    A race with no valid time replaces only the candidates that failed in it.
    """
    races = grouped(dict.fromkeys(rows), lambda row: row.context)

    def preference(context: Context) -> tuple[bool, tuple[str, ...]]:
        return undisturbed_first and not any(row.disturbed for row in races[context]), _recency(context)

    in_order = [races[context] for context in sorted(races, key=preference, reverse=True)]
    kept: list[Row] = []
    replaced_algorithms: set[str] = set()
    for race in in_order:
        failed = {_identity(row) for row in kept if row.status.failed}
        left = [row for row in race if row.algorithm not in replaced_algorithms and _identity(row) not in failed]
        if timed(left):
            kept += left
            replaced_algorithms |= {row.algorithm for row in left} - {BASELINE}
        else:
            kept += [row for row in left if row.status.failed and row.algorithm != BASELINE]
    return kept if timed(kept) else list(dict.fromkeys([*in_order[0], *kept]))


def fastest_first(rows: Sequence[Row]) -> list[tuple[float, Row]]:
    """The timed rows of one problem and setup, each after the time that it is ranked by.

    That is its own time, unless a disturbed race meets an undisturbed one. Then what cuDNN lost to the disturbance is
    taken out.
    """
    baselines = [row for row in rows if row.algorithm == BASELINE and row.status is Status.OK]
    undisturbed_us = min((time_of(row) for row in baselines if not row.disturbed), default=inf)
    slowdowns = {row.context: max(1.0, time_of(row) / undisturbed_us) for row in baselines if row.disturbed}
    times = ((time_of(row) / slowdowns.get(row.context, 1.0), row) for row in timed(rows))
    return sorted(times, key=lambda each: each[0])


def merged_outcomes(rows: Iterable[Row], key: Callable[[Row], Hashable] = setup_and_problem) -> list[MergedOutcome]:
    """An outcome for each key, in first-seen order. Rows that share a key must share their setup and problem."""
    return [_merged_outcome(standing(group)) for group in grouped(rows, key).values()]


def _merged_outcome(rows: list[Row]) -> MergedOutcome:
    problem = rows[0].problem  # as the latest race names and counts it
    races = {race.context: race for race in summarise(replace(row, problem=problem) for row in rows)}
    best: dict[str, Row] = {}
    for _, row in fastest_first(rows):
        best.setdefault(row.algorithm, races[row.context].best[row.algorithm])
    winner = next(iter(best.values()), None)
    context = (winner or rows[0]).context
    return MergedOutcome(
        problem=problem,
        context=context,
        winner=winner,
        baseline=races[context].baseline,
        best=best,
        failed=tuple(row for race in races.values() for row in race.failed),
        skipped=tuple(row for race in races.values() for row in race.skipped),
        races=races,
    )


def replaced_races(rows: Iterable[Row], outcomes: Iterable[Outcome]) -> set[tuple[Problem, Context]]:
    """The races that timed an algorithm whose time the merged outcomes take from another race."""
    shown = {(row.problem, row.context, row.algorithm) for outcome in outcomes for row in outcome.best.values()}
    return {(row.problem, row.context) for row in timed(rows) if (row.problem, row.context, row.algorithm) not in shown}


def updated(stored: Iterable[Row], fresh: Iterable[Row], algorithms: Collection[str]) -> list[Row]:
    """The stored rows, with those of a sweep over `algorithms` in place of what it measured."""
    groups = grouped(stored, setup_and_problem)
    for key, race in grouped(fresh, setup_and_problem).items():
        groups[key] = _updated_problem(groups.get(key, []), race, algorithms)
    return [row for group in groups.values() for row in group]


def _updated_problem(stored: list[Row], race: list[Row], algorithms: Collection[str]) -> list[Row]:
    problem = race[0].problem  # its name or count may have changed
    if timed(race) or not timed(stored):
        kept = [row for row in stored if row.algorithm not in algorithms]
    else:
        race = [row for row in race if row.status.failed]
        failed = set(map(_identity, race))
        kept = [row for row in stored if _identity(row) not in failed]
    # A race's cuDNN rows stay for as long as one of the times that they were measured beside.
    needed = {row.context for row in timed(kept)}
    rows = race + [replace(row, problem=problem) for row in kept if row.algorithm != BASELINE or row.context in needed]
    ranked = [replace(row, rank=place) for place, (_, row) in enumerate(fastest_first(rows), 1)]
    return ranked + [row for row in rows if not timed([row])]
