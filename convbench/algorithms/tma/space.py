"""The configurations of kernels/tma/tma.cu that are worth a thought for a case.

Of the millions that are legal, these are the ones whose tiles fill whole waves of SMs.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from convbench.algorithms.common.occupancy import cluster_sms
from convbench.algorithms.hopper.tiles import even_channel_tile
from convbench.algorithms.tma.boxes import SKIPPING_SHARE, ways
from convbench.algorithms.tma.estimates import rough_cycles
from convbench.algorithms.tma.gemm import Gemm, gemm_of
from convbench.algorithms.tma.patch import (
    HALO,
    Fetch,
    Patch,
    columns_with_taps_on_n,
    patch_of,
)
from convbench.algorithms.tma.shape import Config, Shape, listed_shapes, shape_of
from convbench.plan.case import Case
from convbench.plan.launch import MAX_CLUSTER
from convbench.plan.sizes import ceil_div, round_up

MAX_TILE_SUMS = 64 * 3 * 224  # what three warpgroups hold in registers
TILES_KEPT = 16
THIN_CHANNELS, THIN_TILES_KEPT = 4, 4  # `tma_thin` mostly wins there, and listing tiles delays a first call


class Tile(NamedTuple):
    rough_cycles: float
    patch: Patch
    channels: int
    pixels_on_m: int
    split_k: int


def _channel_tiles(gemm: Gemm) -> Iterator[tuple[int, int]]:
    """(channels in a tile, pixels_on_m)"""
    channels = gemm.case.problem.out_channels
    if not gemm.tf32x3:
        yield from (
            (tile, 0) for tile in (64, 128, 192, 256) if tile == 64 or round_up(channels, tile) < 1.2 * channels
        )
    limits = (32, 64, 128) if gemm.tf32x3 else (16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 256)
    # Narrow tiles load the same pixels again and again, which only pays to fill the SMs.
    crowded = gemm.case.problem.pixels * gemm.phases * gemm.groups * channels > 128 * 128 * gemm.case.device.sms
    tiles = {even_channel_tile(channels, most) for most in limits if most >= 64 or not crowded}
    yield from ((tile, 1) for tile in sorted(tiles))


@cache
def _most_splits(sms: int, tiles: int) -> int:
    """Into which the depth can be split, with all clusters in one wave."""
    return max(split_k for split_k in range(1, MAX_CLUSTER + 1) if split_k * tiles <= cluster_sms(sms, split_k))


def _tiles(gemm: Gemm) -> Iterator[Tile]:
    sms = gemm.case.device.sms
    channel_tiles = list(_channel_tiles(gemm))
    # Uneven phases come out even where each block takes them all.
    grid = max(1, sms // gemm.phases) * gemm.phases
    waves = (grid, grid * gemm.phases) if gemm.uneven else (sms,)
    for fetch, (boxes, positions, minus_counts), planes in ways(gemm):
        patches: dict[int, Patch | None] = {}
        for channels, pixels_on_m in [(columns_with_taps_on_n(gemm), 1)] if fetch & Fetch.TAPS_ON_N else channel_tiles:
            repeats = planes * gemm.channel_tiles(channels)
            picks = set()
            for most in (64, 128, 192, 256):
                top = bisect_right(positions, most) - 1
                if top < 0 or channels * positions[top] > MAX_TILE_SUMS:
                    continue
                tiles = -minus_counts[top] * repeats
                if pixels_on_m:  # its positions come in 64s, so a smaller box saves no work
                    picks.add((top, 1))
                else:  # the smallest box that needs no more waves
                    for wave in waves:
                        picks.add((bisect_left(minus_counts, -(round_up(tiles, wave) // repeats)), 1))
                    if tiles <= (clustered := cluster_sms(sms, 4)) < 2 * tiles:  # or leaves room for large clusters
                        picks.add((bisect_left(minus_counts, -(clustered // repeats)), 1))
                split_k = _most_splits(sms, tiles) if 2 * tiles <= sms else 1
                for each in {split_k, max(2, split_k // 2), 2} if split_k > 1 else ():
                    fitting = bisect_left(minus_counts, -(cluster_sms(sms, each) // each // repeats))
                    picks.add((top if pixels_on_m else min(top, fitting), each))
            for index, split_k in picks:
                if index not in patches:
                    patches[index] = patch_of(gemm, fetch, *boxes[index])
                patch = patches[index]
                if patch and fetch & Fetch.SKIPS and patch.work_share(gemm, sms) > SKIPPING_SHARE:
                    continue
                if patch and split_k <= patch.most_splits(gemm):
                    cycles = rough_cycles(gemm, patch, channels, pixels_on_m, split_k)
                    yield Tile(cycles, patch, channels, pixels_on_m, split_k)


def _multicasts(gemm: Gemm, tile: Tile, tiles: int) -> Iterator[tuple[int, int]]:
    """The blocks that share x, and those that share w. Either pays where it is much of a long stream of loads."""
    patch, x_rows = tile.patch, int(tile.patch.rows / tile.patch.reuse)
    if tile.split_k > 1 or gemm.slices * gemm.taps <= 3:
        return
    sizes = [n for n in (2, 3, 4, 5, 8) if n == 2 or tiles <= cluster_sms(gemm.case.device.sms, n)]
    if 3 * x_rows > tile.channels:
        channel_tiles = gemm.channel_tiles(tile.channels) // gemm.groups // gemm.phases  # that read the same input
        yield from ((n, 1) for n in sizes if channel_tiles % n == 0)
    if 2 * tile.channels > x_rows:
        yield from ((1, n) for n in sizes if patch.can_share_weights(gemm, n))


def _variants(gemm: Gemm, tile: Tile) -> Iterator[Shape]:
    """The ways to run a tile: its warpgroups, its cluster, and the blocks that share an SM."""
    patch, sms = tile.patch, gemm.case.device.sms
    box = patch.fetch, patch.tiling.width, patch.tiling.images, patch.tiling.height, tile.channels, tile.pixels_on_m
    m_repeats = ceil_div(patch.positions if tile.pixels_on_m else tile.channels, 64)
    tiles = patch.boxes * gemm.channel_tiles(tile.channels)
    many = tiles > sms
    spread = m_repeats if gemm.tf32x3 or m_repeats < 4 else 2
    arrangements = [(spread, 1, 1, 0), (spread, 1, 2, 0)]  # warpgroups, consumers, blocks, rounds
    if many:
        arrangements += [(spread, 2, 1, 0)] * (spread <= 2) + [(1, 2, 1, 0)] * (spread > 1 and not gemm.tf32x3)
    if tiles > 8 * sms:  # the hardware then deals out the blocks as SMs come free
        arrangements += [(spread, 1, 2, 2), (spread, 1, 2, 4)]
    clusters = [(1, 1), *_multicasts(gemm, tile, tiles)]
    for warpgroups, consumers, blocks, rounds in arrangements:
        for multicast, w_multicast in clusters if blocks == 1 or not many else clusters[:1]:
            config = Config(*box, warpgroups, consumers, tile.split_k, multicast, blocks, rounds, w_multicast)
            shape = Shape(gemm, patch, config)
            if not shape.fits:
                break
            yield shape
        # With all its loads in flight in half the room, a block runs the same when it is given only that.
        half_suffices = shape.fits and not many and 2 * shape.shared_bytes < gemm.case.device.shared_bytes
        if half_suffices and gemm.original.skips_slow:
            return


def configs(case: Case) -> Iterator[Config]:
    """Where the case skips slow ones, only those of the tiles that a rough count of cycles puts first."""
    gemm, listed = gemm_of(case), listed_shapes(case)
    kept, enough = 0, THIN_TILES_KEPT if gemm.case.problem.in_channels <= THIN_CHANNELS else TILES_KEPT
    for tile in sorted(_tiles(gemm), key=lambda tile: tile.rough_cycles):
        variants = {shape.config: shape for shape in _variants(gemm, tile)}
        listed |= variants
        yield from variants
        kept += bool(variants)
        if kept == enough and case.skips_slow:
            return


def resized(case: Case, c: Config) -> Config | None:
    s = shape_of(case, c)
    halo_is_used = bool(c.fetch & HALO) == (s.shifted > 1)  # an axis may fold away at one size only
    cluster_fits = c.split_k <= s.patch.most_splits(s.gemm) and s.patch.can_share_weights(s.gemm, c.w_multicast)
    return c if halo_is_used and cluster_fits else None
