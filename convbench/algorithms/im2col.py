"""Implicit GEMM on the tensor cores, gathered by the threads: see kernels/im2col.cu."""

from collections.abc import Iterator
from typing import NamedTuple

from convbench.algorithms.case import Case, ceil_div, require
from convbench.algorithms.cost import grid_us, resident_blocks
from convbench.algorithms.geometry import divisors, gather_vector, group_tiles, portable_plan
from convbench.algorithms.launch import Plan

ALGORITHM = "im2col"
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

# Fitted to timings on an H100
COPY_CYCLES = 0.11
COPY_CYCLES_PER_BYTE = 0.021
STEP_CYCLES = 230.0
STORE_CYCLES_PER_OUTPUT = 0.11
LATENCY_CYCLES = 590.0
PLAIN_LOAD_CYCLES = 1300.0
MEMORY_SHARE = 1.23


class Config(NamedTuple):
    pixels: int
    channels: int
    row_bytes: int
    stages: int


def _shared_bytes(case: Case, c: Config) -> int:
    return c.stages * (c.pixels + c.channels) * (c.row_bytes + 16) + c.pixels * (24 if case.wide else 16)


def _threads(c: Config) -> int:
    down, across = WARPS[c.pixels, c.channels]
    return 32 * down * across


def candidates(case: Case) -> Iterator[Config]:
    require(case.problem.dtype != "f32", "its tensor cores round f32 to tf32")
    vector_bytes = gather_vector(case) * case.element_bytes
    depth_bytes = case.problem.depth * case.element_bytes
    for pixels, channels in WARPS:
        if channels >= 2 * max(16, case.group_out):
            continue
        for row_bytes, stages in PIPELINES:
            config = Config(pixels, channels, row_bytes, stages)
            # A thread's copies are unrolled, and each holds an address in registers.
            copies = (pixels + channels) * row_bytes // vector_bytes // _threads(config)
            worthwhile = stages == 2 or depth_bytes > 2 * row_bytes
            unrolled = copies <= (32 if pixels * channels <= 64 * 64 else 24 if vector_bytes > 2 else 16)
            if worthwhile and unrolled and _shared_bytes(case, config) <= case.device.shared_bytes:
                yield config


def estimate_us(case: Case, c: Config) -> float:
    steps = ceil_div(case.problem.depth * case.element_bytes, c.row_bytes)
    vector_bytes = gather_vector(case) * case.element_bytes
    products = c.pixels * c.channels * c.row_bytes / 4096
    copies = (c.pixels + c.channels) * c.row_bytes * (COPY_CYCLES / vector_bytes + COPY_CYCLES_PER_BYTE)
    stores = c.pixels * c.channels * STORE_CYCLES_PER_OUTPUT * (4 if case.y_vector(case.group_out) == 1 else 1)
    busy = steps * (products + copies + STEP_CYCLES) + stores
    latency = steps * (PLAIN_LOAD_CYCLES if vector_bytes == 2 else LATENCY_CYCLES / (c.stages - 1))
    registers = c.pixels * c.channels // _threads(c) + 64
    resident = resident_blocks(case.device, _threads(c), registers, _shared_bytes(case, c))
    return grid_us(case, group_tiles(case, c.pixels, c.channels), resident, busy, latency, MEMORY_SHARE)


def plan(case: Case, c: Config) -> Plan:
    down, across = WARPS[c.pixels, c.channels]
    return portable_plan(
        "im2col",
        case,
        group_tiles(case, c.pixels, c.channels),
        _threads(c),
        _shared_bytes(case, c),
        *divisors(ceil_div(case.group_out, c.channels), case.problem.groups),
        TILE_PIXELS=c.pixels,
        TILE_CHANNELS=c.channels,
        WARPS_DOWN=down,
        WARPS_ACROSS=across,
        ROW_BYTES=c.row_bytes,
        STAGES=c.stages,
        X_VECTOR=gather_vector(case),
        Y_VECTOR=case.y_vector(case.group_out),
    )
