"""The ways in which TMA can fetch the input of a tile, and how each reaches the filter's taps: see tma/walk.cuh."""

from enum import IntEnum
from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

from convbench.algorithms.hopper.tiles import Tiling
from convbench.algorithms.tma.gemm import Gemm
from convbench.plan.case import Case, remembered
from convbench.plan.launch import MAX_BOX
from convbench.plan.sizes import ceil_div, round_up

PANEL_PIXELS = 64  # of an x that lies channels first
MAX_CHANNELS_FOR_TAPS_ON_N, MAX_COLUMNS = 16, 96  # with more, adding up the terms takes longer than their products
SAMPLED_TILES = 32  # of an axis, to judge how many of its taps they skip


class Fetch(IntEnum):
    """How the input reaches shared memory, as a sum of these. A box's halo serves the taps of that axis by shifts."""

    BOX = 0
    HALO_HIGH = 1
    HALO_WIDE = 2
    RUN = 4  # an im2col run of `width` pixels, for each tap
    TAPS_ON_N = 8  # the box has its halo left and right, and one product serves a row of the filter
    SKIPS = 16  # a tile leaves out the loads that would hold only padding


HALO = Fetch.HALO_HIGH | Fetch.HALO_WIDE


class AxisTaps(NamedTuple):
    """How a tile reaches the taps of one axis."""

    steps: int
    loads: int
    shifted: int = 1  # the most steps that a load serves
    shift_pixels: int = 0  # from one of those to the next
    halo: int = 0  # pixels


