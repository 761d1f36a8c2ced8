"""A configuration of kernels/tma.cu, and all that follows from it: tiles, loads, registers and shared memory."""

from enum import IntEnum
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

from convbench.algorithms.case import Case, ceil_div, require, round_up
from convbench.algorithms.cost import REGISTERS_PER_QUARTER, shared_budget_bytes
from convbench.algorithms.folding import folded
from convbench.algorithms.launch import CORNER_BITS, MAX_BOX, MAX_TRAVERSAL_STRIDE, W, X
from convbench.algorithms.repack import Rows, Sources
from convbench.algorithms.tma_pipeline import (
    BARRIER_BYTES,
    MAX_PARTS,
    MAX_W_SLOTS,
    MAX_X_SLOTS,
    SWIZZLE_REPEAT_BYTES,
    Stage,
    Tiling,
    require_product_on_hopper,
    tma_can_store,
)
from convbench.device import H100

PRODUCER_REGISTERS = 40
MIN_GROUP_IN = 16
MAX_UNROLLED_TAPS = 16
K_STEPS = 4, 3, 2, 1
H100_GPC_SMS = 18, 18, 16, 16, 16, 16, 16, 8  # as far as clusters of 3 and up can use them


class Fetch(IntEnum):
    """How the input reaches shared memory. A box's halo serves the taps of that axis by shifts."""

    BOX = 0
    HALO_HIGH = 1
    HALO_WIDE = 2
    HALO = 3
    RUN = 4  # an im2col run of `width` pixels, for each tap


class Config(NamedTuple):
    fetch: int
    width: int
    images: int
    height: int
    channels: int
    pixels_on_m: int
    warpgroups: int  # that share a tile
    teams: int  # 2 take tiles in turn
    parts: int  # blocks of a cluster that share a tile's depth
    sharers: int  # blocks of a cluster that load their pixels once for all
    blocks: int  # that an SM has room for. Room that is left lets the next kernel start early
    rounds: int  # the most tiles that a block takes; 0 for as many as leave the SMs one wave of blocks


class Patch(NamedTuple):
    """One load of x for one tile."""

    fetch: int
    tiling: Tiling
    columns: int
    boxes: int  # that cover the output
    width: int
    height: int
    pieces: int
    rows: int  # of shared memory, a pixel each
    group_rows: int  # from one group of 8 columns to the next
    shifted_high: int
    shifted_wide: int


