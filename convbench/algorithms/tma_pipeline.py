"""The host's side of what the `tma` kernels share: tma_pipeline.cuh, tma_epilogue.cuh and hopper.cuh."""

from ctypes import Structure, c_int, c_longlong, sizeof
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

from convbench.algorithms.case import Case, ceil_div, require, round_up
from convbench.algorithms.geometry import Divisor, divisors
from convbench.algorithms.launch import Binary, TensorMap, Y
from convbench.problem import Axes

MAX_X_SLOTS, MAX_W_SLOTS = 16, 44
MAX_PARTS = 8  # the largest cluster that every Hopper GPU runs
BARRIER_BYTES = 1024
SWIZZLE_REPEAT_BYTES = 1024  # slots start on this boundary, where every swizzle pattern starts afresh
MIN_SPLIT_DEPTH = 64
MAP_ELEMENTS = {"f16": "u16", "bf16": "u16", "f32": "f32", "tf32": "tf32"}


class Slots(Structure):
    _fields_ = (("count", Divisor), ("offset", c_int), ("bytes", c_int), ("opening", c_int))

    def __init__(self, count: int, offset: int, slot_bytes: int, opening: int = -1) -> None:
        super().__init__(Divisor(count), offset, slot_bytes, opening if opening < count else -1)


class Staging(Structure):
    _fields_ = (("offset", c_int), ("block_bytes", c_int))


class Tiles(Structure):
    _fields_ = (
        ("y_pitch", c_longlong),
        *((name, Divisor) for name in ("channel_tiles", "across", "down", "planes", "pitch", "images")),
        *((name, c_int) for name in ("count", "width", "height", "out_width", "out_height", "batch", "out_channels")),
    )


def swizzle_of(row_bytes: int) -> int:
    """The span that rows of this length are swizzled by, as hopper.cuh has it; 0 for none."""
    return row_bytes if row_bytes in (32, 64, 128) else 0


class Tiling(NamedTuple):
    """Boxes that cover an output of `batch` x `out` pixels. A row of a box takes `pitch` columns."""

    batch: int
    out: Axes
    width: int
    images: int
    height: int
    pitch: int

    @property
    def counts(self) -> Axes:
        """Boxes across, down, in depth and through the batch."""
        deep, high, wide = self.out
        return ceil_div(wide, self.width), ceil_div(high, self.height), deep, ceil_div(self.batch, self.images)

    @property
    def columns(self) -> int:
        return (self.images * self.height - 1) * self.pitch + self.width

    def tiles(self, case: Case, tile_channels: int) -> Tiles:
        channels, boxes = case.problem.out_channels, self.counts
        channel_tiles = ceil_div(channels, tile_channels)
        count = channel_tiles * prod(boxes)
        require(count < 2**30, "it counts tiles in 30 bits")
        return Tiles(
            case.layout.y_pitch,
            *divisors(channel_tiles, *boxes[:3], self.pitch, self.images),
            count,
            self.width,
            self.height,
            self.out[2],
            self.out[1],
            self.batch,
            channels,
        )

    def y_map(self, case: Case, row_bytes: int) -> TensorMap:
        deep, high, wide = self.out
        pixel_bytes = case.layout.y_pitch * case.element_bytes
        return TensorMap(
            Y,
            "u16" if case.element_bytes == 2 else "f32",
            (case.problem.out_channels, wide, self.batch, high, deep),
            tuple(pixel_bytes * pixels for pixels in (1, deep * high * wide, wide, high * wide)),
            (row_bytes // case.element_bytes, self.pitch, self.images, self.height, 1),
            swizzle_of(row_bytes),
        )


def require_hopper(case: Case) -> None:
    require(case.device.arch == 90, "wgmma needs a Hopper GPU")
    require(case.problem.pixels < 2**31 - 1024, "TMA's coordinates have 31 bits")


def require_dense_on_hopper(case: Case) -> None:
    p = case.problem
    require_hopper(case)
    require(p.groups == 1, "it takes one group")
    require(
        p.dtype != "f32" or p.depth >= MIN_SPLIT_DEPTH,
        f"under {MIN_SPLIT_DEPTH} terms, split tf32 products are less accurate than a plain fp32 sum",
    )


def can_stage(case: Case) -> bool:
    """Whether TMA can store the output."""
    return case.y_vector(case.problem.out_channels) == case.per_chunk


@lru_cache(maxsize=4096)
def even_extents(length: int, most: int) -> list[int]:
    """The tile extents up to `most` that are the smallest for their number of tiles."""
    return sorted({ceil_div(length, ceil_div(length, extent)) for extent in range(1, min(length, most) + 1)})


def stage_row_bytes(case: Case, tile_channels: int) -> int:
    """Swizzled rows of 128 bytes where they divide the tile's channels; else one row holds them all."""
    tile_bytes = tile_channels * case.element_bytes
    return 128 if tile_bytes % 128 == 0 else tile_bytes


def stage_block_bytes(row_bytes: int, columns: int) -> int:
    return round_up(row_bytes * columns, SWIZZLE_REPEAT_BYTES)


def even_channel_tile(channels: int, most: int) -> int:
    """The smallest multiple of 8 that covers the channels in as few tiles as `most` does."""
    return round_up(ceil_div(channels, ceil_div(channels, most)), 8)


@cache
def _wgmma_operands(n: int) -> dict[str, str]:
    count = n // 2
    return {
        "WGMMA_SHAPE": f'"m64n{n}"',
        "WGMMA_SUMS": '"{' + ", ".join(f"%{i}" for i in range(count)) + '}"',
        "WGMMA_OUTPUTS": ", ".join(f'"+f"(sums[{i}])' for i in range(count)),
        **{f"WGMMA_INPUT_{i}": f'"%{count + i}"' for i in range(6)},
    }


def hopper_binary(kernel: str, case: Case, n: int, instruction_n: int, **constants: int) -> Binary:
    return Binary.of(
        kernel,
        "90a",
        case.problem.dtype,
        WGMMA_N=n,
        MAX_X_SLOTS=MAX_X_SLOTS,
        MAX_W_SLOTS=MAX_W_SLOTS,
        BARRIER_BYTES=BARRIER_BYTES,
        TILES_BYTES=sizeof(Tiles),
        Y_VECTOR=min(2, case.y_vector(case.problem.out_channels)),
        **constants,
        **_wgmma_operands(instruction_n),
    )