@lru_cache(maxsize=1024)
def _shifting(taps: int, stride: int, dilation: int) -> AxisTaps:
    """A load holds every stride-th pixel, and serves the taps that land on those."""
    loads, shift_pixels = min(taps, stride // gcd(stride, dilation)), dilation // gcd(stride, dilation)
    shifted = ceil_div(taps, loads)
    return AxisTaps(taps, loads, shifted, shift_pixels, (shifted - 1) * shift_pixels)


def axis_taps(case: Case, fetch: int) -> tuple[AxisTaps, AxisTaps]:
    """Down and across."""
    high, wide = (
        _shifting(case.taps[axis], case.stride[axis], case.dilation[axis])
        if fetch & halo
        else AxisTaps(case.taps[axis], case.taps[axis])
        for axis, halo in ((1, Fetch.HALO_HIGH), (2, Fetch.HALO_WIDE))
    )
    return high, AxisTaps(1, 1, halo=case.reach[2] - 1) if fetch & Fetch.TAPS_ON_N else wide


def columns_with_taps_on_n(gemm: Gemm) -> int:
    """wgmma's N; 0 where the taps cannot lie there."""
    case, channels = gemm.case, gemm.case.problem.out_channels
    columns = round_up(case.taps[2] * channels, 8)
    is_few = channels <= MAX_CHANNELS_FOR_TAPS_ON_N and columns <= MAX_COLUMNS
    return columns if is_few and case.taps[2] > 1 and case.stride[2] == 1 and not (case.scatter or gemm.tf32x3) else 0


@remembered
def _kept_taps(case: Case, axis: int, extent: int) -> tuple[float, float]:
    """The mean and the largest share of an axis's taps that its tiles keep: see `skip_padding` in walk.cuh."""
    out, taps, stride, dilation = case.out[axis], case.taps[axis], case.stride[axis], case.dilation[axis]
    kept = []
    for first_output in range(0, out, extent * ceil_div(out, extent * SAMPLED_TILES)):
        before_input = case.padding[axis] - (min(first_output + extent, out) - 1) * stride
        to_input_end = case.padding[axis] - first_output * stride + case.size[axis] - 1
        kept.append(max(1, min(taps - 1, to_input_end // dilation) - max(0, ceil_div(before_input, dilation)) + 1))
    return sum(kept) / len(kept) / taps, max(kept) / taps


def least_work_share(case: Case) -> float:
    """Of all taps, about what the smallest tiles keep."""
    return prod(_kept_taps(case, axis, extent)[0] for axis, extent in enumerate((1, 8, 8))) if case.padded else 1


class Patch(NamedTuple):
    """One load of x for one tile."""

    fetch: int
    tiling: Tiling
    positions: int
    boxes: int  # that cover the output
    width: int
    height: int
    pieces: int
    rows: int  # of shared memory, a pixel each
    octet_rows: int  # from one octet of positions to the next
    high: AxisTaps = AxisTaps(1, 1)
    wide: AxisTaps = AxisTaps(1, 1)

    @property
    def shifted(self) -> int:
        """The most steps that a load serves."""
        return self.high.shifted * self.wide.shifted

    @property
    def reuse(self) -> float:
        """And the mean."""
        return self.high.steps * self.wide.steps / (self.high.loads * self.wide.loads)

    @property
    def ragged(self) -> bool:
        return self.reuse < self.shifted

    def loads(self, gemm: Gemm) -> int:
        """For a tile that has all its taps."""
        return gemm.slices * gemm.case.taps[0] * self.high.loads * self.wide.loads

    def steps(self, gemm: Gemm, split_k: int = 1) -> int:
        """Of a block, for such a tile. Ragged loads under split-K give some blocks more than this, and some fewer."""
        block_loads = ceil_div(self.loads(gemm), split_k)
        return ceil_div(block_loads * self.high.steps * self.wide.steps, self.high.loads * self.wide.loads)

    def most_splits(self, gemm: Gemm) -> int:
        """Each block of a cluster needs a load, in every tile."""
        if self.fetch & Fetch.TAPS_ON_N:
            return 1
        return gemm.slices if gemm.uneven or self.fetch & Fetch.SKIPS else self.loads(gemm)

    def can_share_weights(self, gemm: Gemm, blocks: int) -> bool:
        """The blocks of a cluster must all take the same steps."""
        return blocks == 1 or (self.boxes % blocks == 0 and gemm.phases == 1 and not self.fetch & Fetch.SKIPS)

    def work_share(self, gemm: Gemm, rounds: int) -> float:
        """The busiest block's mean steps a tile, as a share of those of a tile that has them all."""
        if not self.fetch & Fetch.SKIPS:
            return gemm.phase_share(rounds)
        case, loads = gemm.case, (gemm.case.taps[0], self.high.loads, self.wide.loads)
        extents = enumerate((1, self.tiling.height, self.tiling.width))
        kept = [_kept_taps(case, axis, extent) for axis, extent in extents if loads[axis] == case.taps[axis]]
        mean, most = prod(each[0] for each in kept), prod(each[1] for each in kept)
        return mean + (most - mean) / rounds**0.5


def _planes_patch(case: Case, fetch: int, width: int, images: int, height: int) -> Patch | None:
    if fetch != Fetch.BOX or height > 1 or width % 8 or (images > 1 and width != PANEL_PIXELS):
        return None
    tiling, panels = Tiling(case.problem.batch, case.out, width, images, 1, width), ceil_div(width, PANEL_PIXELS)
    loaded = panels * PANEL_PIXELS
    return Patch(fetch, tiling, tiling.positions, prod(tiling.counts), loaded, 1, panels, loaded * images, 8)


def _box_patch(gemm: Gemm, fetch: int, width: int, images: int, height: int) -> Patch | None:
    case, rows = gemm.case, images * height
    high, wide = axis_taps(case, fetch)
    patch_height, patch_width = height + high.halo, width + wide.halo
    pitch, octet_rows, pieces = width, 8, 1
    if fetch & Fetch.TAPS_ON_N:
        pitch = patch_width
    elif wide.halo and rows > 1 and width == 8:  # a strip: each row is one octet
        octet_rows = patch_width
    elif wide.halo and rows > 1:  # whole rows: the halo's positions are computed too, and TMA drops them
        pitch = patch_width
        if width < case.out[2]:
            return None
    elif wide.halo and patch_height == 1 and patch_width * case.stride[2] > MAX_BOX:
        pieces = ceil_div(patch_width, MAX_BOX // case.stride[2] // 8 * 8)
        patch_width = pieces * round_up(ceil_div(patch_width, pieces), 8)
    if max(patch_width // pieces * case.stride[2], patch_height * case.stride[1], images) > MAX_BOX:
        return None
    tiling = Tiling(case.problem.batch, case.out, width, images, height, pitch, gemm.groups)
    positions = pitch * rows if fetch & Fetch.TAPS_ON_N else tiling.positions
    loaded = patch_width, patch_height, pieces, patch_width * images * patch_height
    patch = Patch(fetch, tiling, positions, prod(tiling.counts), *loaded, octet_rows, high, wide)
    return None if fetch & Fetch.SKIPS and (patch.ragged or gemm.phases > 1) else patch


def patch_of(gemm: Gemm, fetch: int, width: int, images: int, height: int) -> Patch | None:
    """None where the hardware or the kernel cannot load such a box."""
    if gemm.x_planes:
        return _planes_patch(gemm.case, fetch, width, images, height)
    if fetch != Fetch.RUN:
        return _box_patch(gemm, fetch, width, images, height)
    if not gemm.runs_fit or images * height > 1:
        return None
    pixels = gemm.case.problem.pixels
    tiling = Tiling(1, (1, 1, pixels), width, 1, 1, width, gemm.groups)
    return Patch(fetch, tiling, width, ceil_div(pixels, width), width, 1, 1, width, 8, *axis_taps(gemm.case, fetch))
