"""The host's side of staging.cuh: the staging buffer, and the tensor maps that fill and empty it."""

from typing import NamedTuple

from convbench.algorithms.common.planes import output_vector
from convbench.algorithms.hopper.tiles import Tiling
from convbench.plan.case import Case
from convbench.plan.channels_first import output_planes
from convbench.plan.launch import MAX_BOX, MAX_TRAVERSAL_STRIDE, SWIZZLE_REPEAT_BYTES, TensorMap, TensorMaps, swizzle_of
from convbench.plan.sizes import CHUNK_BYTES, round_up
from convbench.plan.structs import Pointer, Struct, StructType

MAX_UNSTAGED_CHANNELS = 8  # so few leave the registers in whole pixels, which a copy by threads cannot better

Staging = StructType("hopper/staging.cuh", "Staging")


def with_output_planes(form: Case) -> Case:
    """The `on_planes` of a kernel whose tiles leave through output.cuh."""
    return form.keeping_planes(*output_planes(form))


def residual_registers(case: Case) -> int:
    """A guess at what a thread needs beside its sums to fetch a residual that lies as planes."""
    return 24 if "residual" in case.planes else 0


def output_steps(case: Case) -> tuple[int, int]:
    """From one pixel of a tile to the next in the output, down and across."""
    return (case.scatter.high.stride, case.scatter.wide.stride) if case.scatter else (1, 1)


def _pieces(case: Case, tiling: Tiling) -> int:
    """The TMA instructions that move one box of a tile; 0 if none can."""
    down, across = output_steps(case)
    if tiling.pitch * across <= MAX_BOX:
        return int(tiling.height * down <= MAX_BOX)
    if tiling.images * tiling.height > 1 or tiling.pitch % 8:
        return 0
    octets = tiling.pitch // 8
    return next(
        count for count in range(2, octets + 1) if octets % count == 0 and tiling.pitch // count * across <= MAX_BOX
    )


def tma_can_store(case: Case, tiling: Tiling | None = None) -> bool:
    """With no tiling: whether it can store any."""
    if "y" in case.planes or case.y_vector(case.problem.out_channels) < case.per_chunk:
        return False
    if max(output_steps(case)) > MAX_TRAVERSAL_STRIDE:
        return False
    return tiling is None or _pieces(case, tiling) > 0


class StagingBuffer(NamedTuple):
    """Of a tile: boxes of rows. With none, the sums are stored from the registers."""

    row_bytes: int
    box_bytes: int
    boxes: int
    by_tma: bool  # or else the threads store
    vector: int  # the most elements in one of their stores

    @classmethod
    def of(cls, case: Case, tiling: Tiling, tile_channels: int, positions: int, by_tma: bool) -> "StagingBuffer":
        """Where the threads store, a row is an odd number of chunks, so that stmatrix meets no bank conflict."""
        rows, tile_bytes = positions, tile_channels * case.element_bytes
        vector = case.y_vector(case.problem.out_channels)
        if "y" in case.planes:
            rows, row_bytes, boxes = tile_channels, round_up(positions, 8) * case.element_bytes | CHUNK_BYTES, 1
            vector = output_vector(case, tiling.width, tiling.pitch, tiling.out[2])
        elif not by_tma:
            row_bytes, boxes = tile_bytes | CHUNK_BYTES, int(tile_channels > MAX_UNSTAGED_CHANNELS)
        elif tile_bytes % 128 == 0:
            row_bytes, boxes = 128, tile_bytes // 128
        else:
            row_bytes, boxes = tile_bytes, 1
        return cls(row_bytes, round_up(row_bytes * rows, SWIZZLE_REPEAT_BYTES), boxes, by_tma, vector)

    @property
    def bytes(self) -> int:
        return self.boxes * self.box_bytes

    def argument(self, case: Case, offset: int, tiling: Tiling) -> Struct:
        moved_bytes = self.row_bytes * tiling.pitch * tiling.images * tiling.height
        pieces = _pieces(case, tiling) if self.by_tma else 1
        return Staging(
            offset=offset,
            box_bytes=self.box_bytes,
            moved_bytes=moved_bytes,
            pieces=pieces,
            piece_width=tiling.pitch // pieces,
        )

    def maps(self, case: Case, tiling: Tiling, group_axis: bool = False) -> TensorMaps:
        """The kernel's OutputMaps."""
        if not self.by_tma:
            return (None,)
        pitches = {case.y: case.y_pitch, Pointer("residual"): case.residual_pitch}
        return tuple(self._map(case, tiling, group_axis, pointer, pitch) for pointer, pitch in pitches.items() if pitch)

    def _map(self, case: Case, tiling: Tiling, group_axis: bool, pointer: Pointer, pitch: int) -> TensorMap:
        (deep, high, wide), (down, across) = tiling.extents(case), output_steps(case)
        box_width = tiling.pitch // _pieces(case, tiling) * across
        channels = case.problem.out_channels
        planes, plane_pitch = (tiling.groups, channels) if group_axis else (deep, pitch * high * wide)
        strides = pitch, pitch * deep * high * wide, pitch * wide, plane_pitch
        return TensorMap(
            pointer,
            "u16" if case.element_bytes == 2 else "f32",
            (channels if group_axis else channels * tiling.groups, wide, tiling.batch, high, planes),
            tuple(stride * case.element_bytes for stride in strides),
            (self.row_bytes // case.element_bytes, box_width, tiling.images, tiling.height * down, 1),
            swizzle_of(self.row_bytes),
            (1, across, 1, down, 1),
        )
