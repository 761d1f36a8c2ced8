"""From result rows to a table. The outcome depends on which rows there are, never on their order."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from convbench.algorithms import Candidate
from convbench.algorithms.case import Refusal
from convbench.analysis.summary import time_of
from convbench.library.table import LEAST_US, MOST_US, Entry, Ranked, Table
from convbench.measurement import BASELINE, Context, Row, Status
from convbench.problem import Problem

LEADERS = 4  # an entry keeps this many candidates, and then the best of each other kernel


@dataclass(frozen=True)
class Ranking:
    """A table, and what its reader should know about it."""

    table: Table
    other_setups: int  # rows with a warm cache, or with dependent launch off
    unknown: int  # rows that name a kernel or parameters that this version does not have
    disturbed: int  # entries for which there was no undisturbed measurement
    unranked: int  # problems left with no valid candidate


@lru_cache(maxsize=65536)
def _candidate(config: str) -> Candidate | None:
    try:
        return Candidate.parse(config)
    except Refusal:
        return None


def _standard(context: Context) -> bool:
    return context.cache == "cold" and context.dependent_launch


def _timed(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.status is Status.OK and row.algorithm != BASELINE]


def _disturbed(rows: Iterable[Row]) -> bool:
    return any(row.disturbed for row in rows)


def _microseconds(row: Row) -> float:
    """As a results file holds it, so that a table is the same from a sweep and from its file."""
    return min(MOST_US, max(LEAST_US, round(time_of(row), 3)))


def _ranked(rows: list[Row], failed: set[Candidate | None]) -> tuple[Ranked, ...]:
    kept: dict[Candidate, float] = {}
    kernels = set()
    for row in sorted(_timed(rows), key=lambda row: (_microseconds(row), row.config)):
        candidate = _candidate(row.config)
        if candidate and candidate not in failed and (len(kept) < LEADERS or candidate.kernel not in kernels):
            kept.setdefault(candidate, _microseconds(row))
            kernels.add(candidate.kernel)
    return tuple(Ranked(candidate.kernel, candidate.parameters, time_us) for candidate, time_us in kept.items())


def _entry(measurements: dict[Context, list[Row]]) -> tuple[Entry, bool] | None:
    """The entry for one problem on one device, and whether its measurement was disturbed.

    A candidate that failed in that measurement or in a later one, of any setup, is not ranked.
    """

    def preference(context: Context) -> tuple[object, ...]:
        return not _disturbed(measurements[context]), context.date, context.kernel_hash, context.driver, context.cudnn

    for context in sorted(filter(_standard, measurements), key=preference, reverse=True):
        rows = measurements[context]
        since = (row for each, group in measurements.items() if each.date >= context.date for row in group)
        if ranked := _ranked(rows, {_candidate(row.config) for row in since if row.status.failed}):
            baselines = (_microseconds(row) for row in rows if row.algorithm == BASELINE and row.status is Status.OK)
            problem = min((row.problem for row in rows), key=lambda problem: problem.name)
            entry = Entry(problem, ranked, min(baselines, default=None), context.kernel_hash, context.date)
            return entry, _disturbed(rows)
    return None


def rank(rows: Iterable[Row]) -> Ranking:
    """Of a problem's measurements on a device the newest counts, but an undisturbed one before a disturbed one."""
    problems: dict[tuple[str, Problem], dict[Context, list[Row]]] = defaultdict(lambda: defaultdict(list))
    standard, other_setups = [], 0
    for row in rows:
        problems[row.context.device, row.problem][row.context].append(row)
        if _standard(row.context):
            standard.append(row)
        else:
            other_setups += 1
    devices: dict[str, list[Entry]] = defaultdict(list)
    disturbed = unranked = 0
    for (device, _), measurements in sorted(problems.items(), key=lambda item: (item[0][0], item[0][1].summary)):
        if found := _entry(measurements):
            devices[device].append(found[0])
            disturbed += found[1]
        else:
            unranked += any(map(_standard, measurements))
    unknown = sum(_candidate(row.config) is None for row in _timed(standard))
    return Ranking(Table(dict(devices)), other_setups, unknown, disturbed, unranked)
