"""The kernel that takes every valid problem: see kernels/direct.cu."""

from collections.abc import Iterator
from typing import NamedTuple

from convbench.algorithms.case import Case, ceil_div
from convbench.algorithms.cost import grid_us, overlapped, resident_blocks
from convbench.algorithms.geometry import divisors, gather_vector, portable_plan
from convbench.algorithms.launch import Plan

ALGORITHM = "direct"
THREADS = 128
THREAD_TILES = ((1, 1), (4, 1), (1, 4), (2, 2), (2, 4), (4, 4), (2, 8), (4, 8), (8, 8))  # pixels, channels

# Fitted to timings on an H100
LOAD_INSTRUCTIONS = 27.0
CYCLES_PER_LINE = 1.1
STEP_CYCLES = 390.0
MEMORY_SHARE = 1.4


class Config(NamedTuple):
    pixels: int
    channels: int
    lanes: int


def _lane_sets(case: Case, c: Config) -> int:
    return ceil_div(case.problem.groups * ceil_div(case.group_out, c.channels), c.lanes)


def _blocks(case: Case, c: Config) -> int:
    return _lane_sets(case, c) * ceil_div(case.problem.pixels, THREADS // c.lanes * c.pixels)


def candidates(case: Case) -> Iterator[Config]:
    for pixels, channels in THREAD_TILES:
        if channels < 2 * case.group_out:
            channel_blocks = case.problem.groups * ceil_div(case.group_out, channels)
            yield from (Config(pixels, channels, lanes) for lanes in (1, 4, 32) if lanes < 2 * channel_blocks)


def estimate_us(case: Case, c: Config) -> float:
    vector = gather_vector(case)
    steps, taps = case.problem.depth // vector, case.problem.depth // case.group_in
    converted = (c.pixels + c.channels) * vector if case.element_bytes == 2 else 0
    step = c.pixels * c.channels * vector + converted + LOAD_INSTRUCTIONS * (c.pixels + c.channels)
    instructions = steps * step + 10 * taps + 100
    # L1 serves one line a cycle, and each pixel and each channel block of a warp lies in a line of its own.
    group_lanes = ceil_div(c.lanes * c.channels * case.group_in * case.element_bytes, 128 * case.group_out)
    lines = steps * (c.pixels * 32 // c.lanes * group_lanes + c.channels * c.lanes)
    resident = resident_blocks(case.device, THREADS, c.pixels * c.channels + 6 * (c.pixels + c.channels) + 24)
    busy = overlapped(instructions, THREADS / 32 * lines * CYCLES_PER_LINE)
    return grid_us(case, _blocks(case, c), resident, busy, STEP_CYCLES * steps, MEMORY_SHARE)


def plan(case: Case, c: Config) -> Plan:
    return portable_plan(
        "direct",
        case,
        _blocks(case, c),
        THREADS,
        0,
        *divisors(_lane_sets(case, c), ceil_div(case.group_out, c.channels)),
        PIXELS=c.pixels,
        CHANNELS=c.channels,
        LANES=c.lanes,
        ONE_VECTOR=gather_vector(case) == case.group_in,
        X_VECTOR=gather_vector(case),
        Y_VECTOR=min(c.channels, case.y_vector(case.group_out)),
    )
