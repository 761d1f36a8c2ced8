"""Narrow groups as small block-diagonal products: see kernels/direct/grouped.cu."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import gcd, lcm, prod
from typing import NamedTuple

from convbench.algorithms.hopper.packed import BlockShape, PackedStream
from convbench.algorithms.hopper.patches import patch_map
from convbench.algorithms.hopper.pipeline import require_hopper_limits
from convbench.algorithms.hopper.tiles import Tiling, even_extents
from convbench.plan.case import Case, remembered, require
from convbench.plan.launch import MAX_BOX, Plan
from convbench.plan.sizes import CHUNK_BYTES, K_STEP_BYTES, ceil_div, evened
from convbench.plan.structs import StructType
from convbench.problem import Axes

SOURCE = "direct/grouped.cu"
MAX_TAPS = 27  # all are unrolled
MAX_BUNDLE_BYTES = 256
HELD_PRODUCTS = 7  # about so many have their inputs in registers at once
BLOCK_SHAPES = tuple(
    BlockShape(*block) for block in ((1, 1, 2), (1, 1, 3), (2, 1, 1), (2, 1, 2), (3, 1, 1), (3, 1, 2), (4, 1, 1))
)

Pitches = StructType(SOURCE, "Pitches")


class Config(NamedTuple):
    bundles: int
    width: int
    images: int
    height: int
    warpgroups: int
    m_repeats: int = 1
    blocks: int = 1


def _bundle_groups(case: Case) -> int:
    """Whole 32-byte steps waste no product, but make wide bundles of groups that are 24 or 56 wide."""
    whole_steps, whole_chunks = (
        lcm(multiple // gcd(multiple, case.group_in), 8 // gcd(8, case.group_out))
        for multiple in (2 * case.per_chunk, case.per_chunk)
    )
    return whole_steps if whole_steps * case.group_in * case.element_bytes <= 64 else whole_chunks


@remembered
class Shape:
    """What follows from a configuration."""

    def __init__(self, case: Case, c: Config) -> None:
        groups = _bundle_groups(case)
        self.bundle_out, bundle_bytes = groups * case.group_out, groups * case.group_in * case.element_bytes
        k_steps = ceil_div(prod(case.taps) * bundle_bytes, K_STEP_BYTES)
        self.products = c.bundles * k_steps
        self.held_k_steps = evened(k_steps, max(1, round(HELD_PRODUCTS / c.bundles)))
        # TMA fills swizzled rows faster. Past their span, an odd number of chunks serves ldmatrix as well.
        read_bytes = c.bundles * bundle_bytes
        self.pixel_bytes = next((span for span in (32, 64, 128) if span >= read_bytes), read_bytes | CHUNK_BYTES)
        self.patch = (
            (c.width - 1) * case.stride[2] + case.reach[2],
            c.images,
            (c.height - 1) * case.stride[1] + case.reach[1],
            case.reach[0],
        )
        self.stream = PackedStream(
            case,
            BlockShape(c.warpgroups, c.m_repeats, c.blocks),
            Tiling(case.problem.batch, case.out, c.width, c.images, c.height, c.width),
            c.bundles * self.bundle_out,
            k_steps,
            prod(self.patch) * self.pixel_bytes,
            4 * self.held_k_steps * c.bundles + 4,
        )


def conflicts(width: int) -> float:
    """ldmatrix takes twice as long for 8 pixels that run over the end of a row."""
    return 1 + (width % 8 > 0) * min(1, 6 / width)


@lru_cache(maxsize=1024)
def _boxes(batch: int, out: Axes, stride: Axes, reach: Axes, positions: int) -> list[tuple[int, int, int]]:
    """The three boxes (width, images, height) that cover the output with the least to multiply and to load."""

    def cost(box: Axes) -> float:
        width, images, height = box
        patch = images * ((width - 1) * stride[2] + reach[2]) * ((height - 1) * stride[1] + reach[1])
        return (
            ceil_div(out[2], width)
            * ceil_div(batch, images)
            * ceil_div(out[1], height)
            * (positions * conflicts(width) + patch / 3)
        )

    boxes = []
    widest = min(positions, (MAX_BOX - reach[2]) // stride[2] + 1)
    for width in sorted({*even_extents(out[2], widest), *range(8, min(widest, out[2] + 7, 64) + 1, 8)}):
        for height in even_extents(out[1], min(positions // width, (MAX_BOX - reach[1]) // stride[1] + 1))[-2:]:
            boxes.append((width, even_extents(batch, positions // (width * height))[-1], height))
    return sorted(boxes, key=cost)[:3]


def configs(case: Case) -> Iterator[Config]:
    p, groups = case.problem, _bundle_groups(case)
    require_hopper_limits(case)
    require(p.groups > 1, "it is for groups")
    require(case.x_vector() == case.per_chunk, "it needs pointers and strides that are multiples of 16 bytes")
    require(prod(case.taps) <= MAX_TAPS and max(case.reach) <= MAX_BOX, "the filter is too large")
    bundle_bytes = groups * max(case.group_in, case.group_out) * case.element_bytes
    require(bundle_bytes <= MAX_BUNDLE_BYTES, "the groups are too wide")
    all_bundles = ceil_div(p.groups, groups)
    bundle_counts = {even_extents(all_bundles, max(1, most // bundle_bytes))[-1] for most in (64, 128)}
    for bundles, block in product(sorted(bundle_counts), BLOCK_SHAPES):
        for box in _boxes(p.batch, case.out, case.stride, case.reach, block.positions):
            config = Config._make((bundles, *box, *block))
            if Shape(case, config).stream.fits:
                yield config


def resized(case: Case, c: Config) -> Config | None:
    return c if any(configs(case)) and Shape(case, c).stream.fits else None


def plan(case: Case, c: Config) -> Plan:
    s = Shape(case, c)
    wide, images, high, _ = s.patch
    taps = case.dilation[0] * high * images * wide, case.dilation[1] * images * wide, case.dilation[2]
    pitches = Pitches(tap=taps, down=case.stride[1] * images * wide, image=wide, across=case.stride[2])
    launch = s.stream.launch(
        SOURCE,
        patch_map(case, s.pixel_bytes, s.patch),
        s.bundle_out,
        pitches,
        BUNDLES=c.bundles,
        BUNDLE_GROUPS=_bundle_groups(case),
        GROUP_IN=case.group_in,
        GROUP_OUT=case.group_out,
        HELD_K_STEPS=s.held_k_steps,
        PIXEL_BYTES=s.pixel_bytes,
        W_VECTOR=1 if case.scatter else case.w_vector(case.group_in),
    )
    return Plan((launch,))
