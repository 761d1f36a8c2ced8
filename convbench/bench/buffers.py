"""A problem's tensors on the GPU: the sets that launches rotate over, and the guarded one that is checked."""

from math import prod
from typing import Any

import cupy as cp
import ml_dtypes
import numpy as np

from convbench.algorithms.case import Case, ceil_div, round_up
from convbench.algorithms.launch import Tensors
from convbench.device import Device
from convbench.problem import Problem

ARRAY_DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "tf32": np.float32}
MAX_SETS = 1024
GUARD_BYTES = 64 << 10
PLACEMENT_BYTES = 256
DRAW_ELEMENTS = 1 << 26  # at a time, so that a 16-bit tensor never needs a whole fp32 twin
NAN_BYTE = 0xFF  # all ones is NaN in every dtype


def rotation_bytes(device: Device) -> int:
    return int(2.56 * device.l2_bytes)


def set_count(problem: Problem, device: Device, cache: str) -> int:
    return 1 if cache == "warm" else min(MAX_SETS, max(2, ceil_div(rotation_bytes(device), problem.traffic_bytes)))


def needed_bytes(problem: Problem, device: Device, cache: str) -> int:
    """For the sets, the fp32 copies that the reference is computed on, and the buffer that empties the L2."""
    elements = sum(map(prod, (problem.x_shape, problem.w_shape, problem.y_shape)))
    return elements * (problem.element_bytes * set_count(problem, device, cache) + 4) + rotation_bytes(device)


def fill_with_nan(array: Any) -> None:
    array.data.memset_async(NAN_BYTE, array.nbytes)


class Stack:
    """`count` copies of a tensor in one allocation. The first lies between two guard bands of NaN."""

    def __init__(self, problem: Problem, elements: int, count: int, random: Any = None) -> None:
        guard = GUARD_BYTES // problem.element_bytes
        pitch = round_up(elements, PLACEMENT_BYTES // problem.element_bytes)
        self._memory = memory = cp.empty(2 * guard + count * pitch, ARRAY_DTYPES[problem.dtype])
        for start in range(0, memory.size if random else 0, DRAW_ELEMENTS):
            piece = memory[start : start + DRAW_ELEMENTS]
            piece[...] = random.standard_normal(piece.size, dtype=np.float32)
        self.first, self.guarded = memory[guard : guard + elements], memory[: 2 * guard + elements]
        fill_with_nan(self.guarded[:guard])
        fill_with_nan(self.guarded[guard + elements :])
        starts = (guard, *(2 * guard + i * pitch for i in range(1, count)))
        self.addresses = [memory.data.ptr + start * problem.element_bytes for start in starts]


class Buffers:
    """Inputs are standard normal, and the same for every run. Work goes to CuPy's current stream."""

    def __init__(self, case: Case, cache: str, workspace_bytes: int) -> None:
        p, count = case.problem, set_count(case.problem, case.device, cache)
        random = cp.random.Generator(cp.random.Philox4x3210(0, size=1 << 16))
        self.x = Stack(p, prod(p.x_shape), count, random)
        self.w = Stack(p, prod(p.w_shape), count, random)
        self.bias = Stack(p, p.out_channels, count, random) if p.bias else None
        self.y = Stack(p, prod(p.y_shape), count)
        self.workspace = cp.empty(workspace_bytes + GUARD_BYTES, np.uint8)
        biases = self.bias.addresses if self.bias else [0] * count
        tensors = zip(self.x.addresses, self.w.addresses, biases, self.y.addresses, strict=True)
        self.sets = [Tensors(*addresses, self.workspace.data.ptr) for addresses in tensors]
