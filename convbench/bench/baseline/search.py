"""cuDNN at its best: a search through all plans that its heuristics offer, whose winners are remembered."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from math import inf
from typing import NamedTuple

import cupy as cp

from convbench.bench.baseline.catalogue import Catalogue, sequel_of
from convbench.bench.baseline.library import cudnn
from convbench.bench.baseline.plans import REFUSALS, Fusion, fusions_of
from convbench.bench.baseline.trial import shrunk
from convbench.bench.job import Announce, Label, Result, Step, patience_s
from convbench.bench.timing.timer import SLOW_US, Timer, eager_us
from convbench.cache import CacheEntry
from convbench.cuda.launcher import Addresses, Run
from convbench.measurement import BASELINE, Status
from convbench.plan.case import Case

FINALISTS = 5
SLOW_FINALISTS, SLOW_FINALISTS_WITHIN = 2, 1.03  # one slow launch ranks the plans well enough
REMEMBERED, REMEMBERED_WITHIN = 3, 1.08
LONG_US = 1000  # from here on one launch times a plan well enough to screen it
LOAD_US = 2e6  # the longest that loading a plan's kernels is taken to add to its first launch
# Where convbench's own best takes this many trials' time, the plans first run on a trial that it would finish in one.
TRIAL_US, LEAST_TRIALS = 700, 4
PROMISING = 1.5  # times the best, by its trial: such a plan always runs in full. The others do while there is time
SPARE_US, SPARE_LAUNCHES = 2e6, 20  # that time, the second in launches of convbench's best

IsRight = Callable[[Label, Run], bool]


class Screened(NamedTuple):
    run: Run
    rough_us: float


class Baseline:
    def __init__(
        self,
        case: Case,
        cache: str,
        addresses: Addresses,
        timer: Timer,
        announce: Announce,
        barred: Collection[Label],
        own_best_us: float,
    ) -> None:
        """`own_best_us` is convbench's best time, or 0. It only says how much time the search may take."""
        self._problem, self._addresses, self._timer, self._announce = case.problem, addresses, timer, announce
        self._catalogue = Catalogue(case, announce, barred)
        small = shrunk(case.problem, own_best_us / TRIAL_US)
        self._trials = (
            Catalogue(Case(small, case.device), announce, barred)
            if LEAST_TRIALS * small.pixels <= case.problem.pixels
            else None
        )
        self._spare_us = SPARE_US + SPARE_LAUNCHES * own_best_us
        self._memory = CacheEntry("cudnn", case.device.name, cudnn.backend_version(), cache, case.problem.key)
        self._worth_remembering, self._left_out = False, 0
        self.remarks: list[Result] = []  # on what the baseline lacks

    def _eager_us(self, run: Run, best_us: float, loaded: bool = False) -> float | None:
        """None if the plan turns out not to run. `loaded` says that its kernels have run before."""
        try:
            rough_us = eager_us(run, self._addresses)
            if rough_us < (SLOW_US if loaded else 3 * best_us + LOAD_US):
                rough_us = eager_us(run, self._addresses)
            if _cut_us(best_us) < rough_us < 10 * LONG_US:  # the host may have stalled
                rough_us = min(rough_us, eager_us(run, self._addresses))
        except REFUSALS:
            cp.cuda.get_current_stream().synchronize()  # raises again if the plan took the context down
            return None
        return rough_us

    def _foreseen_us(self, names: list[str]) -> dict[str, float]:
        """Each plan's time on the trial problem, scaled up."""
        if self._trials is None:
            return {}
        small, times_us, best_us = self._trials.problem, {}, inf
        for name in names:
            if (run := self._trials.build(name, patience_s(small))) and (rough_us := self._eager_us(run, best_us)):
                times_us[name], best_us = rough_us * self._problem.pixels / small.pixels, min(best_us, rough_us)
        return times_us

    def _tried(self, names: Iterable[str]) -> dict[str, Screened]:
        """Some plans launch a kernel a group, and take minutes to make into a graph. So each first runs outside one."""
        names = list(names)
        foreseen_us = self._foreseen_us(names)
        tried, best_us = {}, 1e6 * patience_s(self._problem)
        for name in sorted(names, key=lambda name: foreseen_us.get(name, inf)):
            if foreseen_us.get(name, 0) > PROMISING * best_us:
                if foreseen_us[name] > self._spare_us:
                    self._left_out += 1
                    continue
                self._spare_us -= foreseen_us[name]
            run = self._catalogue.build(name, min(patience_s(self._problem), 10 + 9e-6 * best_us))
            if run and (rough_us := self._eager_us(run, best_us, loaded=name in foreseen_us)):
                tried[name], best_us = Screened(run, rough_us), min(best_us, rough_us)
        return {name: plan for name, plan in tried.items() if plan.rough_us < _cut_us(best_us)}

    def _ranked(self, names: Iterable[str]) -> dict[str, Screened]:
        """The plans that run, fastest first."""
        screened = {}
        for name, (run, rough_us) in self._tried(names).items():
            self._announce(Step((Label(BASELINE, name),), patience_s(self._problem)))
            try:
                screened[name] = Screened(run, rough_us if rough_us > 5 * LONG_US else self._timer.screen(run))
            except REFUSALS:
                cp.cuda.get_current_stream().synchronize()
        return dict(sorted(screened.items(), key=lambda item: item[1].rough_us))

    def _searched(self) -> dict[str, Screened]:
        plain = self._ranked(self._catalogue.names(Fusion.PLAIN))
        if not (sequel := sequel_of(self._problem)):
            return plain
        separate = [name + sequel for name in islice(plain, FINALISTS)]
        fused = [name for fusion in fusions_of(self._problem) for name in self._catalogue.names(fusion)]
        return self._ranked(separate + fused)

    def _remark(self, config: str, note: str) -> None:
        self.remarks.append(Result(Label(BASELINE, config), Status.SKIPPED, note))

    def _right(self, plans: dict[str, Screened], is_right: IsRight) -> Iterator[tuple[Label, Screened]]:
        for name, plan in plans.items():
            self._announce(Step((label := Label(BASELINE, name),), patience_s(self._problem)))
            if is_right(label, plan.run):
                yield label, plan

    def finalists(self, is_right: IsRight) -> dict[Label, Screened]:
        """The plans to race: those remembered, if they all still run and are right, else the best of a search."""
        remembered = json.loads(self._memory.read() or "[]")
        if remembered and len(found := dict(self._right(self._ranked(remembered), is_right))) == len(remembered):
            return found
        quiet = not self._timer.disturbed()
        found = _first_few(self._right(self._searched(), is_right))
        self._announce(Step((), patience_s(self._problem)))
        self._worth_remembering = quiet and not self._timer.disturbed()
        if self._left_out:
            self._remark(
                "the slowest plans", f"{self._left_out} ran only on a part of the problem, and fell far behind"
            )
        if not found:
            self._remark("any plan", "cuDNN has none that runs this problem and is right")
        return found

    def remember(self, times_us: dict[Label, float]) -> None:
        """Called with a race's times. Only a search is remembered, so that a lucky race narrows nothing."""
        best = sorted(times_us, key=times_us.__getitem__)[:REMEMBERED]
        if best and self._worth_remembering:
            close = [label.config for label in best if times_us[label] <= REMEMBERED_WITHIN * times_us[best[0]]]
            self._memory.write(json.dumps(close).encode())


def _first_few(ranked: Iterator[tuple[Label, Screened]]) -> dict[Label, Screened]:
    found = dict(islice(ranked, SLOW_FINALISTS))
    best_us = min((plan.rough_us for plan in found.values()), default=0)
    if best_us > SLOW_US:
        return {label: plan for label, plan in found.items() if plan.rough_us <= SLOW_FINALISTS_WITHIN * best_us}
    return found | dict(islice(ranked, FINALISTS - SLOW_FINALISTS))


def _cut_us(best_us: float) -> float:
    """A plan that takes longer than this outside a graph cannot be the best inside one."""
    return 3 * best_us + 300 if best_us < LONG_US else 1.3 * best_us + 300
