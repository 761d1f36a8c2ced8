"""From result rows to a table. The outcome depends on which rows there are, never on their order."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from convbench.algorithms import Candidate
from convbench.analysis.grouping import grouped
from convbench.analysis.merging import candidate_of, fastest_first, standing, timed
from convbench.analysis.summary import time_of
from convbench.library.table import Entry, Ranked, Table
from convbench.library.table_model import LEAST_US, MOST_US
from convbench.measurement import BASELINE, Context, Row, Status, is_plugin

LEADERS = 4  # an entry keeps this many candidates, and then the best of each other kernel


@dataclass(frozen=True)
class Ranking:
    """A table, and what its reader should know about it."""

    table: Table
    other_setups: int  # rows with a warm cache, or with dependent launch off
    unknown: int  # rows that name a kernel or parameters that this version does not have
    disturbed: int  # entries whose winner has no undisturbed time
    unranked: int  # problems left with no valid candidate
    plugin_rows: int  # the library launches no plug-in


def _standard(context: Context) -> bool:
    return context.cache == "cold" and context.dependent_launch


def _microseconds(time_us: float) -> float:
    """As a results file holds it, so that a table is the same from a sweep and from its file."""
    return min(MOST_US, max(LEAST_US, round(time_us, 3)))


def _usable(rows: list[Row]) -> list[Row]:
    """The rows of the standard setup, less the times of candidates that this version lacks or that failed since."""
    failures = [row for row in rows if row.status.failed]

    def rankable(row: Row) -> bool:
        candidate = candidate_of(row.config)
        failed_since = (candidate_of(each.config) for each in failures if each.context.date >= row.context.date)
        return candidate is not None and candidate not in failed_since

    return [row for row in rows if _standard(row.context) and (not timed([row]) or rankable(row))]


def _ranked(times: list[tuple[float, Row]]) -> tuple[Ranked, ...]:
    kept: dict[Candidate, float] = {}
    kernels = set()
    for time_us, row in times:
        candidate = candidate_of(row.config)
        if candidate and (len(kept) < LEADERS or candidate.kernel not in kernels):
            kept.setdefault(candidate, time_us)
            kernels.add(candidate.kernel)
    return tuple(Ranked(candidate.kernel, candidate.parameters, time_us) for candidate, time_us in kept.items())


def _failed_algorithms(rows: list[Row], usable: list[Row]) -> tuple[str, ...]:
    """Those with a failure and no candidate left. One that still has a time in another setup was only not swept."""
    failed = {row.algorithm for row in rows if row.status.failed} - {BASELINE}
    elsewhere = [row for row in rows if not _standard(row.context)]
    return tuple(sorted(failed - {row.algorithm for row in timed(usable + elsewhere)}))


def _entry(rows: list[Row]) -> tuple[Entry, bool] | None:
    """The entry for one problem on one device, and whether its winner's race was disturbed."""
    usable = _usable(rows)
    if not timed(usable):
        return None
    current = standing(usable, undisturbed_first=True)
    times = [(_microseconds(time_us), row) for time_us, row in fastest_first(current)]
    times.sort(key=lambda each: (each[0], each[1].config))
    context = times[0][1].context
    race = [row for row in usable if row.context == context]
    baselines = (_microseconds(time_of(row)) for row in race if row.algorithm == BASELINE and row.status is Status.OK)
    entry = Entry(
        problem=min((row.problem for row in race), key=lambda problem: problem.name),
        ranked=_ranked(times),
        cudnn_us=min(baselines, default=None),
        kernel_hash=context.kernel_hash,
        date=context.date,
        failed=_failed_algorithms(rows, current),
    )
    return entry, any(row.disturbed for row in race)


def rank(rows: Iterable[Row]) -> Ranking:
    """Each algorithm's times are from its newest race, but from an undisturbed one before a disturbed one."""
    everything = list(rows)
    rows = [row for row in everything if not is_plugin(row.algorithm)]
    problems = grouped(rows, lambda row: (row.context.device, row.problem))
    standard = [row for row in rows if _standard(row.context)]
    devices: dict[str, list[Entry]] = defaultdict(list)
    disturbed = unranked = 0
    for (device, _), group in sorted(problems.items(), key=lambda item: (item[0][0], item[0][1].summary)):
        if found := _entry(group):
            devices[device].append(found[0])
            disturbed += found[1]
        else:
            unranked += any(_standard(row.context) for row in group)
    unknown = sum(candidate_of(row.config) is None for row in timed(standard))
    plugin_rows = len(everything) - len(rows)
    return Ranking(Table(dict(devices)), len(rows) - len(standard), unknown, disturbed, unranked, plugin_rows)
