"""The host's side of tiles.cuh: how boxes of pixels cover the output."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from convbench.algorithms.common.planes import output_arguments
from convbench.algorithms.common.scatter import phases_argument
from convbench.plan.case import Case, require
from convbench.plan.sizes import ceil_div, evened, round_up
from convbench.plan.structs import Struct, StructType
from convbench.problem import Axes

MAX_TILES = 2**30

Tiles = StructType("hopper/tiles.cuh", "Tiles")


class Tiling(NamedTuple):
    """Boxes that cover an output of `batch` x `out` pixels. A row of a box takes `pitch` positions.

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
    def positions(self) -> int:
        return (self.images * self.height - 1) * self.pitch + self.width

    def extents(self, case: Case) -> Axes:
        """Of the whole output, where `out` is one phase of it."""
        return case.scatter.extents if case.scatter and case.phases > 1 else self.out

    def argument(self, case: Case, tile_channels: int, by_tma: bool, round_tiles: int = MAX_TILES) -> Struct:
        """The blocks change their phases after each `round_tiles`."""
        channel_tiles = ceil_div(case.problem.out_channels, tile_channels)
        count = channel_tiles * self.groups * case.phases * prod(self.counts)
        require(count < MAX_TILES, "it counts tiles in 30 bits")
        across, down, deep, _ = self.counts
        _, out_height, out_width = self.extents(case)
        return Tiles(
            y=0 if by_tma else case.y,
            y_pitch=case.y_pitch,
            **output_arguments(case),
            channel_tiles=channel_tiles,
            groups=self.groups,
            across=across,
            down=down,
            deep=deep,
            pitch=self.pitch,
            images=self.images,
            count=count,
            width=self.width,
            height=self.height,
            out_width=out_width,
            out_height=out_height,
            batch=self.batch,
            out_channels=case.problem.out_channels,
            phases=phases_argument(case),
            round_tiles=round_tiles,
        )


@lru_cache(maxsize=4096)
def even_extents(length: int, most: int) -> list[int]:
    """The tile extents up to `most` that are the smallest for their number of tiles."""
    return sorted({evened(length, extent) for extent in range(1, min(length, most) + 1)})


def even_channel_tile(channels: int, most: int) -> int:
    """The smallest multiple of 8 that covers the channels in as few tiles as `most` does."""
    return round_up(evened(channels, most), 8)
