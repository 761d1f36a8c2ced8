"""A problem's operands on the GPU: the sets that launches rotate over, and the guarded one that is checked."""

from typing import Any

import cupy as cp
import ml_dtypes
import numpy as np

from convbench.cuda.launcher import Addresses
from convbench.device import Device
from convbench.plan.case import Case
from convbench.plan.launch import WORKSPACE
from convbench.plan.sizes import PLACEMENT_BYTES, ceil_div, round_up
from convbench.problem import Operand, Problem

ARRAY_DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "tf32": np.float32}
MAX_SETS = 1024
MAX_ROTATIONS = 32  # several sets take at most so many times the rotation's bytes
GUARD_BYTES = 64 << 10
DRAW_ELEMENTS = 1 << 26  # at a time, so that a 16-bit tensor never needs a whole fp32 twin
NAN_BYTE = 0xFF  # all ones is NaN in every dtype
# Beside the operands: cuDNN's workspace, a slab of the reference, the buffer that empties the L2, and graphs.
OVERHEAD_BYTES = 4 << 30


def rotation_bytes(device: Device) -> int:
    return int(2.56 * device.l2_bytes)


def set_count(problem: Problem, device: Device, cache: str) -> int:
    """Where these are too few to empty the L2 by themselves, the timer empties it."""
    if cache == "warm":
        return 1
    wanted = min(MAX_SETS, max(2, ceil_div(rotation_bytes(device), problem.traffic_bytes)))
    return max(1, min(wanted, MAX_ROTATIONS * rotation_bytes(device) // problem.operand_bytes))


def needed_bytes(problem: Problem, device: Device, cache: str) -> int:
    """At most, for a candidate with no workspace."""
    twins = problem.layout == "channels_first"  # its validation has a set that lies channels last
    return problem.operand_bytes * (set_count(problem, device, cache) + twins) + OVERHEAD_BYTES


def free_bytes() -> int:
    """On the current device, with what CuPy's pool would give back."""
    return cp.cuda.Device().mem_info[0] + cp.get_default_memory_pool().free_bytes()


def fill_with_nan(array: Any) -> None:
    array.data.memset_async(NAN_BYTE, array.nbytes)


class Copies:
    """`count` copies of an operand in one allocation. The first lies between two guard bands of NaN."""

    def __init__(self, operand: Operand, count: int, random: Any) -> None:
        elements, guard = operand.elements, GUARD_BYTES // operand.element_bytes
        pitch = round_up(elements, PLACEMENT_BYTES // operand.element_bytes)
        self._memory = memory = cp.empty(2 * guard + count * pitch, ARRAY_DTYPES[operand.dtype])
        if not operand.written:
            for start in range(0, memory.size, DRAW_ELEMENTS):
                piece = memory[start : start + DRAW_ELEMENTS]
                piece[...] = random.standard_normal(piece.size, dtype=np.float32)
        self.first, self.guarded = memory[guard : guard + elements], memory[: 2 * guard + elements]
        fill_with_nan(self.guarded[:guard])
        fill_with_nan(self.guarded[guard + elements :])
        starts = (guard, *(2 * guard + i * pitch for i in range(1, count)))
        self.addresses = [memory.data.ptr + start * operand.element_bytes for start in starts]


class Buffers:
    """Inputs are standard normal, and the same for every run. Work goes to CuPy's current stream."""

    def __init__(self, case: Case, cache: str, workspace_bytes: int) -> None:
        count = set_count(case.problem, case.device, cache)
        random = cp.random.Generator(cp.random.Philox4x3210(0, size=1 << 16))
        self.operands = {operand.role: Copies(operand, count, random) for operand in case.problem.operands}
        self.workspace = cp.empty(workspace_bytes + GUARD_BYTES, np.uint8)
        self.sets: list[Addresses] = [
            {role: copies.addresses[i] for role, copies in self.operands.items()} | {WORKSPACE: self.workspace.data.ptr}
            for i in range(count)
        ]
        self._inputs = [operand.role for operand in case.problem.operands if not operand.written]

    def input_checksums(self) -> dict[str, int]:
        """Of the first set with its guard bands, by role."""
        return {role: int(self.operands[role].guarded.view(np.uint16).sum(dtype=np.uint64)) for role in self._inputs}
