"""The host's side of what the `tma` kernels share: tma_pipeline.cuh, tma_epilogue.cuh and hopper.cuh."""

from ctypes import Structure, c_int, c_longlong, sizeof
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

from convbench.algorithms.case import CHUNK_BYTES, Case, ceil_div, evened, require, round_up
from convbench.algorithms.geometry import Divisor, divisors
from convbench.algorithms.launch import Argument, Binary, TensorMap, UnusedTensorMap, Y
from convbench.problem import Axes

MAX_X_SLOTS, MAX_W_SLOTS = 16, 44
MAX_PARTS = 8  # the largest cluster that every Hopper GPU runs
BARRIER_BYTES = 1024
SWIZZLE_REPEAT_BYTES = 1024  # slots start on this boundary, where every swizzle pattern starts afresh
MIN_SPLIT_DEPTH = 64
MAX_UNSTAGED_CHANNELS = 8  # so few leave the registers in whole pixels, which a copy by threads cannot better
MAP_ELEMENTS = {"f16": "u16", "bf16": "u16", "f32": "f32", "tf32": "tf32"}

# Fitted to timings on an H100
COPY_CYCLES_PER_SUM = 40.0  # one element at a time
STORE_CYCLES_PER_SUM = 45.0


class Slots(Structure):
    _fields_ = (("count", Divisor), ("offset", c_int), ("bytes", c_int), ("opening", c_int))

    def __init__(self, count: int, offset: int, slot_bytes: int, opening: int = -1) -> None:
        super().__init__(Divisor(count), offset, slot_bytes, opening if opening < count else -1)


class Staging(Structure):
    _fields_ = (("offset", c_int), ("block_bytes", c_int))


class Tiles(Structure):
    _fields_ = (
        ("y_pitch", c_longlong),
        *((name, Divisor) for name in ("channel_tiles", "groups", "across", "down", "planes", "pitch", "images")),
        *((name, c_int) for name in ("count", "width", "height", "out_width", "out_height", "batch", "out_channels")),
    )


def swizzle_of(row_bytes: int) -> int:
    """The span that rows of this length are swizzled by, as hopper.cuh has it; 0 for none."""
    return row_bytes if row_bytes in (32, 64, 128) else 0


class Stage(NamedTuple):
    """The staging buffer of a tile: blocks of [column][row_bytes]. With none, the sums are stored from registers."""

    row_bytes: int
    block_bytes: int
    blocks: int
    by_tma: bool  # or else the threads store

    @classmethod
    def of(cls, case: Case, tile_channels: int, columns: int, by_tma: bool) -> "Stage":
        tile_bytes = tile_channels * case.element_bytes
        if not by_tma:  # rows of an odd number of chunks, so that stmatrix meets no bank conflict
            row_bytes, blocks = tile_bytes | CHUNK_BYTES, int(tile_channels > MAX_UNSTAGED_CHANNELS)
        elif tile_bytes % 128 == 0:
            row_bytes, blocks = 128, tile_bytes // 128
        else:
            row_bytes, blocks = tile_bytes, 1
        return cls(row_bytes, round_up(row_bytes * columns, SWIZZLE_REPEAT_BYTES), blocks, by_tma)

    @property
    def bytes(self) -> int:
        return self.blocks * self.block_bytes


class Tiling(NamedTuple):
    """Boxes that cover an output of `batch` x `out` pixels. A row of a box takes `pitch` columns.

    With `groups`, a case describes the first of them, and the others' channels follow its own.
    """

    batch: int
    out: Axes
    width: int
    images: int
    height: int
    pitch: int
    groups: int = 1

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
        count = channel_tiles * self.groups * prod(boxes)
        require(count < 2**30, "it counts tiles in 30 bits")
        return Tiles(
            case.layout.y_pitch,
            *divisors(channel_tiles, self.groups, *boxes[:3], self.pitch, self.images),
            count,
            self.width,
            self.height,
            self.out[2],
            self.out[1],
            self.batch,
            channels,
        )

    def y_map(self, case: Case, stage: Stage, group_axis: bool = False) -> Argument:
        if not stage.by_tma:
            return UnusedTensorMap()
        deep, high, wide = self.out
        channels, pitch = case.problem.out_channels, case.layout.y_pitch
        planes, plane_pitch = (self.groups, channels) if group_axis else (deep, pitch * high * wide)
        strides = pitch, pitch * deep * high * wide, pitch * wide, plane_pitch
        return TensorMap(
            Y,
            "u16" if case.element_bytes == 2 else "f32",
            (channels if group_axis else channels * self.groups, wide, self.batch, high, planes),
            tuple(stride * case.element_bytes for stride in strides),
            (stage.row_bytes // case.element_bytes, self.pitch, self.images, self.height, 1),
            swizzle_of(stage.row_bytes),
        )


def require_hopper(case: Case) -> None:
    require(case.device.arch == 90, "wgmma needs a Hopper GPU")
    require(case.problem.pixels < 2**31 - 1024, "TMA's coordinates have 31 bits")


def require_product_on_hopper(case: Case) -> None:
    p = case.problem
    require_hopper(case)
    require(
        p.dtype != "f32" or p.depth >= MIN_SPLIT_DEPTH,
        f"under {MIN_SPLIT_DEPTH} terms, split tf32 products are less accurate than a plain fp32 sum",
    )


def tma_can_store(case: Case) -> bool:
    return case.y_vector(case.problem.out_channels) == case.per_chunk


@lru_cache(maxsize=4096)
def even_extents(length: int, most: int) -> list[int]:
    """The tile extents up to `most` that are the smallest for their number of tiles."""
    return sorted({evened(length, extent) for extent in range(1, min(length, most) + 1)})


def store_cycles(case: Case, stage: Stage, sums: int) -> float:
    """How long a warpgroup takes to store this many sums a thread, where TMA cannot."""
    if stage.by_tma:
        return 0
    vector = case.y_vector(case.problem.out_channels)
    return sums * (COPY_CYCLES_PER_SUM / vector**0.5 if stage.blocks else STORE_CYCLES_PER_SUM)


def even_channel_tile(channels: int, most: int) -> int:
    """The smallest multiple of 8 that covers the channels in as few tiles as `most` does."""
    return round_up(evened(channels, most), 8)


@cache
def _wgmma_operands(n: int) -> dict[str, str]:
    count = n // 2
    return {
        "WGMMA_SHAPE": f'"m64n{n}"',
        "WGMMA_SUMS": '"{' + ", ".join(f"%{i}" for i in range(count)) + '}"',
        "WGMMA_OUTPUTS": ", ".join(f'"+f"(sums[{i}])' for i in range(count)),
        **{f"WGMMA_INPUT_{i}": f'"%{count + i}"' for i in range(6)},
    }


def hopper_binary(kernel: str, case: Case, n: int, instruction_n: int, stage: Stage, **constants: int) -> Binary:
    return Binary.of(
        kernel,
        "90a",
        case.problem.dtype,
        WGMMA_N=n,
        MAX_X_SLOTS=MAX_X_SLOTS,
        MAX_W_SLOTS=MAX_W_SLOTS,
        BARRIER_BYTES=BARRIER_BYTES,
        TILES_BYTES=sizeof(Tiles),
        Y_VECTOR=case.y_vector(case.problem.out_channels),
        STAGES_OUTPUT=stage.blocks > 0,
        TMA_STORES=stage.by_tma,
        STAGE_ROW=stage.row_bytes,
        **constants,
        **_wgmma_operands(instruction_n),
    )
