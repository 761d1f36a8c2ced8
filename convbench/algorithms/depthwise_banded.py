"""Large depthwise filters as banded products on the tensor cores: see kernels/depthwise_banded.cu."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

from convbench.algorithms.case import Case, ceil_div, require
from convbench.algorithms.cost import CYCLES_PER_US, overlapped
from convbench.algorithms.launch import BIAS, MAX_BOX, Launch, Plan, W
from convbench.algorithms.tma_patches import Stream, patch_map
from convbench.algorithms.tma_pipeline import Tiling, even_extents, require_hopper, tma_can_store

ALGORITHM = "direct"
MIN_TAPS = 16  # below that the fp32 cores keep up with memory
GROUPS = 2
CONSUMER_REGISTERS, PRODUCER_REGISTERS = 240, 24  # of the 3 x 168 that a block starts with
BOXES_KEPT = 3

# Fitted to timings on an H100
START_US = 2.8
CYCLES_PER_PRODUCT = 1.23
TILE_CYCLES = 380.0
CYCLES_PER_PATCH_BYTE = 0.0055
LAST_TILE_SHARE = 0.9
MEMORY_SHARE = 1.07


class Config(NamedTuple):
    channels: int
    rows: int
    width: int
    images: int
    height: int


def _quads(case: Case) -> int:
    return ceil_div(3 + case.taps[2], 4)


def _patch(case: Case, c: Config) -> tuple[int, int, int, int]:
    return c.width + 8 * (_quads(case) // 2), c.images, c.height + case.taps[1] - 1, 1


def _stream(case: Case, c: Config) -> Stream:
    tiling = Tiling(case.problem.batch, case.out, c.width, c.images, c.height, c.width)
    return Stream(case, tiling, c.channels, tiling.columns, 2 * c.channels * prod(_patch(case, c)), 0, 1)


def candidates(case: Case) -> Iterator[Config]:
    p = case.problem
    require_hopper(case)
    require(case.group_in == case.group_out == 1 and case.element_bytes == 2, "it is for 16-bit depthwise problems")
    require(p.rank == 2 and max(*p.stride, *p.dilation) == 1, "it is for 2D, with no stride or dilation")
    require(p.depth >= MIN_TAPS, "the filter is too small to gain")
    require(
        tma_can_store(case) and case.x_vector() == 8, "it needs pointers and strides that are multiples of 16 bytes"
    )
    for channels, rows in product((32, 64), (2, 4)):
        if 4 * case.taps[1] * _quads(case) + 16 * rows + 88 > CONSUMER_REGISTERS:
            continue
        units, configs = 16 * 4 * GROUPS * 8 // channels, []
        for eights in even_extents(ceil_div(case.out[2], 8), units // 2):
            for blocks in even_extents(ceil_div(case.out[1], rows), units // (2 * eights))[-2:]:
                images = even_extents(p.batch, units // (2 * eights * blocks))[-1]
                config = Config(channels, rows, 8 * eights, images, rows * blocks)
                if max(_patch(case, config)) <= MAX_BOX and _stream(case, config).fits:
                    configs.append(config)
        yield from sorted(configs, key=lambda config: estimate_us(case, config))[:BOXES_KEPT]


def estimate_us(case: Case, c: Config) -> float:
    stream = _stream(case, c)
    products = 4 * GROUPS * (4 * c.rows * case.taps[1] + 6 * (case.taps[1] - 1)) * _quads(case) / 2
    tile = products * CYCLES_PER_PRODUCT + stream.patch_bytes * CYCLES_PER_PATCH_BYTE + TILE_CYCLES
    streaming_us = overlapped(stream.rounds * tile / CYCLES_PER_US, case.memory_us * MEMORY_SHARE)
    return START_US + LAST_TILE_SHARE * tile / CYCLES_PER_US + streaming_us


def plan(case: Case, c: Config) -> Plan:
    stream, patch, threads = _stream(case, c), _patch(case, c), 128 * (GROUPS + 1)
    binary = stream.binary(
        "depthwise_banded",
        8,
        GROUPS=GROUPS,
        M_BLOCKS=1,
        ROWS=c.rows,
        WIDTH=c.width,
        IMAGES=c.images,
        HEIGHT=c.height,
        PATCH_WIDTH=patch[0],
        THREADS=threads,
        CONSUMER_REGISTERS=CONSUMER_REGISTERS,
        PRODUCER_REGISTERS=PRODUCER_REGISTERS,
    )
    arguments = patch_map(case, 2 * c.channels, patch), stream.y_map(), W, BIAS, *stream.structures()
    return Plan((Launch(binary, stream.grid, threads, stream.shared_bytes, arguments),))
