"""Sums that are taken in splits, and added up by a last launch: see kernels/common/sum_partials.cu."""

from typing import NamedTuple

from convbench.plan.case import Case
from convbench.plan.launch import WORKSPACE, Binary, Launch
from convbench.plan.sizes import PLACEMENT_BYTES, ceil_div, round_up
from convbench.plan.structs import Pointer, Struct, StructType

SOURCE = "common/sum_partials.cu"
THREADS = 256
MAX_ROWS = 32
LINE_SUMS = 32  # in 128 bytes
THREAD_SUMS, THREAD_LOADS = 4, 8  # of one split; and the splits that it has in flight

PartialsArgument = StructType(SOURCE, "Partials")


class Partials(NamedTuple):
    """So many sums, each in `splits` parts. With one part there are none, and the sums go straight to `total`."""

    total: Pointer
    sums: int
    splits: int
    offset_bytes: int = 0  # in the workspace

    @property
    def pitch(self) -> int:
        return round_up(self.sums, LINE_SUMS)

    @property
    def first(self) -> Pointer:
        return Pointer(WORKSPACE, self.offset_bytes)

    @property
    def end_bytes(self) -> int:
        return self.offset_bytes + (round_up(4 * self.splits * self.pitch, PLACEMENT_BYTES) if self.splits > 1 else 0)

    @property
    def lanes(self) -> int:
        """Threads in a row. There are as few rows as load all splits at once."""
        return THREADS // min(MAX_ROWS, 1 << (ceil_div(self.splits, THREAD_LOADS) - 1).bit_length())

    @property
    def blocks(self) -> int:
        return ceil_div(self.sums, THREAD_SUMS * self.lanes) if self.splits > 1 else 0

    def argument(self) -> Struct:
        if not self.blocks:
            return PartialsArgument.unused()
        return PartialsArgument(
            first=self.first,
            total=self.total,
            count=self.sums,
            pitch=self.pitch,
            splits=self.splits,
            blocks=self.blocks,
            lane_bits=self.lanes.bit_length() - 1,
        )


NO_PARTIALS = Partials(Pointer(WORKSPACE), 0, 1)


def adding_up(case: Case, dw: Partials, dbias: Partials) -> tuple[Launch, ...]:
    """The launch, if either has partial sums."""
    if not (blocks := dw.blocks + dbias.blocks):
        return ()
    vector = THREAD_SUMS if case.w_vector(dw.sums) >= THREAD_SUMS else 1
    binary = Binary.of(SOURCE, case.device.arch, case.problem.dtype, THREADS=THREADS, DW_VECTOR=vector)
    return (Launch(binary, blocks, THREADS, 4 * THREAD_SUMS * THREADS, (dw.argument(), dbias.argument())),)


def block_sum_bytes(threads: int, sums: int) -> int:
    """The shared memory of block_sum.cuh."""
    return 4 * threads * (sums | 1)
