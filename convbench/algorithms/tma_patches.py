"""The host's side of tma_patches.cuh: the grid and shared memory of a kernel that loads one patch a tile."""

from ctypes import Structure, c_int, sizeof
from math import prod

from convbench.algorithms.case import Case, ceil_div, round_up
from convbench.algorithms.cost import shared_budget_bytes
from convbench.algorithms.launch import Argument, Binary, TensorMap, X
from convbench.algorithms.tma_pipeline import (
    BARRIER_BYTES,
    MAP_ELEMENTS,
    SWIZZLE_REPEAT_BYTES,
    Slots,
    Stage,
    Staging,
    Tiling,
    hopper_binary,
    swizzle_of,
    tma_can_store,
)
from convbench.problem import Axes

MAX_SLOTS = 6


class _Patches(Structure):
    _fields_ = (("slots", Slots), ("staging", Staging), ("bytes", c_int), ("stride", c_int * 3), ("padding", c_int * 3))


def patch_map(case: Case, pixel_bytes: int, patch: Axes) -> TensorMap:
    """For boxes of `patch` = (width, images, height, depth) pixels."""
    p = case.problem
    strides = case.x_strides[2], case.x_batch_stride, case.x_strides[1], case.x_strides[0]
    return TensorMap(
        X,
        MAP_ELEMENTS[p.dtype],
        (p.in_channels, case.size[2], p.batch, case.size[1], case.size[0]),
        tuple(stride * case.element_bytes for stride in strides),
        (pixel_bytes // case.element_bytes, *patch),
        swizzle_of(pixel_bytes),
    )


class Stream:
    """Shared memory holds the barriers, `weight_bytes`, the staging buffer, and slots for patches in what is left."""

    def __init__(
        self, case: Case, tiling: Tiling, channels: int, columns: int, patch_bytes: int, weight_bytes: int, blocks: int
    ) -> None:
        self.case, self.tiling, self.channels, self.patch_bytes = case, tiling, channels, patch_bytes
        self.stage = Stage.of(case, channels, columns, tma_can_store(case))
        self.staging_offset = round_up(BARRIER_BYTES + weight_bytes, SWIZZLE_REPEAT_BYTES)
        self.slots_offset = self.staging_offset + self.stage.bytes
        self.slot_bytes = round_up(patch_bytes, SWIZZLE_REPEAT_BYTES)

        channel_tiles, boxes = ceil_div(case.problem.out_channels, channels), prod(tiling.counts)
        blocks_a_channel_tile = min(boxes, max(1, case.device.sms * blocks // channel_tiles))
        self.grid, self.rounds = blocks_a_channel_tile * channel_tiles, ceil_div(boxes, blocks_a_channel_tile)
        room = (shared_budget_bytes(case.device, blocks) - self.slots_offset) // self.slot_bytes
        self.slots = min(MAX_SLOTS, self.rounds, room)
        self.shared_bytes = self.slots_offset + self.slots * self.slot_bytes
        self.fits = self.slots >= min(2, self.rounds)

    def y_map(self) -> Argument:
        return self.tiling.y_map(self.case, self.stage)

    def structures(self) -> tuple[Argument, Argument]:
        """The kernel's Tiles and Patches."""
        slots = Slots(self.slots, self.slots_offset, self.slot_bytes)
        staging = Staging(self.staging_offset, self.stage.block_bytes)
        patches = _Patches(slots, staging, self.patch_bytes, self.case.stride, self.case.padding)
        return self.tiling.tiles(self.case, self.channels), patches

    def binary(self, kernel: str, instruction_n: int, **constants: int) -> Binary:
        return hopper_binary(
            kernel,
            self.case,
            self.channels,
            instruction_n,
            self.stage,
            **dict.fromkeys(("PIXELS_ON_M", "TEAMS", "SHARERS", "PARTS"), 1),
            **dict.fromkeys(("GROUPWISE", "GROUP_AXIS", "OVERLAID"), False),
            PATCHES_BYTES=sizeof(_Patches),
            TAPS_DEEP=self.case.taps[0],
            TAPS_HIGH=self.case.taps[1],
            TAPS_WIDE=self.case.taps[2],
            **constants,
        )
