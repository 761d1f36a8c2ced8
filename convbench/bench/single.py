"""One candidate in the calling process, where a profiler can see it."""

from typing import NamedTuple

import cupy as cp

from convbench.bench.buffers import Buffers
from convbench.bench.reference.validation import Checked, Validator
from convbench.bench.timing.race import ROUNDS
from convbench.bench.timing.timer import Timer, Timing
from convbench.cuda.driver import CudaError, Footprint
from convbench.cuda.launcher import Launcher
from convbench.plan.case import Case
from convbench.plan.launch import Plan


class Single(NamedTuple):
    footprints: list[Footprint]
    checked: Checked
    timing: Timing | None  # only a candidate that is right is timed


def run_once(case: Case, plan: Plan, profiled_launches: int) -> Single:
    try:
        return _run(case, plan, profiled_launches)
    except (cp.cuda.memory.OutOfMemoryError, cp.cuda.runtime.CUDARuntimeError) as error:
        raise CudaError(str(error)) from error


def _run(case: Case, plan: Plan, profiled_launches: int) -> Single:
    with cp.cuda.Stream(non_blocking=True) as stream:
        launcher = Launcher(plan, cp.cuda.Device().id)
        buffers, run = Buffers(case, "cold", plan.workspace_bytes), launcher.run
        validator = Validator(case, buffers, lambda _step: None, ())
        if plan.launches[0].binary.is_plugin:
            validator.require_inputs_kept(run)
        checked = validator.check(run, plan.workspace_bytes)
        timer, timing = Timer(case, buffers, "cold", dependent_launch=True), None
        if not checked.fault:
            timing = Timing.of(timer.replay([timer.rotation(run)], 1 + ROUNDS)[0][1:])
        cp.cuda.runtime.profilerStart()
        for i in range(profiled_launches):
            run(buffers.sets[i % len(buffers.sets)], stream.ptr)
        stream.synchronize()
        cp.cuda.runtime.profilerStop()
    return Single(launcher.footprints(), checked, timing)
