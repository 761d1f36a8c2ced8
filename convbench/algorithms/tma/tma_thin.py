"""Input channels that are few or unaligned, read as raw rows: see kernels/tma/tma_thin.cu."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, NamedTuple

from convbench.algorithms.common.folding import folded
from convbench.algorithms.common.repack import AlignedInputs
from convbench.algorithms.hopper.packed import BlockShape, PackedStream
from convbench.algorithms.hopper.pipeline import require_hopper_limits
from convbench.algorithms.hopper.thin_rows import FEW_CHANNELS, RawPatch, lead, raw_rows, require_thin_rows, tile_widths
from convbench.algorithms.hopper.tiles import Tiling, even_channel_tile
from convbench.plan.case import Case, remembered, require
from convbench.plan.channels_first import output_planes
from convbench.plan.launch import Plan
from convbench.plan.layout import Placement
from convbench.plan.sizes import ceil_div, dense_strides, round_up
from convbench.problem import AXIS_FIELDS

SOURCE = "tma/tma_thin.cu"
MAX_K_STEPS = 80  # all are unrolled
MAX_PLANES = 4  # that are read in place. Each has filter rows of its own, which are packed to whole chunks


class Config(NamedTuple):
    channels: int
    width: int
    warpgroups: int
    m_repeats: int = 1
    blocks: int = 1


class _Filter:
    """A filter row as it is packed."""

    def __init__(self, case: Case) -> None:
        channels, per_word = case.group_in, 4 // case.element_bytes
        self.shift = lead(case) % per_word if case.stride[2] * channels % per_word == 0 else 0
        self.row_chunks = ceil_div(self.shift + case.taps[2] * channels, case.per_chunk)
        self.vector = 1 if case.scatter else case.w_vector(self.shift, case.taps[2] * channels)
        self.k_steps = ceil_div(case.taps[0] * case.taps[1] * self.row_chunks, 2)


@remembered
def _in_long_rows(case: Case) -> Case:
    """A folded case has longer rows, which are more often whole chunks. With a few channels a copy costs little.

    A scatter is not folded: that drops its padding and dilation, which recompute.cuh needs.
    """
    return folded(case) if case.group_in > FEW_CHANNELS and case.problem.groups == 1 and not case.scatter else case


@remembered
class Shape:
    """What follows from a configuration."""

    def __init__(self, form: Case, c: Config) -> None:
        case = _in_long_rows(form)
        self.filter = f = _Filter(case)
        block = BlockShape(c.warpgroups, c.m_repeats, c.blocks)
        tiling = Tiling(case.problem.batch, case.out, c.width, 1, block.positions // c.width, c.width)
        self.patch = RawPatch(case, c.width, tiling.height, f.row_chunks * case.per_chunk - f.shift)
        held = c.channels // 2 + 72 if case.problem.dtype == "f32" else 4 * min(12, f.k_steps) + 8
        self.stream = PackedStream(case, block, tiling, c.channels, f.k_steps, self.patch.bytes, held)
        self.fits = self.stream.fits and self.patch.fits


def on_planes(form: Case) -> Case:
    """A few planes of x, under weights that lie channels first too, are one more axis of an input with one channel."""
    p, x = form.problem, form.planes.get("x")
    has_both = "w" in form.planes or prod(p.kernel) == 1
    if not (x and has_both and p.in_channels <= MAX_PLANES and p.rank < 3 and p.groups == 1 and not form.scatter):
        return form.keeping_planes(*output_planes(form))
    new_axis = {"size": p.in_channels, "kernel": p.in_channels, "stride": 1, "dilation": 1}
    axes: dict[str, Any] = {name: (new_axis.get(name, 0), *getattr(p, name)) for name in AXIS_FIELDS}
    stacked = replace(p, in_channels=1, **axes)
    layout = {
        "x": Placement((x.image_pitch, x.channel_pitch, *dense_strides(p.size), 1), x.alignment_bytes),
        "w": Placement(dense_strides(stacked.w_shape), form.planes.get("w", form.layout["w"]).alignment_bytes),
    }
    for role in form.layout.keys() & {"y", "residual"}:
        strides, alignment_bytes = form.layout[role]
        layout[role] = Placement.pitched(stacked.y_shape, strides[-2], alignment_bytes)
    return form.keeping_planes("x", "w", *output_planes(form)).derived(stacked, layout)


def inputs_of(form: Case) -> AlignedInputs:
    case = _in_long_rows(form)
    return AlignedInputs(case, *raw_rows(case))


def _preferred_widths(case: Case, positions: int) -> list[list[int]]:
    """Lists of a tile's widths, best first. The first that fits of each list is offered."""
    wide, widths = case.out[2], tile_widths(case, positions, narrowest=8)
    # Longer runs in the planes of y may be worth some pixels that are dropped.
    wider = [width for width in (32, 64, 128) if widths[0] < width <= positions and round_up(wide, width) < 1.2 * wide]
    return [widths, *([width] for width in wider if "y" in case.planes)]


def configs(form: Case) -> Iterator[Config]:
    require_hopper_limits(form)
    is_thin = form.group_in <= FEW_CHANNELS
    is_unaligned = form.group_in % form.per_chunk > 0
    require(is_thin or is_unaligned, f"it is for up to {FEW_CHANNELS} input channels, or unaligned ones")
    case = _in_long_rows(form)
    require_thin_rows(case)
    require(is_thin or not raw_rows(case)[1], f"past {FEW_CHANNELS} input channels, it needs rows of whole 16 bytes")
    require(case.phases == 1, "it takes a scatter only at stride 1")
    require(
        _Filter(case).k_steps <= MAX_K_STEPS // (2 if case.problem.dtype == "f32" else 1), "the filter is too large"
    )
    inputs_of(form)  # which refuses a copy that is too large
    limits = (64, 128, 192) if is_thin else (32, 64, 96, 128, 192)
    channel_tiles = sorted({even_channel_tile(case.problem.out_channels, most) for most in limits})
    for channels, (warpgroups, m_repeats) in product(channel_tiles, ((1, 1), (1, 2), (2, 1), (2, 2), (4, 1))):
        for widths in _preferred_widths(case, 64 * warpgroups * m_repeats):
            for blocks in (1, 2, 3, 4):
                configs = (Config(channels, width, warpgroups, m_repeats, blocks) for width in widths)
                config = next((config for config in configs if Shape(form, config).fits), None)
                if config:
                    yield config
                if not config or Shape(form, config).stream.rounds == 1:
                    break


def resized(case: Case, c: Config) -> Config | None:
    return c if any(configs(case)) and Shape(case, c).fits else None


def plan(case: Case, c: Config) -> Plan:
    s, inputs = Shape(case, c), inputs_of(case)
    packing = {"SHIFT": s.filter.shift, "ROW_CHUNKS": s.filter.row_chunks, "W_VECTOR": s.filter.vector}
    return inputs.plan(s.stream.launch(SOURCE, s.patch.map(inputs.x), c.channels, **s.patch.parameters, **packing))