class View:
    """A case's first group, folded, with what all configurations share."""

    def __init__(self, original: Case) -> None:
        require_product_on_hopper(original)
        self.groups, self.group_in = original.problem.groups, original.group_in
        require(
            self.groups == 1 or self.group_in >= MIN_GROUP_IN,
            f"it takes groups of {MIN_GROUP_IN} input channels and up",
        )
        self.case = case = folded(original)
        p = case.problem
        require(max(p.stride) <= MAX_TRAVERSAL_STRIDE, f"TMA takes strides up to {MAX_TRAVERSAL_STRIDE}")
        self.listed: dict[Config, Shape] = {}  # kept for their estimates and plans
        self.split = p.dtype == "f32"
        self.taps, self.tma_can_store = prod(p.kernel), tma_can_store(case)

        # A tensor map has five axes. Where none is left for the groups, no box may pass a group's end.
        self.group_axis, self.unclipped = self.groups > 1 and p.rank < 3, self.groups > 1 and p.rank == 3
        self.all_channels = (self.groups - 1) * self.group_in + p.in_channels
        whole = [steps for steps in K_STEPS if p.in_channels * case.element_bytes % (32 * steps) == 0]
        require(whole or not self.unclipped, "in 3D it takes groups whose channels are a multiple of 32 bytes")

        # The chunk of 32 to 128 bytes that wastes least, where a step costs about as much as 24 more bytes.
        slices = ceil_div(p.in_channels * case.element_bytes, 32)
        self.k_steps = min(
            whole if self.unclipped else K_STEPS,
            key=lambda steps: ceil_div(slices, steps) * (steps + 0.75 + (steps == 3) / 4),
        )
        self.chunks = ceil_div(slices, self.k_steps)
        require(self.chunks * self.taps * MAX_PARTS < 2**31, "it counts the steps of the depth in 31 bits")
        self.row_bytes = 128 if self.k_steps > 2 else 32 * self.k_steps

        self.lower = tuple(-padding for padding in p.padding)
        self.upper = tuple(end - reach + 1 for end, reach in zip(p.padding_end, p.reach, strict=True))
        limit = 1 << CORNER_BITS[p.rank] - 1
        self.runs_fit = all(-limit <= c < limit for c in self.lower + self.upper) and max(p.reach) < 2 * limit

        extents, strides = [*case.size[::-1], p.batch], [*case.x_strides[::-1], case.x_batch_stride]
        if self.group_axis:
            extents[2], strides[2] = self.groups, self.group_in
        copy_x = case.x_vector(*strides) < case.per_chunk
        if self.group_axis and (copy_x or self.k_steps not in whole):
            self.runs_fit = False  # a run would read on into the next group
        all_out = self.groups * p.out_channels
        w = Rows(W, p.in_channels, (self.taps, all_out, 1, 1), (p.in_channels, p.depth, 0, 0), 1 + self.split)
        copy_w = self.split or case.w_vector(p.in_channels) < case.per_chunk
        x = Rows(X, p.in_channels if self.group_axis else self.all_channels, tuple(extents), tuple(strides))
        self.sources = Sources(case, x, copy_x, w, copy_w)

    def channel_tiles(self, channels: int) -> int:
        """Of all groups."""
        return self.groups * ceil_div(self.case.problem.out_channels, channels)

    def patch(self, fetch: int, width: int, images: int, height: int) -> Patch | None:
        """None where the hardware cannot load such a box."""
        case, p = self.case, self.case.problem
        if fetch == Fetch.RUN:
            tiling = Tiling(1, (1, 1, p.pixels), width, 1, 1, width, self.groups)
            patch = Patch(fetch, tiling, width, ceil_div(p.pixels, width), width, 1, 1, width, 8, 1, 1)
            return patch if self.runs_fit and images == height == 1 else None

        high, wide, rows = fetch & Fetch.HALO_HIGH, fetch & Fetch.HALO_WIDE, images * height
        patch_height = height + case.reach[1] - 1 if high else height
        patch_width = width + case.reach[2] - 1 if wide else width
        pitch, group_rows, pieces = width, 8, 1
        if wide and rows > 1 and width == 8:  # a strip: each row is one group of columns
            group_rows = patch_width
        elif wide and rows > 1:  # whole rows: the halo's columns are computed too, and TMA drops them
            pitch = patch_width
        elif wide and patch_height == 1 and patch_width > MAX_BOX:
            pieces = ceil_div(patch_width, MAX_BOX)
            patch_width = pieces * round_up(ceil_div(patch_width, pieces), 8)
        if (
            (high and case.stride[1] > 1)
            or (wide and case.stride[2] > 1)
            or (pitch > width and width < case.out[2])
            or max(patch_width // pieces * case.stride[2], patch_height * case.stride[1], images) > MAX_BOX
        ):
            return None
        tiling = Tiling(p.batch, case.out, width, images, height, pitch, self.groups)
        return Patch(
            fetch,
            tiling,
            tiling.columns,
            prod(tiling.counts),
            patch_width,
            patch_height,
            pieces,
            patch_width * images * patch_height,
            group_rows,
            case.taps[1] if high else 1,
            case.taps[2] if wide else 1,
        )


@lru_cache(maxsize=16)
def view_of(case: Case) -> View:
    return View(case)


@cache
def cluster_sms(sms: int, size: int) -> int:
    """The SMs that clusters of this size reach. A larger one must lie within a GPC."""
    return sms if size <= 2 else max(1, sms * sum(gpc // size * size for gpc in H100_GPC_SMS) // H100.sms)


@cache
def launch_registers(warpgroups: int, blocks: int) -> int:
    """A thread's registers where an SM holds `blocks` blocks of `warpgroups` consumers and a producer."""
    return min(248, REGISTERS_PER_QUARTER // ((warpgroups + 1) * blocks) // 8 * 8)


@cache
def consumer_registers(warpgroups: int, blocks: int) -> int:
    """A consumer's registers once the producer has handed over what it does not need."""
    total = launch_registers(warpgroups, blocks) * (warpgroups + 1)
    return min(248, (total - PRODUCER_REGISTERS) // warpgroups // 8 * 8)


def _spare_registers(view: View, c: Config, sums: int, by_tma: bool) -> int:
    """What a consumer needs beside its sums."""
    if view.split:  # a partial sum, and x in two parts
        return sums + 12 * view.k_steps + 40
    return 32 if by_tma and sums <= 64 else 40


class Shape:
    """`fits` says whether the configuration can run; if not, some attributes are missing."""

    def __init__(self, view: View, patch: Patch, c: Config) -> None:
        case, device = view.case, view.case.device
        self.view, self.patch, self.config, self.fits = view, patch, c, False
        self.m_blocks = ceil_div(patch.columns if c.pixels_on_m else c.channels, 64 * c.warpgroups)
        self.n = c.channels if c.pixels_on_m else round_up(patch.columns, 8)
        self.columns = 64 * self.m_blocks * c.warpgroups if c.pixels_on_m else self.n
        self.sums = self.m_blocks * self.n // 2
        self.consumers = c.warpgroups * c.teams
        overhangs = view.unclipped and case.problem.out_channels % c.channels > 0
        by_tma = view.tma_can_store and c.parts == 1 and not overhangs
        self.registers = self.sums + _spare_registers(view, c, self.sums, by_tma)
        # ptxas also wants one instruction's operands to fit the count that the kernel is launched with.
        crew = self.consumers, c.blocks
        if self.registers > consumer_registers(*crew) or self.n // 2 + 28 > launch_registers(*crew):
            return

        self.shifted = patch.shifted_high * patch.shifted_wide
        self.loads = view.chunks * view.taps // self.shifted
        self.block_loads = ceil_div(self.loads, c.parts)
        self.steps = self.block_loads * self.shifted
        self.channel_tiles = view.channel_tiles(c.channels)
        self.tiles = self.channel_tiles * patch.boxes
        most_blocks = max(1, cluster_sms(device.sms, c.sharers) * c.blocks // c.sharers) * c.sharers
        if c.rounds:
            most_blocks = self.channel_tiles * ceil_div(patch.boxes, c.rounds)
        self.grid = self.tiles if c.parts > 1 else min(self.tiles, most_blocks)
        self.rounds = ceil_div(self.tiles, self.grid)

        self.stage = Stage.of(case, c.channels, max(self.columns, patch.tiling.pitch * c.images * c.height), by_tma)
        self.epilogue_bytes = self.stage.bytes
        if c.parts > 1:
            self.stage = self.stage._replace(blocks=0)
            self.epilogue_bytes = round_up(self.sums // 4, c.parts) * 16 * 128 * c.warpgroups

        # Columns that only fill up the instruction read past the patch, and must stay inside the slot.
        surplus_rows = ceil_div(self.columns - patch.columns, 8) * patch.group_rows
        self.x_bytes = patch.rows * view.row_bytes
        self.w_bytes = c.channels * view.row_bytes * (1 + view.split)
        self.x_slot_bytes = round_up((patch.rows + surplus_rows) * view.row_bytes, SWIZZLE_REPEAT_BYTES)
        self.w_slot_bytes = round_up(self.w_bytes, SWIZZLE_REPEAT_BYTES)
        budget_bytes = shared_budget_bytes(device, c.blocks) - BARRIER_BYTES
        all_bytes = self.block_loads * self.x_slot_bytes + self.steps * self.w_slot_bytes + self.epilogue_bytes
        self.overlaid = self.rounds == 1 and 0 < self.epilogue_bytes <= budget_bytes < all_bytes
        self._share_out(budget_bytes - (0 if self.overlaid else self.epilogue_bytes))

    def _share_out(self, budget_bytes: int) -> None:
        """Divide shared memory between the two rings, so that both reach about as far ahead."""
        x_bytes, w_bytes = self.x_slot_bytes, self.w_slot_bytes
        all_loads, all_steps = self.block_loads * self.rounds, self.steps * self.rounds
        even_grid = self.grid - self.grid % self.channel_tiles  # on it, a block meets one tile of channels only
        self.resident = (
            self.rounds > 1
            and self.steps <= MAX_W_SLOTS
            and even_grid * self.rounds * 1.03 >= self.tiles
            and self.steps * w_bytes + (2 if self.shifted > 1 else 3) * x_bytes <= budget_bytes
        )
        if self.resident:
            self.grid, self.w_slots = even_grid, self.steps
            self.rounds = ceil_div(self.tiles, self.grid)
        else:
            x_slots = min(all_loads, max(2, budget_bytes // (x_bytes + self.shifted * w_bytes)))
            self.w_slots = min(MAX_W_SLOTS, all_steps, (budget_bytes - x_slots * x_bytes) // w_bytes)
        self.x_slots = min(MAX_X_SLOTS, all_loads, (budget_bytes - self.w_slots * w_bytes) // x_bytes)
        self.fits = self.x_slots >= min(2, all_loads) and (self.resident or self.w_slots >= min(3, all_steps))

    @property
    def shared_bytes(self) -> int:
        rings = self.x_slots * self.x_slot_bytes + self.w_slots * self.w_slot_bytes
        return BARRIER_BYTES + (max(rings, self.epilogue_bytes) if self.overlaid else rings + self.epilogue_bytes)
