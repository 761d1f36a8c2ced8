"""Large depthwise filters as banded products on the tensor cores: see kernels/direct/depthwise_banded.cu."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

from convbench.algorithms.hopper.output import tma_can_store
from convbench.algorithms.hopper.patches import PatchStream, patch_map
from convbench.algorithms.hopper.pipeline import require_hopper_limits
from convbench.algorithms.hopper.tiles import Tiling, even_extents
from convbench.plan.case import Case, remembered, require
from convbench.plan.launch import MAX_BOX, Launch, Plan
from convbench.plan.sizes import ceil_div

SOURCE = "direct/depthwise_banded.cu"
MIN_TAPS = 16  # below that the fp32 cores keep up with memory
WARPGROUPS = 2
CONSUMER_REGISTERS, PRODUCER_REGISTERS = 240, 24  # of the 3 x 168 that a block starts with


class Config(NamedTuple):
    channels: int
    rows: int  # of a unit: the output pixels, 4 wide, that one row of an mma stands for
    width: int  # of a tile, as are the next two
    images: int
    height: int


def quads(case: Case) -> int:
    """The runs of 4 input pixels that a row of 4 outputs reaches."""
    return ceil_div(3 + case.taps[2], 4)


def _patch(case: Case, c: Config) -> tuple[int, int, int, int]:
    return c.width + 8 * (quads(case) // 2), c.images, c.height + case.taps[1] - 1, 1


@remembered
def stream_of(case: Case, c: Config) -> PatchStream:
    tiling = Tiling(case.problem.batch, case.out, c.width, c.images, c.height, c.width)
    patch_bytes = 2 * c.channels * prod(_patch(case, c))
    return PatchStream(case, tiling, c.channels, tiling.positions, patch_bytes, weight_bytes=0, blocks=1)


def configs(case: Case) -> Iterator[Config]:
    p = case.problem
    require_hopper_limits(case)
    require(case.group_in == case.group_out == 1, "it is for depthwise problems")
    require(p.rank == 2 and max(*p.stride, *p.dilation, case.phases) == 1, "it is for 2D, with no stride or dilation")
    require(p.depth >= MIN_TAPS, "the filter is too small to gain")
    require(
        tma_can_store(case) and case.x_vector() == 8, "it needs pointers and strides that are multiples of 16 bytes"
    )
    for channels, rows in product((32, 64), (2, 4)):
        held = 4 * case.taps[1] * quads(case) + 16 * rows  # the bands and the sums
        if held > CONSUMER_REGISTERS or case.skips(cramped=held + 88 > CONSUMER_REGISTERS):
            continue
        units = 16 * 4 * WARPGROUPS * 8 // channels  # of a tile: a warp has 16, of 8 channels
        for eights in even_extents(ceil_div(case.out[2], 8), units // 2):  # of pixels across, two units each
            for units_down in even_extents(ceil_div(case.out[1], rows), units // (2 * eights))[-2:]:
                images = even_extents(p.batch, units // (2 * eights * units_down))[-1]
                config = Config(channels, rows, 8 * eights, images, rows * units_down)
                if max(_patch(case, config)) <= MAX_BOX and stream_of(case, config).fits:
                    yield config


def resized(case: Case, c: Config) -> Config | None:
    return c if any(configs(case)) and stream_of(case, c).fits else None


def plan(case: Case, c: Config) -> Plan:
    stream, patch, threads = stream_of(case, c), _patch(case, c), 128 * (WARPGROUPS + 1)
    binary = stream.binary(
        SOURCE,
        8,
        WARPGROUPS=WARPGROUPS,
        M_REPEATS=1,
        ROWS=c.rows,
        WIDTH=c.width,
        IMAGES=c.images,
        HEIGHT=c.height,
        PATCH_WIDTH=patch[0],
        THREADS=threads,
        CONSUMER_REGISTERS=CONSUMER_REGISTERS,
        PRODUCER_REGISTERS=PRODUCER_REGISTERS,
    )
    maps = patch_map(case, 2 * c.channels, patch), stream.output_maps()
    return Plan((Launch(binary, stream.grid, threads, stream.shared_bytes, (*maps, *stream.structs())),))
