"""The sums that an output should have: from cuDNN in fp32, checked at samples in fp64, or else all in fp64."""

from collections.abc import Container
from itertools import product
from typing import Any

import cupy as cp
import numpy as np

from convbench.algorithms.instruments.plans import reference_plan
from convbench.algorithms.instruments.sides import Sides
from convbench.bench.baseline.plans import REFUSALS, CudnnPlans
from convbench.bench.buffers import OVERHEAD_BYTES, Buffers, fill_with_nan, free_bytes
from convbench.bench.job import Announce, Label, Step, patience_s
from convbench.bench.reference.bounds import rounding_error
from convbench.bench.reference.slabs import Part, Slab, parts
from convbench.bench.timing.timer import eager_us
from convbench.cuda.launcher import Addresses, Launcher, Run
from convbench.measurement import BASELINE
from convbench.plan.case import Case

CUDNN_IS_WRONG = "checked against fp64 sums, as cuDNN is wrong in fp32"
CUDNN_IS_SLOW = "checked against fp64 sums, as cuDNN is slower in fp32"
CUDNN_HAS_NO_PLAN = "checked against fp64 sums, as cuDNN has no plan in fp32"
CUDNN_HAS_NO_ROOM = "checked against fp64 sums, as there is no room for fp32 copies"
RANDOM_SAMPLES = 128
PLANS_TRIED = 2
FP64_FLOPS_PER_S = 1e12  # a guess at reference.cu's rate
SPARE_S = 0.5  # by which cuDNN may be slower than that


def sampled_outputs(part: Part) -> list[int]:
    """Where cuDNN is checked: corners, random places, and wherever an offset passes 2^31 or 2^32 elements or bytes."""
    count, inputs = len(part.outputs), Sides.of(part.slabs[0].problem).inputs
    corners = [np.ravel_multi_index(at, part.shape) for at in product(*({0, n - 1} for n in part.shape))]
    limits = [2**bits for bits in (29, 30, 31, 32)]
    edges = [*limits, *(limit * count // operand.elements for limit in limits for operand in inputs)]
    around = [edge + sign * step for edge in edges for sign in (-1, 1) for step in (0, 1, part.shape[-1], 1 << 16)]
    scattered = np.random.default_rng(0).integers(count, size=RANDOM_SAMPLES)
    return sorted({int(index) for index in (*corners, *around, *scattered) if 0 <= index < count})


class Expected:
    """For the first buffer set, a part at a time. It keeps as many as there is room for, and computes the rest anew."""

    def __init__(self, case: Case, buffers: Buffers, announce: Announce, barred: Container[Label]) -> None:
        self._case, self._problem, self._buffers, self._announce = case, case.problem, buffers, announce
        self._ordinal, self._stream = cp.cuda.Device().id, cp.cuda.get_current_stream()
        self._inputs = {
            operand.role: buffers.operands[operand.role].first.reshape(operand.shape)
            for operand in Sides.of(case.problem).inputs
        }
        self.parts = parts(case.problem)
        self.note = ""  # why fp64 sums serve, if they do
        self._kept: dict[Part, Any] = {}
        self._cudnn = self._right_plan(barred)
        self._announce(Step((), 6 * patience_s(case.problem)))
        for part in self.parts:
            # A weight gradient is small, and takes the whole problem to compute.
            if case.problem.operation == "wgrad" or free_bytes() > 4 * len(part.outputs) + OVERHEAD_BYTES:
                self._kept[part] = self.sums(part)

    def sums(self, part: Part) -> Any:
        """In fp32, without the epilogue."""
        if part in self._kept:
            return self._kept[part]
        if self._cudnn and part.slabs:
            sums = self._by_cudnn(self._cudnn, part)
            if self.holds(part, sums, sampled_outputs(part)):
                return sums
            self.distrust_cudnn()
        sums = cp.empty(len(part.outputs), np.float32)
        self._in_fp64(part, sums)
        return sums

    def holds(self, part: Part, sums: Any, indices: list[int]) -> bool:
        """Whether a part's sums agree with fp64 at these places in it."""
        on_device, errors = cp.asarray(indices, np.int64), cp.empty(len(indices), np.float32)
        self._in_fp64(part, errors, indices=on_device.data.ptr, claimed=sums.data.ptr)
        return bool(np.all(np.abs(errors.get()) <= rounding_error(self._problem, part.role)))

    def distrust_cudnn(self) -> None:
        self._cudnn, self.note = None, CUDNN_IS_WRONG
        self._announce(Step((), 6 * patience_s(self._problem)))
        for part, sums in self._kept.items():
            self._in_fp64(part, sums)

    def _in_fp64(self, part: Part, result: Any, indices: int = 0, claimed: int = 0) -> None:
        plan = reference_plan(self._case, part.first, result.size, part.role)
        own = {"indices": indices, "claimed": claimed, "result": result.data.ptr}
        Launcher(plan, self._ordinal, dependent=False).run({**self._buffers.sets[0], **own}, self._stream.ptr)

    def _tensors(self, slab: Slab) -> dict[str, Any]:
        """In fp32, with room for its result."""
        result = Sides.of(slab.problem).result
        tensors = {**slab.inputs(self._inputs, cp), result.role: cp.empty(result.elements, np.float32)}
        fill_with_nan(tensors[result.role])
        return tensors

    def _by_cudnn(self, run: Run, part: Part) -> Any:
        def compute(slab: Slab) -> Any:
            tensors = self._tensors(slab)
            run(_addresses(tensors), self._stream.ptr)
            return tensors[part.role]

        return part.sums(compute)

    def _is_slow(self, run: Run, part: Part) -> bool:
        """Whether a part of many slabs is done sooner in fp64. A plan's first launch also loads it."""
        if len(part.slabs) == 1:
            return False
        tensors = self._tensors(part.slabs[0])
        slab_s = 1e-6 * min(eager_us(run, _addresses(tensors)) for _ in range(2))
        return len(part.slabs) * slab_s > SPARE_S + self._problem.flops / FP64_FLOPS_PER_S

    def _right_plan(self, barred: Container[Label]) -> Run | None:
        """The first of cuDNN's that is right on the first part, whose sums are then kept."""
        part, failures = self.parts[0], list[str]()
        plans = CudnnPlans.for_reference(part.slabs[0].problem)
        for name in plans.names:
            label = Label(BASELINE, f"{name} as the fp32 reference")
            if label in barred or len(failures) == PLANS_TRIED:
                break
            self._announce(Step((label,), patience_s(self._problem)))
            if not (run := plans.build(name)):
                continue
            try:
                if self._is_slow(run, part):
                    failures.append(CUDNN_IS_SLOW)
                    continue
                sums = self._by_cudnn(run, part)
            except cp.cuda.memory.OutOfMemoryError:
                self.note = CUDNN_HAS_NO_ROOM
                return None
            except REFUSALS:
                continue
            if self.holds(part, sums, sampled_outputs(part)):
                self._kept[part] = sums
                return run
            failures.append(CUDNN_IS_WRONG)
        self.note = failures[0] if failures else CUDNN_HAS_NO_PLAN
        return None


def _addresses(tensors: dict[str, Any]) -> Addresses:
    return {role: tensor.data.ptr for role, tensor in tensors.items()}
