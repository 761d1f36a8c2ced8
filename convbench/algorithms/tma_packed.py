"""The host's side of tma_packed.cuh: a kernel that packs its own weights."""

from typing import NamedTuple

from convbench.algorithms.case import Case, ceil_div
from convbench.algorithms.cost import CYCLES_PER_US, overlapped, resident_blocks
from convbench.algorithms.launch import BIAS, Argument, Launch, TensorMap, W, Y
from convbench.algorithms.tma_patches import Stream
from convbench.algorithms.tma_pipeline import Tiling, store_cycles

# Fitted to timings on an H100
START_US = 1.65
BUSY_SHARE = 1.09  # of the cycles that a kernel counts for its products
TILE_CYCLES = 180.0
BUSY_SHARE_OF_STORES = 0.63
LOAD_BYTES_PER_CYCLE = 22.0
LATENCY_CYCLES = 2500.0
PACK_CYCLES_PER_BYTE = 0.021
PACK_CYCLES_PER_THREAD_BYTE = 22.0
LAST_TILE_SHARE = 0.54
MEMORY_SHARE = 1.0
MEMORY_COST_OF_PARTIAL_LINES = 0.04
MEMORY_COST_OF_HALOS = 0.093
MEMORY_OVERLAP = 4.6


class Crew(NamedTuple):
    """Who computes a tile: its warpgroups, the 64-pixel products of each, and the blocks that share an SM."""

    warpgroups: int
    m_blocks: int
    blocks: int

    @property
    def columns(self) -> int:
        return 64 * self.warpgroups * self.m_blocks


class Frame(Stream):
    """`steps` counts 32 bytes of packed depth; `held_registers`, a thread's fragments on their way to wgmma."""

    def __init__(
        self, case: Case, crew: Crew, tiling: Tiling, channels: int, steps: int, patch_bytes: int, held_registers: int
    ) -> None:
        self.crew, self.steps = crew, steps
        self.weight_bytes = steps * channels * 32 * (2 if case.problem.dtype == "f32" else 1)
        super().__init__(case, tiling, channels, crew.columns, patch_bytes, self.weight_bytes, crew.blocks)
        self.threads = 128 * crew.warpgroups + 64
        self.registers = max(64, crew.m_blocks * channels // 2 + held_registers + (28 if self.stage.by_tma else 44))
        most_blocks = resident_blocks(case.device, self.threads, self.registers)
        self.fits &= self.registers <= 248 and most_blocks >= crew.blocks

    def estimate_us(self, busy_cycles: float, alone_cycles: float) -> float:
        """From the cycles that one 64-pixel product keeps the SM busy, and that it takes a warpgroup alone."""
        case, crew = self.case, self.crew
        output_bytes = crew.columns * self.channels * case.element_bytes
        busy = BUSY_SHARE * crew.warpgroups * crew.m_blocks * busy_cycles + output_bytes / 64 + self.patch_bytes / 128
        epilogue = store_cycles(case, self.stage, self.channels // 2)
        busy += BUSY_SHARE_OF_STORES * crew.warpgroups * crew.m_blocks * epilogue
        alone = crew.m_blocks * (alone_cycles + epilogue) + TILE_CYCLES
        per_sm = ceil_div(self.grid, case.device.sms)
        waiting = overlapped(alone, LATENCY_CYCLES / self.slots * (self.rounds > self.slots))
        cycles = self.rounds * overlapped(per_sm * overlapped(busy, self.patch_bytes / LOAD_BYTES_PER_CYCLE), waiting)
        packing = self.weight_bytes * (per_sm * PACK_CYCLES_PER_BYTE + PACK_CYCLES_PER_THREAD_BYTE / self.threads)
        ends = packing + LAST_TILE_SHARE * max(busy, alone)
        partial_lines = self.channels < case.problem.out_channels and self.channels * case.element_bytes % 128 > 0
        loaded = self.grid * self.rounds * self.patch_bytes / case.problem.traffic_bytes
        memory_share = MEMORY_SHARE + MEMORY_COST_OF_PARTIAL_LINES * partial_lines + MEMORY_COST_OF_HALOS * loaded
        streaming_us = overlapped(cycles / CYCLES_PER_US, case.memory_us * memory_share, MEMORY_OVERLAP)
        return START_US + ends / CYCLES_PER_US + streaming_us

    def launch(self, kernel: str, x_map: TensorMap, instruction_n: int, *extra: Argument, **constants: int) -> Launch:
        binary = self.binary(
            kernel,
            instruction_n,
            GROUPS=self.crew.warpgroups,
            M_BLOCKS=self.crew.m_blocks,
            STEPS=self.steps,
            WEIGHT_BYTES=self.weight_bytes,
            THREADS=self.threads,
            BLOCKS_PER_SM=self.crew.blocks,
            **constants,
        )
        arguments = x_map, self.y_map(), W, BIAS, Y, *self.structures(), *extra
        return Launch(binary, self.grid, self.threads, self.shared_bytes, arguments)
