"""The host's side of patches.cuh: the grid and shared memory of a kernel that loads one patch a tile."""

from math import prod

from convbench.algorithms.common.epilogue import epilogue_argument
from convbench.algorithms.common.occupancy import shared_budget_bytes
from convbench.algorithms.hopper.output import StagingBuffer, tma_can_store
from convbench.algorithms.hopper.pipeline import BARRIER_BYTES, MAP_ELEMENTS, hopper_binary, slots_argument
from convbench.algorithms.hopper.recompute import originals
from convbench.algorithms.hopper.tiles import Tiling
from convbench.plan.case import Case
from convbench.plan.launch import SWIZZLE_REPEAT_BYTES, Binary, TensorMap, TensorMaps, swizzle_of
from convbench.plan.sizes import ceil_div, round_up
from convbench.plan.structs import Struct, StructType
from convbench.problem import Axes

MAX_SLOTS = 6

Patches = StructType("hopper/patches.cuh", "Patches")


def patch_map(case: Case, pixel_bytes: int, patch: Axes) -> TensorMap:
    """For boxes of `patch` = (width, images, height, depth) pixels."""
    p = case.problem
    strides = case.x_strides[2], case.x_batch_stride, case.x_strides[1], case.x_strides[0]
    return TensorMap(
        case.x,
        MAP_ELEMENTS[p.dtype],
        (p.in_channels, case.size[2], p.batch, case.size[1], case.size[0]),
        tuple(stride * case.element_bytes for stride in strides),
        (pixel_bytes // case.element_bytes, *patch),
        swizzle_of(pixel_bytes),
    )


class PatchStream:
    """Shared memory holds the barriers, `weight_bytes`, the staging buffer, and slots for patches in what is left."""

    def __init__(
        self,
        case: Case,
        tiling: Tiling,
        channels: int,
        positions: int,
        patch_bytes: int,
        weight_bytes: int,
        blocks: int,
    ) -> None:
        self.case, self.tiling, self.channels, self.patch_bytes = case, tiling, channels, patch_bytes
        self.staging = StagingBuffer.of(case, tiling, channels, positions, tma_can_store(case, tiling))
        self.staging_offset = round_up(BARRIER_BYTES + weight_bytes, SWIZZLE_REPEAT_BYTES)
        self.slots_offset = self.staging_offset + self.staging.bytes
        self.slot_bytes = round_up(patch_bytes, SWIZZLE_REPEAT_BYTES)

        # A block keeps to one tile of channels, in one phase.
        channel_tiles, boxes = ceil_div(case.problem.out_channels, channels) * case.phases, prod(tiling.counts)
        blocks_a_channel_tile = min(boxes, max(1, case.device.sms * blocks // channel_tiles))
        self.grid, self.rounds = blocks_a_channel_tile * channel_tiles, ceil_div(boxes, blocks_a_channel_tile)
        room = (shared_budget_bytes(case.device, blocks) - self.slots_offset) // self.slot_bytes
        self.slots = min(MAX_SLOTS, self.rounds, room)
        self.shared_bytes = self.slots_offset + self.slots * self.slot_bytes
        self.fits = self.slots >= min(2, self.rounds)

    def output_maps(self) -> TensorMaps:
        return self.staging.maps(self.case, self.tiling)

    def structs(self) -> tuple[Struct, ...]:
        """The kernel's Epilogue, Tiles, Patches and Originals."""
        case = self.case
        patches = Patches(
            slots=slots_argument(self.slots, self.slots_offset, self.slot_bytes),
            staging=self.staging.argument(case, self.staging_offset, self.tiling),
            bytes=self.patch_bytes,
            stride=case.stride,
            padding=case.padding,
        )
        tiles = self.tiling.argument(case, self.channels, self.staging.by_tma)
        return epilogue_argument(case), tiles, patches, originals(case)

    def binary(self, source: str, instruction_n: int, **parameters: int) -> Binary:
        return hopper_binary(
            source,
            self.case,
            self.channels,
            instruction_n,
            self.staging,
            **dict.fromkeys(("PIXELS_ON_M", "CONSUMERS", "MULTICAST", "SPLIT_K"), 1),
            **dict.fromkeys(("TILES_BY_GROUP", "GROUP_AXIS", "OVERLAID"), False),
            TAPS_DEEP=self.case.taps[0],
            TAPS_HIGH=self.case.taps[1],
            TAPS_WIDE=self.case.taps[2],
            **parameters,
        )
