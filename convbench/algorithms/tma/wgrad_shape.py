"""A case as the product that kernels/tma/tma_wgrad.cu computes, and all that follows from a configuration of it."""

from dataclasses import replace
from functools import lru_cache
from math import gcd, lcm, prod
from typing import NamedTuple

from convbench.algorithms.common.folding import folded
from convbench.algorithms.common.long_sum import MAX_TERMS
from convbench.algorithms.common.occupancy import resident_blocks
from convbench.algorithms.common.repack import AlignedInputs, Rows
from convbench.algorithms.hopper.pipeline import BARRIER_BYTES, LEAST_SPARE_REGISTERS, require_hopper_limits, threads_of
from convbench.algorithms.hopper.pixel_steps import Box, StepRing, box_counts, dy_rows, x_rows
from convbench.plan.case import Case, require
from convbench.plan.launch import MAX_BOX, MAX_TRAVERSAL_STRIDE, SWIZZLE_REPEAT_BYTES
from convbench.plan.sizes import ceil_div, dense_strides, evened, round_up
from convbench.problem import Axes

PRODUCT_ROWS = 64  # the output channels of one product, and of one box of dy


class Config(NamedTuple):
    width: int  # of a step's box, as are the next two
    images: int
    height: int
    panel: int  # its input channels
    panels: int  # of a product
    shifts: int  # whether those are taps in one box of x, or boxes of their own
    down: int  # warpgroups
    across: int
    split_k: int = 1  # blocks of a cluster that share a tile's pixels
    splits: int = 1  # clusters that do
    blocks: int = 1  # that an SM has room for
    shares_x: int = 0  # whether neighbouring blocks read the same x, or else the same dy
    multicast: int = 1  # blocks of a cluster that load that once for all

    @property
    def box(self) -> Box:
        return Box(self.width, self.images, self.height)


def _bundle_groups(groups: int, group_in: int, group_out: int) -> int:
    """As many as fill one product's rows, and no fewer than start on TMA's 16 bytes."""
    aligned = lcm(8 // gcd(8, group_in), 8 // gcd(8, group_out))
    filling = max(1, PRODUCT_ROWS // (aligned * max(group_in, group_out)))
    return min(groups, aligned * evened(ceil_div(groups, aligned), filling))


def _turned(axes: Axes) -> Axes:
    deep, high, wide = axes
    return deep, wide, high


def _turned_rows(rows: Rows) -> Rows:
    (wide, high, *extents), (across, down, *strides) = rows.extents, rows.strides
    return rows._replace(extents=(high, wide, *extents), strides=(down, across, *strides))


def _shiftable_taps(case: Case, axis: int) -> int:
    return case.taps[axis] if case.stride[axis] == 1 else 1


class Product:
    """A case's first group, folded. The kernel shifts along the height, so that may change places with the width."""

    def __init__(self, plain: Case) -> None:
        require_hopper_limits(plain)
        case, groups = folded(plain), plain.problem.groups
        require(max(case.stride) <= MAX_TRAVERSAL_STRIDE, f"TMA takes strides up to {MAX_TRAVERSAL_STRIDE}")
        require(plain.problem.in_channels < 2**29, "it counts channels in 30 bits")
        self.bundle_groups = _bundle_groups(groups, case.group_in, case.group_out)
        self.bundles = ceil_div(groups, self.bundle_groups)
        self.bundle_in, self.bundle_out = self.bundle_groups * case.group_in, self.bundle_groups * case.group_out
        self.out_channels = plain.problem.out_channels

        self.inputs = AlignedInputs(case, *x_rows(case, groups), *dy_rows(case, groups))
        self.x, self.dy = self.inputs.x, self.inputs.other
        self.tap_pitch = dense_strides((*case.taps, case.group_in))[:3]
        if _shiftable_taps(case, 2) > _shiftable_taps(case, 1):
            self.x, self.dy, self.tap_pitch = _turned_rows(self.x), _turned_rows(self.dy), _turned(self.tap_pitch)
            case = self._turned_case(case)
        self.case, self.shiftable_taps = case, _shiftable_taps(case, 1)

    @staticmethod
    def _turned_case(case: Case) -> Case:
        """Only its extents hold, and not its layout."""
        ends = (0,) * (3 - case.problem.rank) + case.problem.padding_end
        axes = {"size": case.size, "kernel": case.taps, "stride": case.stride, "dilation": case.dilation}
        axes |= {"padding": case.padding, "padding_end": ends}
        problem = replace(case.problem, **{name: _turned(values) for name, values in axes.items()})  # type: ignore[arg-type]
        dw = case.layout["dw"]._replace(strides=dense_strides(problem.w_shape))
        return case.derived(problem, {"dw": dw})


product_of = lru_cache(maxsize=16)(Product)


class Shape:
    def __init__(self, product: Product, c: Config) -> None:
        case = product.case
        self.product, self.config, self.n = product, c, c.panel * c.panels
        self.warpgroups = c.down * c.across
        self.threads = threads_of(self.warpgroups)

        shifted, self.tile_boxes = (c.panels, c.across) if c.shifts else (1, c.across * c.panels)
        self.slices = ceil_div(product.bundle_in, c.panel)
        self.box_taps = case.taps[0], ceil_div(case.taps[1], shifted), case.taps[2]
        self.boxes = self.slices * prod(self.box_taps)
        self.box_tiles = ceil_div(self.boxes, self.tile_boxes)
        self.channel_tiles = ceil_div(product.bundle_out, PRODUCT_ROWS * c.down)
        self.tiles = self.box_tiles * self.channel_tiles * product.bundles

        self.sharers = self.channel_tiles if c.shares_x else self.box_tiles  # tiles that read the same x, or dy

        self.x_box = c.box._replace(height=c.height + (shifted - 1) * case.dilation[1])
        self.box_bytes = 2 * c.panel * self.x_box.pixels
        self.box_pitch = round_up(self.box_bytes, SWIZZLE_REPEAT_BYTES)
        self.dy_bytes = 2 * PRODUCT_ROWS * c.down * c.box.pixels
        self.count = prod(box_counts(case.problem.batch, case.out, c.box))
        step_bytes = self.dy_bytes + self.tile_boxes * self.box_pitch
        self.ring = StepRing(case, c.box, self.count, c.splits * c.split_k, step_bytes, c.blocks)
        inbox_bytes = round_up(self.n // 8, 2 * c.split_k) * 16 * 128 * self.warpgroups if c.split_k > 1 else 0
        self.shared_bytes = max(self.ring.shared_bytes, BARRIER_BYTES + inbox_bytes)
        self.fits = (
            self.ring.fits
            and self.ring.steps * c.box.pixels <= MAX_TERMS
            and self.sharers % c.multicast == 0
            and inbox_bytes <= self.ring.budget_bytes
            and max(c.width * case.stride[2], self.x_box.height * case.stride[1]) <= MAX_BOX
            and resident_blocks(case.device, self.threads, self.n // 2 + LEAST_SPARE_REGISTERS) >= c.blocks
        )
