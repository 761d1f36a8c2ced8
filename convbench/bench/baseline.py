"""cuDNN at its best: a search through all its plans, whose winners are remembered."""

import json
from collections.abc import Container
from functools import cached_property

import cudnn
import cupy as cp

from convbench.algorithms.case import Case
from convbench.algorithms.launch import Tensors
from convbench.bench.cudnn_plans import REFUSALS, Plans, Run
from convbench.bench.job import Announce, Label, Step
from convbench.bench.timer import Timer
from convbench.bench.validation import patience_s
from convbench.cache import Entry
from convbench.measurement import BASELINE
from convbench.problem import SHAPE_FIELDS

FINALISTS = 5
REMEMBERED, REMEMBERED_WITHIN = 3, 1.08
FUSED, THEN_BIAS = "fused ", " then bias "


class Baseline:
    """Plans are named as cuDNN names them; with a bias, `fused PLAN` or `PLAN then bias PLAN`."""

    def __init__(
        self, case: Case, cache: str, tensors: Tensors, timer: Timer, announce: Announce, barred: Container[Label]
    ) -> None:
        self._problem, self._tensors, self._timer = case.problem, tensors, timer
        self._announce, self._barred = announce, barred
        shape = [getattr(case.problem, field) for field in SHAPE_FIELDS]
        self._memory = Entry("cudnn", case.device.name, cudnn.backend_version(), cache, shape)

    @cached_property
    def _plain(self) -> Plans:
        return Plans.for_baseline(self._problem, convolve=True, add_bias=False)

    @cached_property
    def _fused(self) -> Plans:
        return Plans.for_baseline(self._problem, convolve=True, add_bias=True)

    @cached_property
    def _bias(self) -> Plans:
        return Plans.for_baseline(self._problem, convolve=False, add_bias=True)

    def _build(self, name: str) -> Run | None:
        if name.startswith(FUSED):
            return self._fused.build(name.removeprefix(FUSED))
        plain, _, bias = name.partition(THEN_BIAS)
        steps = [plans.build(part) for plans, part in self._parts(plain, bias)]

        def run(tensors: Tensors, stream: int) -> None:
            for step in filter(None, steps):
                step(tensors, stream)

        return run if all(steps) else None

    def _parts(self, plain: str, bias: str) -> list[tuple[Plans, str]]:
        return ([(self._plain, plain)] if plain else []) + ([(self._bias, bias)] if bias else [])

    def _eager_us(self, run: Run) -> float:
        stream = cp.cuda.get_current_stream()
        start = stream.record(cp.cuda.Event())
        run(self._tensors, stream.ptr)
        end = stream.record(cp.cuda.Event())
        end.synchronize()
        return 1e3 * cp.cuda.get_elapsed_time(start, end)

    def _fastest(self, names: list[str], count: int) -> dict[str, Run]:
        """Some plans launch a kernel a group, and take minutes to make into a graph. So each first runs outside one."""
        runs, rough_us, screened_us = {}, {}, {}
        best_us = 1e6 * patience_s(self._problem)
        for name in names:
            label = Label(BASELINE, name)
            if label in self._barred:
                continue
            self._announce(Step((label,), min(patience_s(self._problem), 10 + 3e-6 * best_us)))
            if run := self._build(name):
                try:
                    first_us = self._eager_us(run)  # this loads the kernel too
                    rough_us[name] = first_us if first_us > 3 * best_us + 2e5 else self._eager_us(run)
                except REFUSALS:
                    cp.cuda.get_current_stream().synchronize()  # raises again if the plan took the context down
                    continue
                runs[name], best_us = run, min(best_us, rough_us[name])
        if len(runs) <= count:
            return {name: run for name, run in runs.items() if rough_us[name] < 3 * best_us + 300}
        for name, run in runs.items():
            if rough_us[name] < (3 * best_us + 300 if best_us < 1000 else 1.3 * best_us):
                self._announce(Step((Label(BASELINE, name),), patience_s(self._problem)))
                try:
                    screened_us[name] = self._timer.screen(run)
                except REFUSALS:
                    cp.cuda.get_current_stream().synchronize()
        return {name: runs[name] for name in sorted(screened_us, key=screened_us.__getitem__)[:count]}

    def finalists(self) -> dict[str, Run]:
        """The plans to race: those remembered, if they all still run, else the best of a search."""
        self._announce(Step((), 6 * patience_s(self._problem)))
        remembered = json.loads(self._memory.read() or "[]")
        if remembered and len(runs := self._fastest(remembered, FINALISTS)) == len(remembered):
            return runs
        plain = self._fastest(self._plain.names, FINALISTS)
        if not self._problem.bias:
            return plain
        adders = self._fastest([THEN_BIAS + name for name in self._bias.names], 1)
        separate = [name + adder for name in plain for adder in adders]
        return self._fastest(separate + [FUSED + name for name in self._fused.names], FINALISTS)

    def remember(self, times_us: dict[str, float]) -> None:
        """Called with a race's times. An entry that is there stays, so that a lucky race does not narrow it."""
        best = sorted(times_us, key=times_us.__getitem__)[:REMEMBERED]
        if best and not set(times_us) <= set(json.loads(self._memory.read() or "[]")):
            close = [name for name in best if times_us[name] <= REMEMBERED_WITHIN * times_us[best[0]]]
            self._memory.write(json.dumps(close).encode())
