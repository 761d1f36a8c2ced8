"""The host's side of thin_rows.cuh: a patch as raw rows."""

from convbench.algorithms.common.repack import Rows
from convbench.plan.case import Case, require
from convbench.plan.launch import MAP_ELEMENT_BYTES, MAX_BOX, TensorMap
from convbench.plan.sizes import CHUNK_BYTES, ceil_div, round_up

FEW_CHANNELS = 16
MAP_ELEMENT = "u64"  # whatever the dtype, which lets a box row reach 2 KiB
MAX_PIECES, PIECE_MULTIPLE_BYTES = 32, 128  # of a row. TMA starts a box on 128 bytes of shared memory


def require_thin_rows(case: Case) -> None:
    require(case.problem.groups == 1, "it takes one group")
    require(case.dilation[2] == 1 or case.taps[2] == 1, "it takes no dilation along the width")
    require(case.x_strides[2] in (0, case.group_in), "it needs the pixels of a row to be contiguous")
    row_reach = case.size[2] + abs(case.padding[2]) + abs(case.problem.padding_end[-1]) + MAX_BOX * case.stride[2]
    require(row_reach * case.group_in < 2**31, "it counts a row's elements in 31 bits")


def raw_rows(case: Case) -> tuple[Rows, bool]:
    """Those of x, and whether TMA needs a copy of them."""
    strides = case.x_strides[1], case.x_strides[0], case.x_batch_stride, 0
    rows = Rows(case.x, case.size[2] * case.group_in, (case.size[1], case.size[0], case.problem.batch, 1), strides)
    whole_chunks = all(count % case.per_chunk == 0 for count in (rows.length, *strides))
    return rows, not whole_chunks or case.layout["x"].alignment_bytes < CHUNK_BYTES


def lead(case: Case) -> int:
    """Elements from the start of a patch to its first tap."""
    return -case.padding[2] * case.group_in % case.per_chunk


def reads_words(case: Case) -> bool:
    """Whether the runs of neighbouring outputs lie whole words apart."""
    return case.stride[2] * case.group_in * case.element_bytes % 4 == 0


def tile_widths(case: Case, pixels: int, narrowest: int) -> list[int]:
    """For tiles of so many pixels. Those that reach least past the output come first, and of them the nearest to 32."""
    _, high, wide = case.out
    widths = [width for width in (256, 128, 64, 32, 16, 8) if narrowest <= width <= pixels]
    return sorted(widths, key=lambda width: (round_up(wide, width) * round_up(high, pixels // width), abs(width - 32)))


class RawPatch:
    """Of a tile of `width` x `height` pixels. `reach` elements are read from where its last pixel's run starts."""

    def __init__(self, case: Case, width: int, height: int, reach: int) -> None:
        self._case, self._width = case, width
        self._row = round_up(lead(case) + (width - 1) * case.stride[2] * case.group_in + reach, case.per_chunk)
        self._height = (height - 1) * case.stride[1] + case.reach[1]
        self._pieces = ceil_div(self._in_map_elements(self._row), MAX_BOX) if case.group_in > FEW_CHANNELS else 1
        self._box = self._in_map_elements(self._row), self._height, case.reach[0], 1
        if self._pieces > 1:
            self._row = round_up(self._row, self._pieces * PIECE_MULTIPLE_BYTES // case.element_bytes)
            self._box = self._in_map_elements(self._row // self._pieces), 1, 1, 1
        self.bytes = self._row * self._height * case.reach[0] * case.element_bytes
        self.fits = max(self._box) <= MAX_BOX and self._pieces <= MAX_PIECES

    def _in_map_elements(self, count: int) -> int:
        return round_up(count, self._case.per_chunk) * self._case.element_bytes // MAP_ELEMENT_BYTES[MAP_ELEMENT]

    def map(self, x: Rows) -> TensorMap:
        strides = tuple(stride * self._case.element_bytes for stride in x.strides[:3])
        return TensorMap(x.pointer, MAP_ELEMENT, (self._in_map_elements(x.length), *x.extents[:3]), strides, self._box)

    @property
    def parameters(self) -> dict[str, int]:
        case = self._case
        return {
            "IN_CHANNELS": case.group_in,
            "STRIDE_HIGH": case.stride[1],
            "STRIDE_WIDE": case.stride[2],
            "DILATION_DEEP": case.dilation[0],
            "DILATION_HIGH": case.dilation[1],
            "TILE_WIDTH": self._width,
            "PATCH_ROW": self._row,
            "PATCH_HEIGHT": self._height,
            "PATCH_DEPTH": case.reach[0],
            "PIECES": self._pieces,
            "LEAD": lead(case),
        }
