"""cuDNN at its best: a search through all its plans, whose winners are remembered."""

import json
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import NamedTuple

import cudnn
import cupy as cp

from convbench.algorithms.case import Case
from convbench.algorithms.launch import Tensors
from convbench.bench.cudnn_plans import REFUSALS, Plans, Run
from convbench.bench.job import Announce, Label, Result, Step
from convbench.bench.timer import Timer, eager_us
from convbench.bench.validation import patience_s
from convbench.cache import Entry
from convbench.measurement import BASELINE, Status

FINALISTS = 5
REMEMBERED, REMEMBERED_WITHIN = 3, 1.08
LONG_US = 1000  # from here on one launch times a plan well enough to screen it
LOAD_US = 2e6  # the longest that loading a plan's kernels is taken to add to its first launch
FUSED, THEN_BIAS = "fused ", " then bias "
GRAPHS = {"convolution": (True, False), "fused bias": (True, True), "bias": (False, True)}  # (convolve, add_bias)


class Screened(NamedTuple):
    run: Run
    rough_us: float


class Baseline:
    """Plans are named as cuDNN names them; with a bias, `fused PLAN` or `PLAN then bias PLAN`."""

    def __init__(
        self, case: Case, cache: str, tensors: Tensors, timer: Timer, announce: Announce, barred: Collection[Label]
    ) -> None:
        self._problem, self._tensors, self._timer = case.problem, tensors, timer
        self._announce, self._barred = announce, barred
        self._graphs: dict[str, Plans] = {}
        self._memory = Entry("cudnn", case.device.name, cudnn.backend_version(), cache, case.problem.key)
        self._worth_remembering = False
        self.remarks: list[Result] = []  # on what the baseline lacks

    def _plans(self, graph: str) -> Plans | None:
        label = Label(BASELINE, f"the heuristics for {graph}")
        if graph not in self._graphs and label not in self._barred:
            self._announce(Step((label,), 6 * patience_s(self._problem)))
            self._graphs[graph] = Plans.for_baseline(self._problem, *GRAPHS[graph])
        return self._graphs.get(graph)

    def _names(self, graph: str, prefix: str = "") -> list[str]:
        return [prefix + name for name in plans.names] if (plans := self._plans(graph)) else []

    def _build(self, name: str, patience: float) -> Run | None:
        plain, _, bias = name.partition(THEN_BIAS)
        parts = (
            {"fused bias": name.removeprefix(FUSED)} if name.startswith(FUSED) else {"convolution": plain, "bias": bias}
        )
        sources = [(self._plans(graph), part) for graph, part in parts.items() if part]
        self._announce(Step((Label(BASELINE, name),), patience))
        steps = [plans.build(part) if plans else None for plans, part in sources]

        def run(tensors: Tensors, stream: int) -> None:
            for step in filter(None, steps):
                step(tensors, stream)

        return run if all(steps) else None

    def _tried(self, names: Iterable[str]) -> dict[str, Screened]:
        """Some plans launch a kernel a group, and take minutes to make into a graph. So each first runs outside one."""
        tried, best_us = {}, 1e6 * patience_s(self._problem)
        for name in names:
            patience = min(patience_s(self._problem), 10 + 9e-6 * best_us)
            if Label(BASELINE, name) in self._barred or not (run := self._build(name, patience)):
                continue
            try:
                rough_us = eager_us(run, self._tensors)
                if rough_us < 3 * best_us + LOAD_US:
                    rough_us = eager_us(run, self._tensors)
                if _cut_us(best_us) < rough_us < 10 * LONG_US:  # the host may have stalled
                    rough_us = min(rough_us, eager_us(run, self._tensors))
            except REFUSALS:
                cp.cuda.get_current_stream().synchronize()  # raises again if the plan took the context down
                continue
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
        plain = self._ranked(self._names("convolution"))
        if not self._problem.bias:
            return plain
        adder = next(iter(self._ranked(self._names("bias", THEN_BIAS))), None)
        if adder is None:
            self._remark("a separate bias", "cuDNN has no plan for it")
        separate = [name + adder for name in islice(plain, FINALISTS)] if adder else []
        return self._ranked(separate + self._names("fused bias", FUSED))

    def _remark(self, config: str, note: str) -> None:
        self.remarks.append(Result(Label(BASELINE, config), Status.SKIPPED, note))

    def finalists(self, is_right: Callable[[Label, Run], bool]) -> dict[Label, Screened]:
        """The plans to race: those remembered, if they all still run and are right, else the best of a search."""

        def right(plans: dict[str, Screened]) -> Iterable[tuple[Label, Screened]]:
            for name, plan in plans.items():
                self._announce(Step((label := Label(BASELINE, name),), patience_s(self._problem)))
                if is_right(label, plan.run):
                    yield label, plan

        remembered = json.loads(self._memory.read() or "[]")
        if remembered and len(found := dict(right(self._tried(remembered)))) == len(remembered):
            return found
        quiet = not self._timer.disturbed()
        found = dict(islice(right(self._searched()), FINALISTS))
        self._announce(Step((), patience_s(self._problem)))
        self._worth_remembering = quiet and not self._timer.disturbed()
        if not found:
            self._remark("any plan", "cuDNN has none that runs this problem and is right")
        return found

    def remember(self, times_us: dict[Label, float]) -> None:
        """Called with a race's times. Only a whole search is remembered, so that a lucky race narrows nothing."""
        best = sorted(times_us, key=times_us.__getitem__)[:REMEMBERED]
        if best and self._worth_remembering:
            close = [label.config for label in best if times_us[label] <= REMEMBERED_WITHIN * times_us[best[0]]]
            self._memory.write(json.dumps(close).encode())


def _cut_us(best_us: float) -> float:
    """A plan that takes longer than this outside a graph cannot be the best inside one."""
    return 3 * best_us + 300 if best_us < LONG_US else 1.3 * best_us + 300
