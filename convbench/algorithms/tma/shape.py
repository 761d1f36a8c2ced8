"""A configuration of kernels/tma/tma.cu, and all that follows from it: its grid, registers and shared memory."""

from functools import cache, lru_cache
from typing import NamedTuple

from convbench.algorithms.common.long_sum import segment_on_fp32_cores, segment_on_tensor_cores
from convbench.algorithms.common.occupancy import REGISTERS_PER_QUARTER, cluster_sms, shared_budget_bytes
from convbench.algorithms.hopper.output import StagingBuffer, residual_registers, tma_can_store
from convbench.algorithms.hopper.pipeline import BARRIER_BYTES, LEAST_SPARE_REGISTERS, MAX_W_SLOTS, MAX_X_SLOTS
from convbench.algorithms.tma.gemm import Gemm, gemm_of
from convbench.algorithms.tma.patch import Fetch, Patch, columns_with_taps_on_n, patch_of
from convbench.plan.case import Case, Refusal
from convbench.plan.launch import SWIZZLE_REPEAT_BYTES
from convbench.plan.sizes import ceil_div, round_up

PRODUCER_REGISTERS = 40
MAX_UNROLLED_TAPS = 16


class Config(NamedTuple):
    fetch: int  # a Fetch
    width: int  # of a tile, as are the next three
    images: int
    height: int
    channels: int
    pixels_on_m: int
    warpgroups: int  # of a consumer
    consumers: int = 1  # 2 take tiles in turn (ping-pong)
    split_k: int = 1  # blocks of a cluster that share a tile's depth
    multicast: int = 1  # blocks of a cluster that load their pixels once for all
    blocks: int = 1  # that an SM has room for. Room that is left lets the next kernel start early
    rounds: int = 0  # the most tiles that a block takes; 0 for as many as leave the SMs one wave of blocks
    w_multicast: int = 1  # blocks of a cluster that load their weights once for all

    @property
    def cluster(self) -> int:
        """Its blocks. At most one of the three is over 1."""
        return self.split_k * self.multicast * self.w_multicast


