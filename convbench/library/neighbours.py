"""Finding the table entries for a problem: those of its own shape, and the nearest of its kind."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from contextlib import suppress
from functools import lru_cache
from math import inf, log2, prod
from typing import NamedTuple

import numpy as np

from convbench.algorithms import ALGORITHMS, candidates
from convbench.device import Device
from convbench.library.table import Entry
from convbench.library.tables import Source
from convbench.plan.case import Case, Refusal
from convbench.problem import Problem

NEIGHBOURS = 3
MAX_DISTANCE = 6.0  # in the doublings that `_position` counts
LAYOUT_DISTANCE = 3.0
# Up to this many entries of an operation are estimated when the first is needed, so that no later shape pays for it.
MAX_PREPARED = 1000


def _kind(p: Problem) -> Hashable:
    """Equal for problems that the same kernels compete for, on the same paths."""
    return p.precision, p.kind, p.direction, p.transposed


def _position(p: Problem) -> list[float]:
    """Each figure's doublings, times its weight, and then the layout."""
    weighted = (
        (p.pixels, 0.6),
        (p.in_channels // p.groups, 1.0),
        (p.out_channels // p.groups, 1.0),
        (p.groups, 0.5),
        (prod(p.kernel), 1.0),
        (prod(p.stride), 1.0),
        (max(p.dilation), 0.5),
        (p.out_size[-1], 0.3),
    )
    return [*(weight * log2(figure) for figure, weight in weighted), LAYOUT_DISTANCE * (p.layout == "channels_first")]


@lru_cache(maxsize=8192)
def _ratios(entry: Entry, device: Device) -> dict[str, float]:
    case, ratios = Case(entry.problem, device), dict[str, float]()
    for candidate, time_us in entry.times_us.items():
        if candidate.kernel not in ratios:
            # The estimate of a configuration that its kernel does not offer may fail in any way. `offers` would cost
            # ten times as much, and this figure only weighs other candidates.
            with suppress(Exception):
                if 0 < (estimate_us := candidate.estimate_us(case)) < inf:
                    ratios[candidate.kernel] = time_us / estimate_us
    return ratios


@lru_cache(maxsize=8192)
def unmeasured(entry: Entry, device: Device) -> frozenset[str]:
    """The algorithms that could run the entry's problem, and that it says nothing of, as after `sweep -a`."""
    case, found = Case(entry.problem, device), set()
    for algorithm in set(ALGORITHMS) - {candidate.algorithm for candidate in entry.times_us} - set(entry.failed):
        with suppress(Refusal):
            candidates(case, algorithm)
            found.add(algorithm)
    return frozenset(found)


class Tuned(NamedTuple):
    """An entry, with where it came from."""

    entry: Entry
    source: Source

    @property
    def ratios(self) -> dict[str, float]:
        """Measured over estimated time, for each kernel's best candidate. The winner's comes first."""
        return _ratios(self.entry, self.source.device)

    @property
    def unmeasured(self) -> frozenset[str]:
        """Empty for a full entry. Any other is partial."""
        return unmeasured(self.entry, self.source.device)


class Index:
    def __init__(self, sources: tuple[Source, ...]) -> None:
        self._shapes: dict[Hashable, list[Tuned]] = defaultdict(list)
        self._kinds: dict[Hashable, list[list[Tuned]]] = defaultdict(list)  # a list of entries for each shape
        for source in sources:
            for entry in source.table.devices.get(source.device.name, ()):
                self._shapes[entry.problem.tuning_key].append(Tuned(entry, source))
        for entries in self._shapes.values():
            self._kinds[_kind(entries[0].entry.problem)].append(entries)
        self._positions = {
            kind: np.array([_position(entries[0].entry.problem) for entries in shapes])
            for kind, shapes in self._kinds.items()
        }
        self._sources = sources
        self._prepared: set[str] = set()

    def _prepare(self, operation: str) -> None:
        self._prepared.add(operation)
        firsts = [first for first, *_ in self._shapes.values() if first.entry.problem.operation == operation]
        for first in firsts if len(firsts) <= MAX_PREPARED else ():
            _ratios(first.entry, first.source.device)
            unmeasured(first.entry, first.source.device)

    def same_shape(self, problem: Problem) -> list[Tuned]:
        """By table. Within one the very problem is first, and then the twins that also read a residual, or do not."""

        def order(tuned: Tuned) -> tuple[int, bool, bool]:
            twin = tuned.entry.problem
            other_traffic = (twin.residual == "none") != (problem.residual == "none")
            return self._sources.index(tuned.source), twin != problem, other_traffic

        return sorted(self._shapes.get(problem.tuning_key, ()), key=order)

    def nearest(self, problem: Problem, favourite: str) -> list[tuple[float, Tuned]]:
        """(distance, entry), nearest first.

        Partial entries serve only where no full one is near, and then only those that measured `favourite`, the
        algorithm that the estimates alone would choose.
        """
        return self._nearest(problem, ALGORITHMS) or self._nearest(problem, [favourite])

    def _nearest(self, problem: Problem, required: Collection[str]) -> list[tuple[float, Tuned]]:
        if problem.operation not in self._prepared:
            self._prepare(problem.operation)
        kind = _kind(problem)
        if kind not in self._positions:
            return []
        distances = np.linalg.norm(self._positions[kind] - _position(problem), axis=1)
        near: list[tuple[float, Tuned]] = []
        for i in distances.argsort(kind="stable"):
            if distances[i] > MAX_DISTANCE or len(near) == NEIGHBOURS:
                break
            usable = (each for each in self._kinds[kind][i] if each.ratios and each.unmeasured.isdisjoint(required))
            if tuned := next(usable, None):
                near.append((float(distances[i]), tuned))
        return near


index_of = lru_cache(maxsize=16)(Index)
