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
LOAD_INSTRUCTIONS = 20.0
CYCLES_PER_LINE = 0.78
LOAD_CYCLES_PER_SECTOR = 0.72
STORE_CYCLES_PER_SECTOR = 1.45
L1_BYTES = 130000.0
STEP_CYCLES = 320.0
MEMORY_SHARE = 2.23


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
    resident = resident_blocks(case.device, THREADS, c.pixels * c.channels + 6 * (c.pixels + c.channels) + 24)
    x_pitch, y_pitch = (n * case.element_bytes for n in (case.x_strides[2] * case.stride[2], case.layout.y_pitch))
    warp_pixels, run_bytes = c.pixels * 32 // c.lanes, c.lanes * c.channels * case.element_bytes

    # L1 serves one line a cycle. Each channel block of a warp lies in a line of its own, and so does each wide pixel.
    pixel_lines = min(ceil_div(run_bytes * case.group_in, 128 * case.group_out), max(x_pitch / 128, c.lanes / 32))
    lines = steps * (warp_pixels * pixel_lines + c.channels * c.lanes)
    # Where the lines that the warps walk along do not stay in L1, each step asks the L2 again.
    missed = min(1, (resident * THREADS / 32 * warp_pixels * pixel_lines * 128 / L1_BYTES) ** 2) * (steps > taps)
    stores = warp_pixels * ceil_div(c.channels, case.y_vector(case.group_out))
    l2_cycles = LOAD_CYCLES_PER_SECTOR * missed * steps * warp_pixels * pixel_lines
    l2_cycles += STORE_CYCLES_PER_SECTOR * stores * min(ceil_div(run_bytes, 32), y_pitch / 32)
    busy = overlapped(instructions, THREADS / 32 * overlapped(lines * CYCLES_PER_LINE, l2_cycles))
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
