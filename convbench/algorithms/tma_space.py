"""The configurations of kernels/tma.cu that are worth a thought for a case.

Of the millions that are legal, these are the ones whose tiles fill whole waves of SMs.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from convbench.algorithms.case import ceil_div, evened, round_up
from convbench.algorithms.launch import MAX_BOX
from convbench.algorithms.tma_cost import rough_cycles
from convbench.algorithms.tma_pipeline import MAX_PARTS, even_channel_tile, even_extents
from convbench.algorithms.tma_shape import Config, Fetch, Patch, Shape, View, cluster_sms

MAX_N = 256
MAX_TILE_SUMS = 64 * 3 * 224  # what three warpgroups hold in registers
TILES_KEPT = 16
THIN_CHANNELS, THIN_TILES_KEPT = 4, 4  # `tma_thin` mostly wins there, and listing tiles delays a first call

Box = tuple[int, int, int]  # width, images, height


class Tile(NamedTuple):
    rough_cycles: float
    patch: Patch
    channels: int
    pixels_on_m: int
    parts: int


class Ladder(NamedTuple):
    """Boxes of one kind. Each has more columns than the one before, and covers the output in fewer tiles."""

    boxes: list[Box]
    columns: list[int]
    minus_counts: list[int]


@lru_cache(maxsize=1024)
def _ladder(batch: int, high: int, wide: int, widths: tuple[int, ...], halo_wide: int, halo_high: int) -> Ladder:
    """`halo_wide` counts columns that are computed between rows; `halo_high`, rows that are only loaded."""
    best: dict[int, tuple[int, int, Box]] = {}
    for width in widths:
        pitch, across = width + halo_wide, ceil_div(wide, width)
        most_rows = (MAX_N + halo_wide) // pitch
        for height in even_extents(high, most_rows):
            per_image = across * ceil_div(high, height)
            for images in even_extents(batch, most_rows // height):
                columns = (pitch * images * height - halo_wide + 7) // 8 * 8
                entry = per_image * -(-batch // images), pitch * images * (height + halo_high), (width, images, height)
                if columns not in best or entry < best[columns]:
                    best[columns] = entry
    ladder = Ladder([], [], [])
    for columns, (count, _, box) in sorted(best.items()):
        if not ladder.boxes or -count > ladder.minus_counts[-1]:
            ladder.boxes.append(box)
            ladder.columns.append(columns)
            ladder.minus_counts.append(-count)
    return ladder


def _line(length: int, lines: int) -> Ladder:
    """Boxes of a single row."""
    widths = list(range(8, min(MAX_N, round_up(length, 8)) + 1, 8))
    return Ladder([(width, 1, 1) for width in widths], widths, [lines * (-length // width) for width in widths])


def _ladders(view: View) -> Iterator[tuple[Fetch, Ladder, int]]:
    """Each way to fetch that suits the case, its boxes, and the number of planes that they repeat over."""
    case, batch = view.case, view.case.problem.batch
    deep, high, wide = case.out
    halo_high, halo_wide = (case.reach[axis] - 1 if case.stride[axis] == 1 else 0 for axis in (1, 2))
    widths = tuple({evened(wide, most) for most in (8, 16, 32, 64)})
    if case.problem.pixels == wide and case.stride[2] == 1:
        yield Fetch.BOX, _line(wide, 1), 1
    elif view.runs_fit:
        yield Fetch.RUN, _line(case.problem.pixels, 1), 1
    else:
        narrow = tuple(width for width in widths if width * case.stride[2] <= MAX_BOX)
        yield Fetch.BOX, _ladder(batch, high, wide, narrow, 0, 0), deep
    if halo_high:
        yield Fetch.HALO_HIGH, _ladder(batch, high, wide, widths, 0, halo_high), deep
    if halo_wide:
        both = Fetch.HALO if halo_high else Fetch.HALO_WIDE
        if halo_wide <= 16 and batch * high > 1:
            yield both, _ladder(batch, high, wide, (8,), 0, halo_high), deep
        if 8 < wide <= MAX_N // 2 - halo_wide and batch * high > 1:
            yield both, _ladder(batch, high, wide, (wide,), halo_wide, halo_high), deep
        if wide >= 64:
            yield Fetch.HALO_WIDE, _line(wide, batch * high), deep


def _channel_tiles(view: View) -> Iterator[tuple[int, int]]:
    """(channels in a tile, pixels_on_m)"""
    channels = view.case.problem.out_channels
    if not view.split:
        yield from (
            (tile, 0) for tile in (64, 128, 192, 256) if tile == 64 or round_up(channels, tile) < 1.2 * channels
        )
    limits = (32, 64, 128) if view.split else (16, 32, 48, 64, 80, 96, 128, 160, 256)
    # Narrow tiles load the same pixels again and again, which only pays to fill the SMs.
    crowded = view.case.problem.pixels * view.groups * channels > 128 * 128 * view.case.device.sms
    tiles = {even_channel_tile(channels, most) for most in limits if most >= 64 or not crowded}
    yield from ((tile, 1) for tile in sorted(tiles))


@cache
def _most_parts(sms: int, tiles: int) -> int:
    """Into which the depth can be split, with all clusters in one wave."""
    return max(parts for parts in range(1, MAX_PARTS + 1) if parts * tiles <= cluster_sms(sms, parts))


def _tiles(view: View) -> Iterator[Tile]:
    sms = view.case.device.sms
    channel_tiles = list(_channel_tiles(view))
    for fetch, (boxes, columns, minus_counts), planes in _ladders(view):
        patches: dict[int, Patch | None] = {}
        for channels, pixels_on_m in channel_tiles:
            repeats = planes * view.channel_tiles(channels)
            picks = set()
            for most in (64, 128, 192, 256):
                top = bisect_right(columns, most) - 1
                if top < 0 or channels * columns[top] > MAX_TILE_SUMS:
                    continue
                tiles = -minus_counts[top] * repeats
                if pixels_on_m:  # its columns come in 64s, so a smaller box saves no work
                    picks.add((top, 1))
                else:  # the smallest box that needs no more waves
                    picks.add((bisect_left(minus_counts, -(round_up(tiles, sms) // repeats)), 1))
                parts = _most_parts(sms, tiles) if 2 * tiles <= sms else 1
                for each in {parts, max(2, parts // 2), 2} if parts > 1 else ():
                    fitting = bisect_left(minus_counts, -(cluster_sms(sms, each) // each // repeats))
                    picks.add((top if pixels_on_m else min(top, fitting), each))
            for index, parts in picks:
                if index not in patches:
                    patches[index] = view.patch(fetch, *boxes[index])
                patch = patches[index]
                if patch and parts * patch.shifted_high * patch.shifted_wide <= view.chunks * view.taps:
                    cycles = rough_cycles(view, patch, channels, pixels_on_m, parts)
                    yield Tile(cycles, patch, channels, pixels_on_m, parts)


def _variants(view: View, tile: Tile) -> Iterator[Shape]:
    """The ways to run a tile: its warpgroups, its cluster, and the blocks that share an SM."""
    patch, sms = tile.patch, view.case.device.sms
    box = patch.fetch, patch.tiling.width, patch.tiling.images, patch.tiling.height, tile.channels, tile.pixels_on_m
    m_blocks = ceil_div(patch.columns if tile.pixels_on_m else tile.channels, 64)
    tiles = patch.boxes * view.channel_tiles(tile.channels)
    channel_tiles = view.channel_tiles(tile.channels) // view.groups  # that read the same input
    many = tiles > sms
    spread = m_blocks if view.split or m_blocks < 4 else 2
    crews = [(spread, 1, 1, 0), (spread, 1, 2, 0)]  # warpgroups, teams, blocks, rounds
    if many:
        crews += [(spread, 2, 1, 0)] * (spread <= 2) + [(1, 2, 1, 0)] * (spread > 1 and not view.split)
    if tiles > 8 * sms:  # the hardware then deals out the blocks as SMs come free
        crews += [(spread, 1, 2, 2), (spread, 1, 2, 4)]
    # Sharing pays where x is a good part of a long stream of loads.
    x_rows = patch.rows // (patch.shifted_high * patch.shifted_wide)
    shareable = tile.parts == 1 and view.chunks * view.taps > 3 and 3 * x_rows > tile.channels
    clusters = [
        n for n in (2, 3, 4, 5) if shareable and channel_tiles % n == 0 and (n == 2 or tiles <= cluster_sms(sms, n))
    ]
    for warpgroups, teams, blocks, rounds in crews:
        for sharers in [1, *clusters] if blocks == 1 or not many else [1]:
            shape = Shape(view, patch, Config(*box, warpgroups, teams, tile.parts, sharers, blocks, rounds))
            if not shape.fits:
                break
            yield shape
        # With all its loads in flight in half the room, a block runs the same when it is given only that.
        if shape.fits and not many and 2 * shape.shared_bytes < view.case.device.shared_bytes:
            return


def shapes(view: View, everything: bool) -> Iterator[Shape]:
    """Unless `everything` is asked for, only the tiles that a rough count of cycles puts first."""
    kept, enough = 0, THIN_TILES_KEPT if view.case.problem.in_channels <= THIN_CHANNELS else TILES_KEPT
    for tile in sorted(_tiles(view), key=lambda tile: tile.rough_cycles):
        variants = list(_variants(view, tile))
        yield from variants
        kept += bool(variants)
        if kept == enough and not everything:
            return