@cache
def launch_registers(warpgroups: int, blocks: int) -> int:
    """A thread's registers where an SM holds `blocks` blocks of so many consuming warpgroups and a producing one."""
    return min(248, REGISTERS_PER_QUARTER // ((warpgroups + 1) * blocks) // 8 * 8)


@cache
def consumer_registers(warpgroups: int, blocks: int) -> int:
    """A consumer's registers once the producers have handed over what they do not need."""
    total = launch_registers(warpgroups, blocks) * (warpgroups + 1)
    return min(248, (total - PRODUCER_REGISTERS) // warpgroups // 8 * 8)


class Shape:
    """`fits` says whether the configuration can run; if not, some attributes are missing."""

    def __init__(self, gemm: Gemm, patch: Patch, c: Config) -> None:
        self.gemm, self.patch, self.config = gemm, patch, c
        self.taps_on_n = gemm.case.taps[2] if c.fetch & Fetch.TAPS_ON_N else 1
        self.skips = bool(c.fetch & Fetch.SKIPS)
        self._count_work()
        overhangs = gemm.unclipped and gemm.case.problem.out_channels % c.channels > 0
        by_tma = tma_can_store(gemm.case, patch.tiling) and c.split_k == self.taps_on_n == 1 and not overhangs
        self.fits = self._count_registers(by_tma)
        if self.fits:
            self._lay_out_grid()
            self.fits = self._share_out(self._size_buffers(by_tma))

    def _count_work(self) -> None:
        gemm, patch, c = self.gemm, self.patch, self.config
        self.m_repeats = ceil_div(patch.positions if c.pixels_on_m else c.channels, 64 * c.warpgroups)
        self.n = c.channels if c.pixels_on_m else round_up(patch.positions, 8)
        self.positions = 64 * self.m_repeats * c.warpgroups if c.pixels_on_m else self.n
        self.sums = self.m_repeats * self.n // 2  # of a thread
        self.shifted, self.loads, self.steps = patch.shifted, patch.loads(gemm), patch.steps(gemm, c.split_k)
        self.block_loads = ceil_div(self.loads, c.split_k)
        self.w_rows = self.taps_on_n * gemm.case.problem.out_channels if self.taps_on_n > 1 else c.channels
        if gemm.tf32x3:
            self.segment_steps = segment_on_fp32_cores(self.steps, 1)
        else:
            depth, element_bytes = gemm.case.problem.depth, gemm.case.element_bytes
            self.segment_steps = segment_on_tensor_cores(self.steps, gemm.k_steps, depth, element_bytes)

    def _count_registers(self, by_tma: bool) -> bool:
        """Says whether they may suffice."""
        gemm, c = self.gemm, self.config
        # A long sum has totals too, and 3xTF32 the sums of one step and x in two parts.
        held = self.sums * (1 + bool(self.segment_steps) + gemm.tf32x3)
        if gemm.tf32x3:
            self.registers = held + 12 * gemm.k_steps + 40
        else:
            self.registers = held + (32 if by_tma and held <= 64 else 40)
        self.registers += residual_registers(gemm.case)
        self.all_warpgroups = c.warpgroups * c.consumers
        available = consumer_registers(self.all_warpgroups, c.blocks)
        return (
            held + LEAST_SPARE_REGISTERS <= available
            # ptxas also wants one instruction's operands to fit the count that the kernel is launched with.
            and self.n // 2 + LEAST_SPARE_REGISTERS <= launch_registers(self.all_warpgroups, c.blocks)
            and not gemm.original.skips(cramped=self.registers > available)
        )

    def _lay_out_grid(self) -> None:
        c, boxes = self.config, self.patch.boxes
        self.channel_tiles = self.gemm.channel_tiles(c.channels)
        self.tiles = self.channel_tiles * boxes
        if c.rounds:
            most_blocks = self.channel_tiles * ceil_div(boxes, c.rounds)
        else:
            sms = cluster_sms(self.gemm.case.device.sms, c.cluster)
            together = c.cluster * (self.gemm.phases if self.gemm.uneven else 1)  # they change phases at once
            most_blocks = max(1, sms * c.blocks // together) * together
        self.grid = self.tiles if c.split_k > 1 else min(self.tiles, most_blocks)
        self.rounds = ceil_div(self.tiles, self.grid)

    def _size_buffers(self, by_tma: bool) -> int:
        """Gives the bytes that are left for the two rings."""
        gemm, patch, c = self.gemm, self.patch, self.config
        box_positions = patch.tiling.pitch * c.images * c.height
        self.staging = StagingBuffer.of(gemm.case, patch.tiling, c.channels, max(self.positions, box_positions), by_tma)
        self.output_bytes = self.staging.bytes
        if c.split_k > 1:  # the inbox of split_k.cuh takes its place
            self.staging = self.staging._replace(boxes=0)
            self.output_bytes = round_up(self.sums // 4, c.split_k) * 16 * 128 * c.warpgroups
        if self.taps_on_n > 1:  # and so do the taps' terms
            self.staging = self.staging._replace(boxes=0)
            self.output_bytes = 4 * c.channels * (self.positions + 4)

        # Positions that only fill up the instruction read past the patch, and must stay inside the slot.
        surplus_rows = ceil_div(self.positions - patch.positions, 8) * patch.octet_rows
        slot_rows = max(patch.rows, self.positions) if gemm.x_planes else patch.rows + surplus_rows
        self.x_bytes = patch.rows * gemm.x_row_bytes
        self.w_bytes = gemm.w_bytes(c.channels)
        self.x_slot_bytes = round_up(slot_rows * gemm.x_row_bytes, SWIZZLE_REPEAT_BYTES)
        self.w_slot_bytes = round_up(self.w_bytes, SWIZZLE_REPEAT_BYTES)
        budget_bytes = shared_budget_bytes(gemm.case.device, c.blocks) - BARRIER_BYTES
        all_bytes = self.block_loads * self.x_slot_bytes + self.steps * self.w_slot_bytes + self.output_bytes
        staged_residual = by_tma and gemm.case.residual_pitch  # it arrives while the rings are in use
        self.overlaid = self.rounds == 1 and not staged_residual and 0 < self.output_bytes <= budget_bytes < all_bytes
        return budget_bytes - (0 if self.overlaid else self.output_bytes)

    def _share_out(self, budget_bytes: int) -> bool:
        """Divides them so that both rings reach about as far ahead, and says whether that is far enough."""
        x_bytes, w_bytes = self.x_slot_bytes, self.w_slot_bytes
        all_loads, all_steps = self.block_loads * self.rounds, self.steps * self.rounds
        even_grid = self.grid - self.grid % self.channel_tiles  # on it, a block meets one tile of channels only
        self.resident = (
            self.rounds > 1
            and not (self.gemm.uneven or self.skips or self.config.w_multicast > 1)
            and self.steps <= MAX_W_SLOTS
            and even_grid * self.rounds * 1.03 >= self.tiles
            and self.steps * w_bytes + (2 if self.shifted > 1 else 3) * x_bytes <= budget_bytes
        )
        if self.resident:
            self.grid, self.w_slots = even_grid, self.steps
            self.rounds = ceil_div(self.tiles, self.grid)
        else:
            x_slots = min(all_loads, max(2, int(budget_bytes / (x_bytes + self.patch.reuse * w_bytes))))
            self.w_slots = min(MAX_W_SLOTS, all_steps, (budget_bytes - x_slots * x_bytes) // w_bytes)
        self.x_slots = min(MAX_X_SLOTS, all_loads, (budget_bytes - self.w_slots * w_bytes) // x_bytes)
        return self.x_slots >= min(2, all_loads) and (self.resident or self.w_slots >= min(3, all_steps))

    @property
    def unrolls_taps(self) -> bool:
        return self.shifted <= MAX_UNROLLED_TAPS and not (self.gemm.tf32x3 or self.gemm.uneven or self.patch.ragged)

    @property
    def shared_bytes(self) -> int:
        rings = self.x_slots * self.x_slot_bytes + self.w_slots * self.w_slot_bytes
        return BARRIER_BYTES + (max(rings, self.output_bytes) if self.overlaid else rings + self.output_bytes)


@lru_cache(maxsize=16)
def listed_shapes(case: Case) -> dict[Config, Shape]:
    """Those worked out so far. Listing a case's configurations fills it, for their estimates and plans."""
    return {}


def shape_of(case: Case, c: Config) -> Shape:
    if listed := listed_shapes(case).get(c):
        return listed
    # It may come from a table, and then a guess at its registers must not bar it.
    gemm = gemm_of(case.unpruned())
    patch = patch_of(gemm, c.fetch, c.width, c.images, c.height)
    if c.fetch & Fetch.TAPS_ON_N and c.channels != columns_with_taps_on_n(gemm):
        patch = None
    shape = Shape(gemm, patch, c) if patch else None
    if not (shape and shape.fits):
        raise Refusal("the tile does not fit TMA's box, the registers or shared memory")
    listed_shapes(case)[c] = shape
    return shape
