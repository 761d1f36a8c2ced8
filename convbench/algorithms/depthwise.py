"""Depthwise convolution with a window of inputs in registers: see kernels/depthwise.cu."""

from collections.abc import Iterator
from ctypes import Structure
from itertools import product
from math import prod
from typing import NamedTuple

from convbench.algorithms.case import Case, ceil_div, require, round_up
from convbench.algorithms.cost import grid_us, resident_blocks
from convbench.algorithms.geometry import Divisor, divisors, portable_plan
from convbench.algorithms.launch import Plan

ALGORITHM = "direct"
MAX_TAPS_WIDE = 64
MAX_UNROLLED_PRODUCTS = 3000  # more would overflow the instruction cache
LOAD_REGISTERS = 48  # held for input rows on their way


class Config(NamedTuple):
    vector: int
    rows: int
    columns: int
    lanes: int
    threads: int


class _Cover(Structure):
    _fields_ = tuple(
        (name, Divisor) for name in ("channel_blocks", "phases_wide", "tiles_wide", "phases_high", "tiles_high")
    )


class _Shape:
    """What follows from a configuration."""

    def __init__(self, case: Case, c: Config) -> None:
        _, high, wide = case.taps
        self.pass_rows = high if c.rows > 1 or high * wide <= 25 else 1
        self.passes = case.taps[0] * high // self.pass_rows
        self.in_rows = (c.rows - 1) * min(case.stride[1], high) + self.pass_rows
        self.in_columns = (c.columns - 1) * min(case.stride[2], wide) + wide
        self.in_vector = ceil_div(c.vector, case.group_out)
        self.products = c.rows * c.columns * c.vector * self.pass_rows * wide
        row_words = self.in_columns * ceil_div(self.in_vector * case.element_bytes, 4)
        self.ahead = max(1, min(self.in_rows, LOAD_REGISTERS // row_words))
        live_rows = min(c.rows, ceil_div(self.pass_rows, case.stride[1]))
        self.registers = (
            c.rows * c.columns * c.vector
            + row_words * self.ahead
            + min(self.in_columns, c.columns + 2) * self.in_vector
            + (live_rows * wide if c.rows > 1 else 2) * c.vector
            + 28
        )
        self.shared_bytes = 4 * prod(case.taps) * (c.lanes + 1) * c.vector
        self.phases = [min(case.dilation[axis], case.out[axis]) for axis in (1, 2)]
        self.tiles = [ceil_div(case.out[axis], case.dilation[axis] * n) for axis, n in ((1, c.rows), (2, c.columns))]
        self.thread_tiles = case.problem.batch * case.out[0] * prod(self.phases) * prod(self.tiles)
        self.channel_blocks = ceil_div(case.problem.out_channels, c.lanes * c.vector)
        self.blocks = self.channel_blocks * ceil_div(self.thread_tiles, c.threads // c.lanes)
        self.resident = resident_blocks(case.device, c.threads, self.registers, self.shared_bytes)


def _vectors(case: Case) -> list[int]:
    """The two widest runs of output channels that are aligned, and whose inputs are one aligned run."""
    multiplier, most = case.group_out, case.y_vector(case.problem.out_channels)
    fitting = [
        vector
        for vector in (8, 4, 2, 1)
        if vector <= most
        and (multiplier % vector == 0 or (vector % multiplier == 0 and vector // multiplier <= case.x_vector()))
    ]
    return fitting[:3] if case.taps[2] <= 5 else fitting[-3:]


def _lanes(case: Case, vector: int) -> int:
    """Threads across channels: as many as divide them evenly, up to a warp, and as far as their weights fit."""
    vectors = case.problem.out_channels // vector
    most = max(1, min(32, case.device.shared_bytes // 3 // (4 * prod(case.taps) * vector)))
    enough = min(most, 8, vectors)
    return min(range(enough, min(most, vectors) + 1), key=lambda lanes: (round_up(vectors, lanes), -lanes))


def _extents(out: int, gap: int, choices: tuple[int, ...]) -> set[int]:
    """Tile extents no larger than the choices, trimmed to cover a lattice of the axis evenly."""
    length = ceil_div(out, gap)
    return {ceil_div(length, ceil_div(length, choice)) for choice in choices}


def candidates(case: Case) -> Iterator[Config]:
    require(case.group_in == 1, "it is for one input channel a group")
    require(case.taps[2] <= MAX_TAPS_WIDE, f"it unrolls at most {MAX_TAPS_WIDE} taps across")
    require(case.problem.pixels < 2**31 - 2**20, "it counts pixels in 31 bits")
    rows = _extents(case.out[1], case.dilation[1], (1, 2, 4, 7))
    columns = _extents(case.out[2], case.dilation[2], (2, 4, 8, 16, 32) if case.taps[2] > 3 else (1, 2, 4, 8))
    for vector in _vectors(case):
        lanes = _lanes(case, vector)
        for high, wide, threads in product(sorted(rows), sorted(columns), (128, 256)):
            config = Config(vector, high, wide, lanes, threads // lanes * lanes)
            if high * wide * vector <= 64:
                shape = _Shape(case, config)
                if shape.products <= MAX_UNROLLED_PRODUCTS and shape.registers <= 200 and shape.resident:
                    yield config


def estimate_us(case: Case, c: Config) -> float:
    s, warps = _Shape(case, c), ceil_div(c.threads, 32)
    loads = s.passes * s.in_rows * s.in_columns
    converted = s.in_vector if case.element_bytes == 2 else 0
    staged = prod(case.taps) * c.lanes * c.vector / c.threads
    stores = c.rows * c.columns
    instructions = s.passes * s.products + loads * (3.5 + converted) + stores * (3 + c.vector) + 8 * staged + 130
    run_bytes = c.lanes * c.vector * case.element_bytes
    lines = (loads + stores) * ceil_div(run_bytes, 128) * max(1, 32 / c.lanes) + prod(case.taps) * c.vector
    busy = warps * max(instructions / 3.4, lines * 1.5)
    return grid_us(case, s.blocks, s.resident, busy, 600 + 500 * s.passes * ceil_div(s.in_rows, s.ahead))


def plan(case: Case, c: Config) -> Plan:
    s = _Shape(case, c)
    return portable_plan(
        "depthwise",
        case,
        s.blocks,
        c.threads,
        s.shared_bytes,
        _Cover(*divisors(s.channel_blocks, s.phases[1], s.tiles[1], s.phases[0], s.tiles[0])),
        VECTOR=c.vector,
        ROWS=c.rows,
        COLUMNS=c.columns,
        LANES=c.lanes,
        MULTIPLIER=case.group_out,
        PASS_ROWS=s.pass_rows,
        AHEAD=s.ahead,
        TAPS_DEEP=case.taps[0],
        TAPS_HIGH=case.taps[1],
        TAPS_WIDE=case.taps[2],
        STRIDE_HIGH=case.stride[1],
        STRIDE_WIDE=case.stride[2],
        GAP_WIDE=case.dilation[2],
        X_PITCH=case.x_strides[2],
        Y_PITCH=case.layout.y_pitch,
        Y_VECTOR=c.vector,
        BLOCKS_PER_SM=max(1, resident_blocks(case.device, c.threads, s.registers + 24, s.shared_bytes)),
    )
