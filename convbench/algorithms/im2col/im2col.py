"""Implicit GEMM on the tensor cores, gathered by the threads: see kernels/im2col/im2col.cu."""

from collections.abc import Iterator
from typing import NamedTuple

from convbench.algorithms.common.gather import gather_parameters, gather_vector, group_tiles, place_bytes, tile_order
from convbench.algorithms.common.geometry import portable_plan
from convbench.algorithms.common.long_sum import segment_on_tensor_cores
from convbench.plan.case import Case
from convbench.plan.launch import Plan
from convbench.plan.sizes import K_STEP_BYTES, ceil_div

SOURCE = "im2col/im2col.cu"
# (pixels, channels) of a block, and its warps down and across.
WARPS = {
    (32, 32): (2, 2),
    (64, 16): (4, 1),
    (64, 32): (2, 2),
    (64, 64): (2, 2),
    (64, 128): (2, 2),
    (128, 16): (4, 1),
    (128, 32): (4, 1),
    (128, 64): (2, 2),
    (128, 128): (2, 2),
    (256, 64): (4, 1),
    (256, 128): (4, 2),
}
PIPELINES = ((64, 2), (64, 4), (128, 3))  # bytes of depth in a stage, and stages


class Config(NamedTuple):
    pixels: int
    channels: int
    row_bytes: int
    stages: int

    @property
    def threads(self) -> int:
        down, across = WARPS[self.pixels, self.channels]
        return 32 * down * across

    def shared_bytes(self, case: Case) -> int:
        buffers = self.stages * (self.pixels + self.channels) * (self.row_bytes + 16)
        return buffers + self.pixels * place_bytes(case)

    def steps(self, case: Case) -> int:
        return ceil_div(case.problem.depth * case.element_bytes, self.row_bytes)

    def segment_steps(self, case: Case) -> int:
        return segment_on_tensor_cores(
            self.steps(case), self.row_bytes // K_STEP_BYTES, case.problem.depth, case.element_bytes
        )


def _cramped(case: Case, c: Config, vector_bytes: int) -> bool:
    # A thread's copies are unrolled, and each holds an address in registers.
    copies = (c.pixels + c.channels) * c.row_bytes // vector_bytes // c.threads
    sums = c.pixels * c.channels // c.threads * (2 if c.segment_steps(case) else 1)
    return sums > 128 or copies > (32 if c.pixels * c.channels <= 64 * 64 else 24 if vector_bytes > 2 else 16)


def configs(case: Case) -> Iterator[Config]:
    vector_bytes = gather_vector(case) * case.element_bytes
    for pixels, channels in WARPS:
        if channels >= 2 * max(16, case.group_out):
            continue
        for row_bytes, stages in PIPELINES:
            c = Config(pixels, channels, row_bytes, stages)
            worthwhile = stages == 2 or c.steps(case) > 2
            fits = c.shared_bytes(case) <= case.device.shared_bytes
            if worthwhile and fits and not case.skips(cramped=_cramped(case, c, vector_bytes)):
                yield c


def plan(case: Case, c: Config) -> Plan:
    down, across = WARPS[c.pixels, c.channels]
    return portable_plan(
        SOURCE,
        case,
        group_tiles(case, c.pixels, c.channels),
        c.threads,
        c.shared_bytes(case),
        tile_order(case, c.channels),
        **gather_parameters(case),
        TILE_PIXELS=c.pixels,
        TILE_CHANNELS=c.channels,
        WARPS_DOWN=down,
        WARPS_ACROSS=across,
        ROW_BYTES=c.row_bytes,
        STAGES=c.stages,
        SHARED_BYTES=c.shared_bytes(case),
        SEGMENT_STEPS=c.segment_steps(case),
        X_VECTOR=gather_vector(case),
        Y_VECTOR=case.y_vector(case.group_out),
    )
