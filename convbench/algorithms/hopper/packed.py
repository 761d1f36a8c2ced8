"""The host's side of packed.cuh: a kernel that packs its own weights."""

from typing import NamedTuple

from convbench.algorithms.common.epilogue import CLAMPS
from convbench.algorithms.common.occupancy import resident_blocks
from convbench.algorithms.hopper.output import residual_registers
from convbench.algorithms.hopper.patches import PatchStream
from convbench.algorithms.hopper.pipeline import LEAST_SPARE_REGISTERS, threads_of
from convbench.algorithms.hopper.tiles import Tiling
from convbench.plan.case import Case
from convbench.plan.launch import Launch, TensorMap
from convbench.plan.sizes import K_STEP_BYTES
from convbench.plan.structs import Struct


class BlockShape(NamedTuple):
    """A block's warpgroups, the 64-pixel products of each, and the blocks that share an SM."""

    warpgroups: int
    m_repeats: int
    blocks: int

    @property
    def positions(self) -> int:
        return 64 * self.warpgroups * self.m_repeats


class PackedStream(PatchStream):
    """`k_steps` counts the packed depth; `held_registers`, a thread's inputs on their way to wgmma."""

    def __init__(
        self,
        case: Case,
        block: BlockShape,
        tiling: Tiling,
        channels: int,
        k_steps: int,
        patch_bytes: int,
        held_registers: int,
    ) -> None:
        self.block, self.k_steps = block, k_steps
        self.weight_bytes = k_steps * channels * K_STEP_BYTES * (2 if case.problem.dtype == "f32" else 1)
        super().__init__(case, tiling, channels, block.positions, patch_bytes, self.weight_bytes, block.blocks)
        self.threads = threads_of(block.warpgroups)

        def holds(registers: int) -> bool:
            return registers <= 248 and resident_blocks(case.device, self.threads, max(64, registers)) >= block.blocks

        sums = block.m_repeats * channels // 2
        guessed = sums + held_registers + (28 if self.staging.by_tma else 44) + residual_registers(case)
        if "residual" in case.planes and case.problem.activation not in ("none", *CLAMPS):
            guessed += 56  # that epilogue is the longest, and ptxas spreads it out
        self.fits &= holds(sums + LEAST_SPARE_REGISTERS) and not case.skips(cramped=not holds(guessed))

    def launch(self, source: str, x_map: TensorMap, instruction_n: int, *own: Struct, **parameters: int) -> Launch:
        binary = self.binary(
            source,
            instruction_n,
            WARPGROUPS=self.block.warpgroups,
            M_REPEATS=self.block.m_repeats,
            K_STEPS=self.k_steps,
            WEIGHT_BYTES=self.weight_bytes,
            THREADS=self.threads,
            BLOCKS_PER_SM=self.block.blocks,
            **parameters,
        )
        return Launch(
            binary, self.grid, self.threads, self.shared_bytes, (x_map, self.output_maps(), *self.structs(), *own)
        )
