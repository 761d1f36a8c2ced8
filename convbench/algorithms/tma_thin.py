"""A few input channels, read as raw rows: see kernels/tma_thin.cu."""

from collections.abc import Iterator
from ctypes import Structure, c_int, sizeof
from itertools import product
from math import prod
from typing import NamedTuple

from convbench.algorithms.case import Case, ceil_div, require, round_up
from convbench.algorithms.cost import CYCLES_PER_US, STARTUP_US, overlapped, resident_blocks, shared_budget_bytes
from convbench.algorithms.geometry import Divisor
from convbench.algorithms.launch import BIAS, MAX_BOX, Launch, Plan, TensorMap, W, X
from convbench.algorithms.repack import Rows, Sources
from convbench.algorithms.tma_pipeline import (
    BARRIER_BYTES,
    SWIZZLE_REPEAT_BYTES,
    Slots,
    Staging,
    Tiling,
    can_stage,
    even_channel_tile,
    hopper_binary,
    require_hopper,
    stage_block_bytes,
    stage_row_bytes,
)

ALGORITHM = "tma"
MAX_CHANNELS = 16
MAX_STEPS = 80  # of 32 bytes; all are unrolled
MAX_SLOTS = 4
MAP_ELEMENT_BYTES = 8


class Config(NamedTuple):
    channels: int
    width: int
    groups: int
    m_blocks: int
    blocks: int


class _Patches(Structure):
    _fields_ = (("slots", Slots), ("staging", Staging), ("stride_deep", c_int), ("padding", c_int * 3))


class _Filter:
    """A filter row as it is packed."""

    def __init__(self, case: Case) -> None:
        channels, per_word = case.group_in, 4 // case.element_bytes
        self.lead = -case.padding[2] * channels % case.per_chunk
        self.shift = self.lead % per_word if case.stride[2] * channels % per_word == 0 else 0
        self.row_chunks = ceil_div(self.shift + case.taps[2] * channels, case.per_chunk)
        self.steps = ceil_div(case.taps[0] * case.taps[1] * self.row_chunks, 2)


