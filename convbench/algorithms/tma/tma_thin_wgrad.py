"""The weight gradient of a few input or output channels: see kernels/tma/tma_thin_wgrad.cu."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

from convbench.algorithms.common.gradient import Gradient, split_counts
from convbench.algorithms.common.occupancy import resident_blocks
from convbench.algorithms.common.repack import AlignedInputs
from convbench.algorithms.hopper.pipeline import panel_channels, require_hopper_limits, threads_of
from convbench.algorithms.hopper.pixel_steps import K_STEP_PIXELS, Box, StepRing, box_counts, dy_rows, pixel_map
from convbench.algorithms.hopper.thin_rows import (
    FEW_CHANNELS,
    RawPatch,
    lead,
    raw_rows,
    reads_words,
    require_thin_rows,
    tile_widths,
)
from convbench.algorithms.hopper.tiles import even_channel_tile
from convbench.plan.case import Case, remembered, require
from convbench.plan.launch import Launch, Plan
from convbench.plan.sizes import ceil_div, round_up
from convbench.plan.structs import StructType

SOURCE = "tma/tma_thin_wgrad.cu"
ARRANGEMENTS = (1, 1), (2, 1), (3, 1), (4, 1), (2, 2), (3, 2), (4, 2)  # warpgroups, and the products of each

ThinFilter = StructType(SOURCE, "ThinFilter")


class Config(NamedTuple):
    channels: int
    width: int
    height: int
    warpgroups: int
    m_repeats: int = 1
    blocks: int = 1


def _swaps(case: Case) -> bool:
    return case.group_out < case.group_in and max(case.stride) == 1


@remembered
def thin_form(case: Case) -> Case:
    """With its few channels in x. At stride 1, dy can be the tensor that the filter slides over, in reverse."""
    if not _swaps(case):
        return case
    p = case.problem
    before, after = (
        tuple(span - 1 - pad for span, pad in zip(p.reach, side, strict=True)) for side in (p.padding, p.padding_end)
    )
    swapped = replace(
        p, in_channels=p.out_channels, out_channels=p.in_channels, size=p.out_size, padding=before, padding_end=after
    )
    form = case.derived(swapped, {"x": case.layout["dy"], "dy": case.layout["x"], "dw": case.layout["dw"]})
    form.x, form.y = case.y, case.x
    return form


def _filled_run(case: Case) -> int:
    """The weights of a filter row, filled up to whole words where the threads read x in words."""
    run = case.taps[2] * case.group_in
    return round_up(lead(case) % 2 + run, 2) if reads_words(case) else run


def _filled_depth(case: Case) -> int:
    return case.taps[0] * case.taps[1] * _filled_run(case)


def inputs_of(case: Case) -> AlignedInputs:
    return AlignedInputs(case, *raw_rows(case), *dy_rows(case))


@remembered
class Shape:
    """What follows from a configuration, for a case in its thin form."""

    def __init__(self, case: Case, c: Config) -> None:
        self.box, self.panel = Box(c.width, 1, c.height), panel_channels(c.channels)
        self.patch = RawPatch(case, c.width, c.height, case.taps[2] * case.group_in)
        self.depth = case.depth
        self.depth_tiles = ceil_div(_filled_depth(case), 64 * c.warpgroups * c.m_repeats)
        self.channel_tiles = ceil_div(case.problem.out_channels, c.channels)
        self.tiles, self.threads = self.depth_tiles * self.channel_tiles, threads_of(c.warpgroups)

        count = prod(box_counts(case.problem.batch, case.out, self.box))
        [self.splits] = split_counts(count, self.box.pixels, case.device.sms * c.blocks // self.tiles)
        self.step_bytes = 2 * round_up(c.channels, self.panel) * self.box.pixels + self.patch.bytes
        self.ring = StepRing(case, self.box, count, self.splits, self.step_bytes, c.blocks)
        sums = c.m_repeats * c.channels // 2
        roomy = resident_blocks(case.device, self.threads, sums + 64) >= c.blocks
        legal = self.patch.fits and self.ring.fits and resident_blocks(case.device, self.threads, sums + 32) >= c.blocks
        self.fits = legal and not case.skips(cramped=not roomy)


def configs(plain: Case) -> Iterator[Config]:
    case = thin_form(plain)
    require_hopper_limits(case)
    require_thin_rows(case)
    require(case.group_in <= FEW_CHANNELS, f"it is for up to {FEW_CHANNELS} input channels")
    inputs_of(case)  # which refuses a copy that is too large
    products = ceil_div(_filled_depth(case), 64)
    channel_tiles = sorted({even_channel_tile(case.problem.out_channels, most) for most in (64, 128, 256)})
    for channels, (warpgroups, m_repeats), pixels in product(channel_tiles, ARRANGEMENTS, (64, 128, 256)):
        if round_up(products, warpgroups * m_repeats) > 1.34 * products:
            continue
        widths = tile_widths(case, pixels, narrowest=K_STEP_PIXELS)
        for blocks in (1, 2, 3):
            configs = (Config(channels, width, pixels // width, warpgroups, m_repeats, blocks) for width in widths)
            if config := next((config for config in configs if Shape(case, config).fits), None):
                yield config


def resized(case: Case, c: Config) -> Config | None:
    return c if any(configs(case)) and Shape(thin_form(case), c).fits else None


def plan(plain: Case, c: Config) -> Plan:
    case = thin_form(plain)
    s, inputs = Shape(case, c), inputs_of(case)
    gradient = Gradient(case, s.splits, inputs.workspace_bytes)
    binary = s.ring.binary(
        SOURCE,
        c.channels,
        c.warpgroups,
        M_REPEATS=c.m_repeats,
        SPLIT_K=1,
        MULTICAST=1,
        PANEL_CHANNELS=s.panel,
        SWAPPED=_swaps(plain),
        **s.patch.parameters,
        **gradient.parameters,
    )
    thin_filter = ThinFilter(
        depth_tiles=s.depth_tiles,
        channel_tiles=s.channel_tiles,
        run=case.taps[2] * case.group_in,
        filled_run=_filled_run(case),
        filled_depth=_filled_depth(case),
        taps_high=case.taps[1],
        depth=s.depth,
        out_channels=case.problem.out_channels,
        patch_bytes=s.patch.bytes,
    )
    maps = s.patch.map(inputs.x), pixel_map(inputs.other, s.panel, s.box)
    arguments = *maps, gradient.argument(), s.ring.argument(), thin_filter
    return gradient.plan(
        *inputs.launches, Launch(binary, s.tiles * s.splits, s.threads, s.ring.shared_bytes, arguments)
    )
