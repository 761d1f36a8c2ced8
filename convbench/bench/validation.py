"""Right before fast: every output against cuDNN in fp32, and cuDNN against sums in fp64."""

from collections.abc import Container
from itertools import product
from math import prod
from typing import Any, NamedTuple

import cupy as cp
import numpy as np

from convbench.algorithms.case import Case
from convbench.algorithms.launch import Tensors
from convbench.bench.bounds import bound, lenient_bound, rounding_error
from convbench.bench.buffers import GUARD_BYTES, NAN_BYTE, Buffers, fill_with_nan
from convbench.bench.cudnn_plans import REFUSALS, Plans, Run
from convbench.bench.instruments import reference_plan, verify_plan
from convbench.bench.job import Announce, Label, Step
from convbench.bench.timer import eager_us
from convbench.cuda.launcher import Launcher
from convbench.measurement import BASELINE
from convbench.problem import Problem

CUDNN_IS_WRONG = "checked against fp64 sums, as cuDNN is wrong in fp32"
CUDNN_HAS_NO_PLAN = "checked against fp64 sums, as cuDNN has no plan in fp32"
RANDOM_SAMPLES = 128
REFERENCE_PLANS_TRIED = 2
SLOWEST_FLOPS_PER_S = 2e10  # no working kernel is slower, so one that takes longer is taken to hang


class Verdict(NamedTuple):
    error: float  # the worst element's, as a share of its bound
    fault: str  # empty if the output is right
    time_us: float  # of this one launch


def patience_s(problem: Problem) -> float:
    return 10 + problem.flops / SLOWEST_FLOPS_PER_S


def sampled_outputs(problem: Problem) -> list[int]:
    """Where cuDNN is checked: corners, random places, and wherever an offset passes 2^31 or 2^32 elements or bytes."""
    count, inputs = prod(problem.y_shape), prod(problem.x_shape)
    corners = [np.ravel_multi_index(at, problem.y_shape) for at in product(*({0, n - 1} for n in problem.y_shape))]
    limits = [2**bits for bits in (29, 30, 31, 32)]
    edges = [*limits, *(limit * count // inputs for limit in limits)]
    around = [
        edge + sign * step for edge in edges for sign in (-1, 1) for step in (0, 1, problem.out_channels, 1 << 16)
    ]
    scattered = np.random.default_rng(0).integers(count, size=RANDOM_SAMPLES)
    return sorted({int(index) for index in (*corners, *around, *scattered) if 0 <= index < count})


class Validator:
    """Holds the expected output for the first buffer set."""

    def __init__(self, case: Case, buffers: Buffers, announce: Announce, barred: Container[Label]) -> None:
        self._case, self._buffers, self._ordinal = case, buffers, cp.cuda.Device().id
        self._announce, self._stream = announce, cp.cuda.get_current_stream()
        self._expected = cp.empty(prod(case.problem.y_shape), np.float32)
        self.note = self._expect_from_cudnn(announce, barred)
        announce(Step((), 6 * patience_s(case.problem)))
        if self.note:
            self._run_reference(self._expected)
        self._findings = cp.empty(2, np.uint64)
        self._guard = GUARD_BYTES // case.element_bytes
        pointers = self._expected.data.ptr, self._findings.data.ptr
        self._verify, self._verify_leniently = (
            Launcher(verify_plan(case, *pointers, self._guard, allowed(case.problem)), self._ordinal, dependent=False)
            for allowed in (bound, lenient_bound)
        )

    def _run_reference(self, result: Any, indices: int = 0, claimed: int = 0) -> None:
        launcher = Launcher(reference_plan(self._case, result.size, indices, claimed), self._ordinal, dependent=False)
        launcher(self._buffers.sets[0]._replace(y=result.data.ptr), self._stream.ptr)

    def _expected_holds_at(self, indices: list[int]) -> bool:
        on_device, errors = cp.asarray(indices, np.int64), cp.empty(len(indices), np.float32)
        self._run_reference(errors, on_device.data.ptr, self._expected.data.ptr)
        return bool(np.all(np.abs(errors.get()) <= rounding_error(self._case.problem.depth)))

    def _expect_from_cudnn(self, announce: Announce, barred: Container[Label]) -> str:
        """Empty on success, else why fp64 sums must serve."""
        problem, plans = self._case.problem, Plans.for_reference(self._case.problem)
        x, w = (stack.first.astype(np.float32, copy=False) for stack in (self._buffers.x, self._buffers.w))
        tried = 0
        for name in plans.names:
            label = Label(BASELINE, f"{name} as the fp32 reference")
            if label in barred:
                break
            announce(Step((label,), patience_s(problem)))
            if not (run := plans.build(name)):
                continue
            fill_with_nan(self._expected)
            try:
                run(Tensors(x.data.ptr, w.data.ptr, 0, self._expected.data.ptr, 0), self._stream.ptr)
            except REFUSALS:
                continue
            if self._expected_holds_at(sampled_outputs(problem)):
                return ""
            if (tried := tried + 1) == REFERENCE_PLANS_TRIED:
                break
        return CUDNN_IS_WRONG if tried else CUDNN_HAS_NO_PLAN

    def check(self, run: Run, workspace_bytes: int = 0, leniently: bool = False) -> Verdict:
        buffers = self._buffers
        fill_with_nan(buffers.y.guarded)
        fill_with_nan(buffers.workspace)
        self._findings.data.memset_async(0, self._findings.nbytes)
        time_us = eager_us(run, buffers.sets[0])
        (self._verify_leniently if leniently else self._verify)(buffers.sets[0], self._stream.ptr)
        findings = self._findings.get()
        index = int(findings[0]) - 1 - self._guard
        if 0 <= index < self._expected.size and not self.note and not self._expected_holds_at([index]):
            self.note = CUDNN_IS_WRONG
            self._announce(Step((), 6 * patience_s(self._case.problem)))
            self._run_reference(self._expected)
            return self.check(run, workspace_bytes, leniently)
        fault = self._describe(index) if findings[0] else ""
        if workspace_bytes and np.any(buffers.workspace[workspace_bytes:][:GUARD_BYTES].get() != NAN_BYTE):
            fault = "it writes past the end of its workspace"
        return Verdict(float(findings.view(np.float32)[2]), fault, time_us)

    def _describe(self, index: int) -> str:
        problem, buffers = self._case.problem, self._buffers
        if not 0 <= index < self._expected.size:
            return f"it writes {'before the start' if index < 0 else 'past the end'} of the output"

        def value(array: Any, at: int) -> float:
            return float(array[at : at + 1].get()[0])

        bias = value(buffers.bias.first, index % problem.out_channels) if buffers.bias else 0
        place = ", ".join(map(str, np.unravel_index(index, problem.y_shape)))
        return f"y[{place}] is {value(buffers.y.first, index):.6g}, not {value(self._expected, index) + bias:.6g}"
