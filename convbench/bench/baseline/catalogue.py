"""All the ways to compute a problem with cuDNN, by name."""

from collections.abc import Collection
from functools import cached_property

import cupy as cp

from convbench.algorithms.instruments.plans import bias_gradient_plan, elementwise_plan
from convbench.bench.baseline.plans import CudnnPlans, Fusion
from convbench.bench.job import Announce, Label, Step, patience_s
from convbench.cuda.launcher import Addresses, Launcher, Run
from convbench.measurement import BASELINE
from convbench.plan.case import Case
from convbench.plan.launch import WORKSPACE
from convbench.problem import Problem

THEN_ELEMENTWISE, THEN_BIAS_GRADIENT = " then elementwise", " then bias gradient"


def sequel_of(problem: Problem) -> str:
    """Names the launches of convbench's that must follow a plain plan. Empty if that computes all of the problem."""
    if problem.direction == "forward":
        return THEN_ELEMENTWISE if problem.has_epilogue else ""
    return THEN_BIAS_GRADIENT if problem.direction == "wgrad" and problem.bias else ""


class Catalogue:
    """A plain plan has cuDNN's own name.

    With an epilogue there are `FUSION PLAN` and `PLAN then elementwise`, and with a dbias `PLAN then bias gradient`.
    """

    def __init__(self, case: Case, announce: Announce, barred: Collection[Label]) -> None:
        self._case, self.problem, self._announce, self._barred = case, case.problem, announce, barred
        self._graphs: dict[Fusion, CudnnPlans] = {}

    def _plans(self, fusion: Fusion) -> CudnnPlans | None:
        label = Label(BASELINE, f"the heuristics for the {fusion} graph")
        if fusion not in self._graphs and label not in self._barred:
            self._announce(Step((label,), 6 * patience_s(self.problem)))
            self._graphs[fusion] = CudnnPlans.for_baseline(self.problem, fusion)
        return self._graphs.get(fusion)

    @cached_property
    def _sequel(self) -> Run:
        plan = (elementwise_plan if self.problem.direction == "forward" else bias_gradient_plan)(self._case)
        launcher = Launcher(plan, cp.cuda.Device().id, dependent=False)
        scratch = cp.empty(plan.workspace_bytes, cp.uint8)  # the buffers' own is only as large as the entrants need
        return lambda addresses, stream: launcher.run({**addresses, WORKSPACE: scratch.data.ptr}, stream)

    def names(self, fusion: Fusion) -> list[str]:
        prefix = "" if fusion == Fusion.PLAIN else f"{fusion} "
        return [prefix + name for name in plans.names] if (plans := self._plans(fusion)) else []

    def build(self, name: str, patience: float) -> Run | None:
        """Announces the plan, with the patience for its first launches."""
        if Label(BASELINE, name) in self._barred:
            return None
        fusion = next((each for each in Fusion if name.startswith(f"{each} ")), Fusion.PLAIN)
        plans = self._plans(fusion)
        self._announce(Step((Label(BASELINE, name),), patience))
        without_sequel = name.removesuffix(sequel_of(self.problem))
        convolve = plans.build(without_sequel.removeprefix(f"{fusion} ")) if plans else None
        if convolve is None or name == without_sequel:
            return convolve
        sequel = self._sequel

        def run(addresses: Addresses, stream: int) -> None:
            convolve(addresses, stream)
            sequel(addresses, stream)

        return run
