"""The host's side of tma_packed.cuh: shared memory and the grid of a kernel that packs its own weights."""

from ctypes import Structure, c_int, sizeof
from math import prod
from typing import NamedTuple

from convbench.algorithms.case import Case, ceil_div, round_up
from convbench.algorithms.cost import CYCLES_PER_US, STARTUP_US, overlapped, resident_blocks, shared_budget_bytes
from convbench.algorithms.launch import BIAS, Argument, Launch, TensorMap, W
from convbench.algorithms.tma_pipeline import (
    BARRIER_BYTES,
    OPENING_BYTES,
    SWIZZLE_REPEAT_BYTES,
    Slots,
    Staging,
    Tiling,
    hopper_binary,
    stage_block_bytes,
    stage_row_bytes,
)

MAX_SLOTS = 6


class Crew(NamedTuple):
    """Who computes a tile: its warpgroups, the 64-pixel products of each, and the blocks that share an SM."""

    groups: int
    m_blocks: int
    blocks: int

    @property
    def columns(self) -> int:
        return 64 * self.groups * self.m_blocks


class _Patches(Structure):
    _fields_ = (("slots", Slots), ("staging", Staging), ("bytes", c_int), ("stride", c_int * 3), ("padding", c_int * 3))


class Frame:
    """`steps` counts 32 bytes of packed depth; `held_registers`, a thread's fragments on their way to wgmma."""

    def __init__(
        self, case: Case, crew: Crew, tiling: Tiling, channels: int, steps: int, patch_bytes: int, held_registers: int
    ) -> None:
        self.case, self.crew, self.tiling = case, crew, tiling
        self.channels, self.steps, self.patch_bytes = channels, steps, patch_bytes
        self.weight_bytes = steps * channels * 32 * (2 if case.problem.dtype == "f32" else 1)
        self.stage_row_bytes = stage_row_bytes(case, channels)
        self.stage_block_bytes = stage_block_bytes(self.stage_row_bytes, crew.columns)
        self.staging_offset = round_up(BARRIER_BYTES + self.weight_bytes, SWIZZLE_REPEAT_BYTES)
        stage_blocks = channels * case.element_bytes // self.stage_row_bytes
        self.slots_offset = self.staging_offset + stage_blocks * self.stage_block_bytes
        self.slot_bytes = round_up(patch_bytes, SWIZZLE_REPEAT_BYTES)

        channel_tiles, boxes = ceil_div(case.problem.out_channels, channels), prod(tiling.counts)
        blocks_a_channel_tile = min(boxes, max(1, case.device.sms * crew.blocks // channel_tiles))
        self.grid, self.rounds = blocks_a_channel_tile * channel_tiles, ceil_div(boxes, blocks_a_channel_tile)
        room = (shared_budget_bytes(case.device, crew.blocks) - self.slots_offset) // self.slot_bytes
        self.slots = min(MAX_SLOTS, self.rounds, room)
        self.threads = 128 * crew.groups + 64
        self.registers = max(64, crew.m_blocks * channels // 2 + held_registers + 28)
        most_blocks = resident_blocks(case.device, self.threads, self.registers)
        self.fits = self.slots >= min(2, self.rounds) and self.registers <= 248 and most_blocks >= crew.blocks

    def estimate_us(self, busy_cycles: float, alone_cycles: float) -> float:
        """From the cycles that one 64-pixel product keeps the SM busy, and that it takes a warpgroup alone."""
        case, crew = self.case, self.crew
        output_bytes = crew.columns * self.channels * case.element_bytes
        busy = crew.groups * crew.m_blocks * busy_cycles + output_bytes / 64 + self.patch_bytes / 128
        alone = crew.m_blocks * (alone_cycles + 3 * self.channels) + 300
        per_sm = ceil_div(self.grid, case.device.sms)
        cycles = self.rounds * overlapped(per_sm * max(busy, self.patch_bytes / 45), alone)
        ends = per_sm * self.weight_bytes / 32 + 6 * self.weight_bytes / self.threads + 0.5 * max(busy, alone)
        return STARTUP_US + ends / CYCLES_PER_US + overlapped(cycles / CYCLES_PER_US, case.memory_us)

    def launch(self, kernel: str, x_map: TensorMap, instruction_n: int, *extra: Argument, **constants: int) -> Launch:
        case = self.case
        patches = _Patches(
            Slots(
                self.slots,
                self.slots_offset,
                self.slot_bytes,
                ceil_div(OPENING_BYTES, self.patch_bytes * self.crew.blocks),
            ),
            Staging(self.staging_offset, self.stage_block_bytes),
            self.patch_bytes,
            case.stride,
            case.padding,
        )
        binary = hopper_binary(
            kernel,
            case,
            self.channels,
            instruction_n,
            PIXELS_ON_M=True,
            **dict.fromkeys(("TEAMS", "SHARERS", "PARTS"), 1),
            OVERLAID=False,
            GROUPS=self.crew.groups,
            M_BLOCKS=self.crew.m_blocks,
            STAGE_ROW=self.stage_row_bytes,
            STEPS=self.steps,
            WEIGHT_BYTES=self.weight_bytes,
            THREADS=self.threads,
            BLOCKS_PER_SM=self.crew.blocks,
            PATCHES_BYTES=sizeof(patches),
            TAPS_DEEP=case.taps[0],
            TAPS_HIGH=case.taps[1],
            TAPS_WIDE=case.taps[2],
            **constants,
        )
        y_map, tiles = self.tiling.y_map(case, self.stage_row_bytes), self.tiling.tiles(case, self.channels)
        shared_bytes = self.slots_offset + self.slots * self.slot_bytes
        return Launch(binary, self.grid, self.threads, shared_bytes, (x_map, y_map, W, BIAS, tiles, patches, *extra))
