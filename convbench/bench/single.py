"""One candidate in the calling process, where a profiler can see it."""

import cupy as cp

from convbench.algorithms.case import Case
from convbench.algorithms.launch import Plan
from convbench.bench.buffers import Buffers
from convbench.bench.search import ROUNDS
from convbench.bench.timer import Timer, Timing
from convbench.bench.validation import Validator, Verdict
from convbench.cuda.driver import CudaError
from convbench.cuda.launcher import Launcher


def run_once(case: Case, plan: Plan, profiled_launches: int) -> tuple[Verdict, Timing | None]:
    """Only a candidate that is right is timed."""
    try:
        return _run(case, plan, profiled_launches)
    except (cp.cuda.memory.OutOfMemoryError, cp.cuda.runtime.CUDARuntimeError) as error:
        raise CudaError(str(error)) from error


def _run(case: Case, plan: Plan, profiled_launches: int) -> tuple[Verdict, Timing | None]:
    with cp.cuda.Stream(non_blocking=True) as stream:
        buffers, launcher = Buffers(case, "cold", plan.workspace_bytes), Launcher(plan, cp.cuda.Device().id)
        verdict = Validator(case, buffers, lambda _step: None, ()).check(launcher, plan.workspace_bytes)
        timer, timing = Timer(case, buffers, "cold", dependent_launch=True), None
        if not verdict.fault:
            timing = Timing.of(timer.replay([timer.rotation(launcher)], 1 + ROUNDS)[0][1:])
        cp.cuda.runtime.profilerStart()
        for i in range(profiled_launches):
            launcher(buffers.sets[i % len(buffers.sets)], stream.ptr)
        stream.synchronize()
        cp.cuda.runtime.profilerStop()
    return verdict, timing