class _Shape:
    """What follows from a configuration."""

    def __init__(self, case: Case, c: Config) -> None:
        self.filter = f = _Filter(case)
        split = case.problem.dtype == "f32"
        self.columns = 64 * c.groups * c.m_blocks
        self.tiling = Tiling(case.problem.batch, case.out, c.width, 1, self.columns // c.width, c.width)
        last_run = f.lead - f.shift + (c.width - 1) * case.stride[2] * case.group_in
        self.patch_row = round_up(last_run, case.per_chunk) + f.row_chunks * case.per_chunk
        self.patch_height = (self.tiling.height - 1) * case.stride[1] + case.reach[1]
        self.box = self.patch_row * case.element_bytes // MAP_ELEMENT_BYTES, self.patch_height, case.reach[0], 1
        self.patch_bytes = prod(self.box) * MAP_ELEMENT_BYTES
        self.slot_bytes = round_up(self.patch_bytes, 128)
        self.weight_bytes = f.steps * c.channels * 32 * (1 + split)
        self.stage_row_bytes = stage_row_bytes(case, c.channels)
        self.stage_block_bytes = stage_block_bytes(self.stage_row_bytes, self.columns)
        self.staging_offset = round_up(BARRIER_BYTES + self.weight_bytes, SWIZZLE_REPEAT_BYTES)
        stage_blocks = c.channels * case.element_bytes // self.stage_row_bytes
        self.slots_offset = self.staging_offset + stage_blocks * self.stage_block_bytes

        self.channel_tiles = ceil_div(case.problem.out_channels, c.channels)
        self.tiles = self.channel_tiles * prod(self.tiling.counts)
        self.grid = min(self.tiles, max(1, case.device.sms * c.blocks // self.channel_tiles) * self.channel_tiles)
        self.rounds = ceil_div(self.tiles, self.grid)
        room = (shared_budget_bytes(case.device, c.blocks) - self.slots_offset) // self.slot_bytes
        self.slots = min(MAX_SLOTS, self.rounds, room)
        self.threads = 128 * c.groups + 64
        held = c.channels // 2 + 48 if split else 4 * min(12, f.steps)
        self.registers = max(64, c.m_blocks * c.channels // 2 + held + 36)
        self.fits = (
            max(self.box) <= MAX_BOX
            and self.slots >= min(2, self.rounds)
            and self.registers <= 248
            and resident_blocks(case.device, self.threads, self.registers) >= c.blocks
        )


def _sources(case: Case) -> Sources:
    strides = case.x_strides[1], case.x_strides[0], case.x_batch_stride, 0
    rows = Rows(X, case.size[2] * case.group_in, (case.size[1], case.size[0], case.problem.batch, 1), strides)
    aligned = case.layout.x_alignment == 16 and all(n % case.per_chunk == 0 for n in (rows.length, *strides))
    return Sources(case, rows, not aligned)


def candidates(case: Case) -> Iterator[Config]:
    require_hopper(case)
    require(case.group_in <= MAX_CHANNELS, f"it is for up to {MAX_CHANNELS} input channels")
    require(case.dilation[2] == 1 or case.taps[2] == 1, "it takes no dilation along the width")
    require(case.x_strides[2] in (0, case.group_in), "it needs the pixels of a row to be contiguous")
    require(
        (case.size[2] + 2 * MAX_BOX * case.stride[2] + case.padding[2]) * case.group_in < 2**30, "a row is too long"
    )
    require(can_stage(case), "TMA cannot store an output that is not aligned to 16 bytes")
    require(_Filter(case).steps <= MAX_STEPS, "the filter is too large to unroll")
    _, high, wide = case.out
    channel_tiles = sorted({even_channel_tile(case.problem.out_channels, most) for most in (64, 128, 192)})
    for channels, (groups, m_blocks) in product(channel_tiles, ((1, 1), (1, 2), (2, 1), (2, 2), (4, 1))):
        columns = 64 * groups * m_blocks
        widths = [width for width in (256, 128, 64, 32, 16, 8) if width <= columns]
        widths.sort(key=lambda width: (round_up(wide, width) * round_up(high, columns // width), abs(width - 32)))
        for blocks in (1, 2, 3, 4):
            configs = (Config(channels, width, groups, m_blocks, blocks) for width in widths)
            shapes = ((config, _Shape(case, config)) for config in configs)
            config, shape = next((pair for pair in shapes if pair[1].fits), (None, None))
            if config is None or shape is None:
                break
            yield config
            if shape.rounds == 1:
                break


def estimate_us(case: Case, c: Config) -> float:
    s = _Shape(case, c)
    products = s.filter.steps * (3 if case.problem.dtype == "f32" else 1)
    busy = c.groups * c.m_blocks * (max(products * c.channels / 2, products * c.channels / 4 + 18 * s.filter.steps))
    busy += s.columns * c.channels * case.element_bytes / 64 + s.patch_bytes / 52
    alone = c.m_blocks * (products * c.channels / 2 + 25 * s.filter.steps + 3 * c.channels) + 400
    per_sm = ceil_div(s.grid, case.device.sms)
    cycles = s.rounds * overlapped(per_sm * busy, alone)
    packing = per_sm * s.weight_bytes / 16 + 700 * s.weight_bytes / (16 * 6 * 128 * c.groups)
    overheads = _sources(case).estimate_us + STARTUP_US + packing / CYCLES_PER_US
    return overheads + overlapped(cycles / CYCLES_PER_US, case.memory_us)


def plan(case: Case, c: Config) -> Plan:
    s, sources = _Shape(case, c), _sources(case)
    x = sources.x
    row_elements = round_up(x.length, case.per_chunk) * case.element_bytes // MAP_ELEMENT_BYTES
    strides = tuple(stride * case.element_bytes for stride in x.strides[:3])
    x_map = TensorMap(x.pointer, "u64", (row_elements, *x.extents[:3]), strides, s.box)
    patches = _Patches(
        Slots(Divisor(s.slots), s.slots_offset, s.slot_bytes),
        Staging(s.staging_offset, s.stage_block_bytes),
        case.stride[0],
        case.padding,
    )
    binary = hopper_binary(
        "tma_thin",
        case,
        c.channels,
        PIXELS_ON_M=True,
        TEAMS=1,
        GROUPS=c.groups,
        M_BLOCKS=c.m_blocks,
        STAGE_ROW=s.stage_row_bytes,
        IN_CHANNELS=case.group_in,
        TAPS_DEEP=case.taps[0],
        TAPS_HIGH=case.taps[1],
        TAPS_WIDE=case.taps[2],
        STRIDE_HIGH=case.stride[1],
        STRIDE_WIDE=case.stride[2],
        DILATION_DEEP=case.dilation[0],
        DILATION_HIGH=case.dilation[1],
        TILE_WIDTH=c.width,
        PATCH_ROW=s.patch_row,
        PATCH_HEIGHT=s.patch_height,
        PATCH_BYTES=s.patch_bytes,
        LEAD=s.filter.lead,
        SHIFT=s.filter.shift,
        ROW_CHUNKS=s.filter.row_chunks,
        WEIGHT_BYTES=s.weight_bytes,
        THREADS=s.threads,
        BLOCKS_PER_SM=min(4, resident_blocks(case.device, s.threads, s.registers)),
        PATCHES_BYTES=sizeof(patches),
    )
    arguments = x_map, s.tiling.y_map(case, s.stage_row_bytes), W, BIAS, s.tiling.tiles(case, c.channels), patches
    return sources.plan(Launch(binary, s.grid, s.threads, s.slots_offset + s.slots * s.slot_bytes, arguments))
