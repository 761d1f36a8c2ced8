"""The weight gradient of groups of up to 8 channels on the tensor cores: see kernels/direct/narrow_wgrad.cu."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import NamedTuple

from convbench.algorithms.common.gradient import Gradient, split_counts
from convbench.algorithms.common.occupancy import resident_blocks
from convbench.algorithms.hopper.pipeline import BARRIER_BYTES, require_hopper_limits, threads_of
from convbench.algorithms.hopper.pixel_steps import K_STEP_PIXELS, Box, StepRing, box_counts, dy_rows, pixel_map, x_rows
from convbench.plan.case import Case, remembered, require
from convbench.plan.launch import MAX_BOX, Launch, Plan
from convbench.plan.sizes import ceil_div, evened, round_up
from convbench.plan.structs import StructType

SOURCE = "direct/narrow_wgrad.cu"
WARP_CHANNELS = 8
MAX_PRODUCTS = 450  # of a step: all are unrolled
SPARE_REGISTERS = 44
MAX_WARPGROUPS = 6

Blocks = StructType(SOURCE, "Blocks")


class Config(NamedTuple):
    width: int
    height: int
    channels: int
    tap_warps: int
    blocks: int = 1


@remembered
class Shape:
    """What follows from a configuration."""

    def __init__(self, case: Case, c: Config) -> None:
        self.warpgroups = c.channels // WARP_CHANNELS * c.tap_warps // 4
        self.box, self.threads = Box(c.width, K_STEP_PIXELS // c.width, c.height), threads_of(self.warpgroups)
        self.tap_pairs = ceil_div(case.taps[2], 2 * c.tap_warps)  # of a warp
        width = round_up((c.width - 1) * case.stride[2] + case.reach[2], c.width // 2)  # so that a row is whole octets
        self.patch = self.box._replace(width=width, height=(c.height - 1) * case.stride[1] + case.reach[1])
        self.channel_tiles = ceil_div(case.problem.out_channels, c.channels)
        self.tiles = self.channel_tiles * case.taps[0]
        self.products = c.height * case.taps[1] * self.tap_pairs  # of a warp in a step

        count = prod(box_counts(case.problem.batch, case.out, self.box))
        [self.splits] = split_counts(count, self.box.pixels, case.device.sms * c.blocks // self.tiles)
        self.step_bytes = 2 * c.channels * (self.box.pixels + self.patch.pixels)
        self.ring = StepRing(case, self.box, count, self.splits, self.step_bytes, c.blocks, least_slots=2)
        staged_bytes = 4 * c.channels * case.taps[1] * case.taps[2] * case.group_in
        self.shared_bytes = max(self.ring.shared_bytes, BARRIER_BYTES + staged_bytes)
        registers = 4 * case.taps[1] * self.tap_pairs + 2 * c.height + SPARE_REGISTERS
        resident = resident_blocks(case.device, self.threads, registers)
        roomy = registers < 256 and self.warpgroups <= MAX_WARPGROUPS and resident >= c.blocks
        small = max(self.patch) <= MAX_BOX and self.products <= MAX_PRODUCTS and staged_bytes <= self.ring.budget_bytes
        self.fits = self.ring.fits and roomy and small


def configs(case: Case) -> Iterator[Config]:
    require_hopper_limits(case)
    require(
        case.group_in == case.group_out and WARP_CHANNELS % case.group_in == 0,
        "it is for groups of 1, 2, 4 or 8 channels",
    )
    aligned = min(case.x_vector(case.problem.in_channels), case.y_vector()) == case.per_chunk
    require(aligned, "it needs channels, pointers and strides that are multiples of 16 bytes")
    heights = sorted({evened(case.out[1], most) for most in (2, 4, 8, 14)})
    pairs = ceil_div(case.taps[2], 2)
    tap_warps = sorted({ceil_div(pairs, most) for most in (1, 2)})
    for config in map(Config._make, product((4, 8, 16), heights, (32, 64), tap_warps, (1, 2, 3))):
        if Shape(case, config).fits:
            yield config


def resized(case: Case, c: Config) -> Config | None:
    return c if any(configs(case)) and Shape(case, c).fits else None


def plan(case: Case, c: Config) -> Plan:
    s = Shape(case, c)
    gradient = Gradient(case, s.splits)
    binary = s.ring.binary(
        SOURCE,
        8,
        s.warpgroups,
        M_REPEATS=1,
        SPLIT_K=1,
        MULTICAST=1,
        GROUP=case.group_in,
        TAPS_HIGH=case.taps[1],
        TAPS_WIDE=case.taps[2],
        STRIDE_HIGH=case.stride[1],
        STRIDE_WIDE=case.stride[2],
        DILATION_HIGH=case.dilation[1],
        DILATION_WIDE=case.dilation[2],
        TAP_WARPS=c.tap_warps,
        WIDTH=c.width,
        PATCH_WIDTH=s.patch.width,
        **gradient.parameters,
    )
    (x, _), (dy, _) = x_rows(case), dy_rows(case)
    blocks = Blocks(
        channel_tiles=s.channel_tiles, taps_deep=case.taps[0], dilation_deep=case.dilation[0], channels=dy.length
    )
    maps = pixel_map(x, c.channels, s.patch), pixel_map(dy, c.channels, s.box)
    arguments = *maps, gradient.argument(), s.ring.argument(), blocks
    return gradient.plan(Launch(binary, s.tiles * s.splits, s.threads, s.shared_bytes, arguments))
