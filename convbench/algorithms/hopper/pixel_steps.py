"""The host's side of pixel_steps.cuh: the boxes in which a weight gradient walks through its pixels."""

from typing import NamedTuple

from convbench.algorithms.common.occupancy import shared_budget_bytes
from convbench.algorithms.common.repack import Rows
from convbench.algorithms.hopper.pipeline import BARRIER_BYTES, MAX_X_SLOTS, pipeline_binary, slots_argument, threads_of
from convbench.plan.case import Case
from convbench.plan.launch import SWIZZLE_REPEAT_BYTES, Binary, TensorMap, swizzle_of
from convbench.plan.sizes import ceil_div, round_up
from convbench.plan.structs import Struct, StructType
from convbench.problem import Axes

K_STEP_PIXELS = 16

Steps = StructType("hopper/pixel_steps.cuh", "Steps")


class Box(NamedTuple):
    width: int
    images: int
    height: int

    @property
    def pixels(self) -> int:
        return self.width * self.images * self.height


def x_rows(case: Case, groups: int = 1) -> tuple[Rows, bool]:
    """Of a case that describes the first of these groups; and whether TMA needs a copy of them."""
    extents, strides = (*case.size[::-1], case.problem.batch), (*case.x_strides[::-1], case.x_batch_stride)
    return Rows(case.x, groups * case.problem.in_channels, extents, strides), case.x_vector() < case.per_chunk


def dy_rows(case: Case, groups: int = 1) -> tuple[Rows, bool]:
    """Likewise."""
    deep, high, wide = case.out
    strides = tuple(case.y_pitch * pixels for pixels in (1, wide, wide * high, wide * high * deep))
    rows = Rows(case.y, groups * case.problem.out_channels, (wide, high, deep, case.problem.batch), strides)
    return rows, case.y_vector() < case.per_chunk


def pixel_map(rows: Rows, channels: int, box: Box, stride: Axes = (1, 1, 1)) -> TensorMap:
    """Of 16-bit rows on the axes (width, height, depth, batch), for boxes of `channels` of each pixel."""
    axes = 0, 3, 1, 2
    _, step_high, step_wide = stride
    return TensorMap(
        rows.pointer,
        "u16",
        (rows.length, *(rows.extents[axis] for axis in axes)),
        tuple(2 * rows.strides[axis] for axis in axes),
        (channels, box.width * step_wide, box.images, box.height * step_high, 1),
        swizzle_of(2 * channels),
        (1, step_wide, 1, step_high, 1),
    )


def box_counts(batch: int, out: Axes, box: Box) -> Axes:
    """Across, down, in depth and through the batch."""
    deep, high, wide = out
    return ceil_div(wide, box.width), ceil_div(high, box.height), deep, ceil_div(batch, box.images)


class StepRing:
    """Shared memory holds the barriers, and slots for the steps of one of `shares` blocks."""

    def __init__(
        self, case: Case, box: Box, count: int, shares: int, step_bytes: int, blocks: int, least_slots: int = 3
    ) -> None:
        self._case, self._box, self._count, self._shares, self._blocks = case, box, count, shares, blocks
        self.steps = ceil_div(count, shares)  # at most
        self.slot_bytes = round_up(step_bytes, SWIZZLE_REPEAT_BYTES)
        self.budget_bytes = shared_budget_bytes(case.device, blocks) - BARRIER_BYTES
        self.slots = min(MAX_X_SLOTS, self.steps, self.budget_bytes // self.slot_bytes)
        self.shared_bytes = BARRIER_BYTES + self.slots * self.slot_bytes
        self.fits = shares <= count < 2**30 and self.slots >= min(least_slots, self.steps)

    def argument(self) -> Struct:
        case, box = self._case, self._box
        across, down, planes, _ = box_counts(case.problem.batch, case.out, box)
        return Steps(
            slots=slots_argument(self.slots, BARRIER_BYTES, self.slot_bytes),
            across=across,
            down=down,
            planes=planes,
            shares=self._shares,
            count=self._count,
            width=box.width,
            images=box.images,
            height=box.height,
            stride=case.stride,
            padding=case.padding,
        )

    def binary(self, source: str, n: int, warpgroups: int, **parameters: int) -> Binary:
        return pipeline_binary(
            source,
            self._case,
            n,
            n,
            K_STEPS=self._box.pixels // K_STEP_PIXELS,
            BLOCKS_PER_SM=self._blocks,
            WARPGROUPS=warpgroups,
            THREADS=threads_of(warpgroups),
            CONSUMERS=1,
            TMA_STORES=False,
            OVERLAID=True,
            **parameters,
        )
