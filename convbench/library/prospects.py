"""Whether convbench is expected to beat cuDNN on a problem, going by the tables. Nothing is timed."""

from collections.abc import Callable, Sequence
from functools import cache
from statistics import geometric_mean

from convbench.algorithms import ALGORITHMS, Candidate
from convbench.library import tables
from convbench.library.neighbours import index_of
from convbench.library.repertoire import choice_for
from convbench.library.table import Entry
from convbench.plan.case import Case

LEAST_SPEEDUP = 0.95  # what is closer to cuDNN than this is a tie, and gains by its dependent launch
# Where none of the peers' winning algorithms is the choice, its estimate may be this many times cuDNN's likely time.
MAX_ESTIMATE_RATIO = 1.5


def _own_sources(case: Case) -> tuple[tables.Source, ...]:
    """The shipped table guides the selector on all of Hopper, but its times hold for one GPU."""
    name = case.device.name
    return tuple(
        each for each in tables.sources(case.device) if each.device.name == name and name in each.table.devices
    )


def _raced(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.cudnn_us and entry.times_us]


def _peers(case: Case) -> list[Entry]:
    """The entries most like a problem that has none of its own: the nearest, else all of its dtype and operation."""
    p, sources = case.problem, _own_sources(case)
    nearest = _raced([tuned.entry for _, tuned in index_of(sources).nearest(p, ALGORITHMS[0])])
    everything = (entry for source in sources for entry in source.table.devices[case.device.name])
    return nearest or _raced(
        [e for e in everything if (e.problem.precision, e.problem.operation) == (p.precision, p.operation)]
    )


def _speedup(entry: Entry) -> float:
    return (entry.cudnn_us or 0) / min(entry.times_us.values())


def _cudnn_us(case: Case, peers: Sequence[Entry]) -> float:
    """If it is as far from the floor as on the peers."""
    floor_us = case.device.rough_floor_us
    return floor_us(case.problem) * geometric_mean((each.cudnn_us or 0) / floor_us(each.problem) for each in peers)


def expected_loss(case: Case, choice: Callable[[], Candidate | None]) -> str:
    """Why cuDNN should keep the case. Empty if convbench is expected to be at least as fast.

    `choice` gives the candidate that would run, and is called only where the tables leave a chance.
    """
    sources = _own_sources(case)
    if not sources:
        return f"no table has measurements of {case.device.name}"
    own = _raced([tuned.entry for tuned in index_of(sources).same_shape(case.problem)])
    peers = own[:1] or _peers(case)
    if not peers:
        return f"no table has measurements of this operation in {case.problem.dtype}"
    if (speedup := geometric_mean(map(_speedup, peers))) < LEAST_SPEEDUP:
        return f"{'it was' if own else 'layers like it were'} measured at {speedup:.2f} of cuDNN's speed"
    candidate = choice()
    if candidate is None:
        return "no kernel can run it"
    is_usual = any(candidate.algorithm == next(iter(entry.times_us)).algorithm for entry in peers)
    if not is_usual and candidate.estimate_us(case) > MAX_ESTIMATE_RATIO * _cudnn_us(case, peers):
        return f"its best kernel, {candidate.kernel}, is estimated to be slower than cuDNN"
    return ""


def prospect(case: Case, varies: bool) -> tuple[Candidate | None, str]:
    """The candidate that should win, with its binaries built, or else the reason for none."""

    @cache
    def candidate() -> Candidate | None:
        choice = choice_for(case, varies)
        return choice.candidate if choice else None

    reason = expected_loss(case, candidate)
    return None if reason else candidate(), reason
