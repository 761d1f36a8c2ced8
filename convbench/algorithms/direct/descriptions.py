"""`direct`'s candidates in words."""

from convbench.algorithms.common.descriptions import UNSPLIT, of_warpgroups, pixel_box, pixel_splits, ring
from convbench.algorithms.direct import (
    depthwise_banded,
    depthwise_cover,
    depthwise_large,
    depthwise_planes,
    depthwise_wgrad,
    direct,
    direct_wgrad,
    grouped,
    narrow_wgrad,
)
from convbench.plan.case import Case
from convbench.plan.kernel import Description

PATCH = "TMA loads a patch of x once, for all taps"


def _from_l1(method: str, tile: str, split: str = UNSPLIT) -> Description:
    fetch = "each thread loads x into its registers, through the L1"
    return Description(f"{method}, on the fp32 cores", f"a thread has {tile}", fetch, "none", split, False)


def direct_words(_case: Case, c: direct.Config) -> Description:
    return _from_l1("a loop over the taps", f"{pixel_box(c.pixels, 1, 1)} by {c.channels} channels")


def depthwise_words(_case: Case, c: depthwise_cover.Config) -> Description:
    return _from_l1("depthwise, a tile a thread", f"{pixel_box(c.columns, 1, c.rows)} by {c.vector} channels")


def depthwise_strip_words(_case: Case, c: depthwise_cover.Config) -> Description:
    return _from_l1("depthwise, down a strip", f"{pixel_box(c.columns, 1, c.rows)} by {c.vector} channels")


def direct_wgrad_words(_case: Case, c: direct_wgrad.Config) -> Description:
    tile = f"one tap and input channel, of {c.channels} output channels"
    return _from_l1("a loop over the pixels", tile, pixel_splits(c.splits))


def depthwise_wgrad_words(_case: Case, c: depthwise_wgrad.Config) -> Description:
    tile = f"one row of the filter, of {c.vector} channels, and takes {pixel_box(c.columns, 1, 1)} a step"
    return _from_l1("a depthwise loop over the pixels", tile, pixel_splits(c.splits))


def depthwise_planes_words(_case: Case, c: depthwise_planes.Config) -> Description:
    return Description(
        "depthwise and channels first, on the fp32 cores",
        f"a thread has {pixel_box(c.columns, 1, c.rows)} of one channel",
        "a block copies its run of x into shared memory",
        "one",
        UNSPLIT,
        on_tensor_cores=False,
    )


def depthwise_banded_words(case: Case, c: depthwise_banded.Config) -> Description:
    return Description(
        "depthwise, as products with banded matrices, with mma.sync",
        f"{pixel_box(c.width, c.images, c.height)} by {c.channels} channels",
        PATCH,
        f"{ring(depthwise_banded.stream_of(case, c).slots, 'x')}, and the weights stay in registers",
        UNSPLIT,
    )


def depthwise_large_words(case: Case, c: depthwise_large.Config) -> Description:
    s = depthwise_large.Shape(case, c)
    return Description(
        "a large filter, "
        + ("as products with banded matrices, with mma.sync" if s.is_banded else "on the fp32 cores"),
        f"{pixel_box(s.tile_columns, 1, s.tile_rows)} of one channel",
        f"threads copy a patch of x into shared memory, for up to {s.pass_rows} x {s.pass_columns} taps",
        "one",
        UNSPLIT,
        on_tensor_cores=s.is_banded,
    )


def grouped_words(case: Case, c: grouped.Config) -> Description:
    stream = grouped.Shape(case, c).stream
    return Description(
        "narrow groups, as block-diagonal products with wgmma",
        f"{pixel_box(c.width, c.images, c.height)} by {stream.channels} channels, on {of_warpgroups(c.warpgroups)}",
        PATCH,
        f"{ring(stream.slots, 'x')}, and the weights stay resident",
        UNSPLIT,
    )


def narrow_wgrad_words(case: Case, c: narrow_wgrad.Config) -> Description:
    s = narrow_wgrad.Shape(case, c)
    return Description(
        "a product over the pixels for every 8 channels, with mma.sync",
        f"one plane of the filter, of {c.channels} channels, on {of_warpgroups(s.warpgroups)}",
        PATCH,
        ring(s.ring.slots, f"x and dy; a step takes {pixel_box(*s.box)}"),
        pixel_splits(s.splits),
    )
