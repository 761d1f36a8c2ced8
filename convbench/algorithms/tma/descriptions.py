"""`tma`'s candidates in words."""

from convbench.algorithms.common.descriptions import UNSPLIT, of_warpgroups, pixel_box, pixel_splits, ring
from convbench.algorithms.tma import shape, tma_thin, tma_thin_wgrad, wgrad_shape
from convbench.algorithms.tma.patch import HALO, Fetch
from convbench.plan.case import Case
from convbench.plan.kernel import Description
from convbench.plan.sizes import K_STEP_BYTES

FETCHES = {
    Fetch.BOX: "TMA loads a box of x for each tap",
    Fetch.HALO_HIGH: "TMA loads a box of x with its halo above and below",
    Fetch.HALO_WIDE: "TMA loads a box of x with its halo left and right",
    HALO: "TMA loads a box of x with its halo all round",
    Fetch.RUN: "TMA's im2col mode loads a run of pixels for each tap",
}


def _instruction(case: Case) -> str:
    return "three tf32 wgmmas a product" if case.problem.dtype == "f32" else "wgmma"


def _fetch_words(s: shape.Shape) -> str:
    c = s.config
    halo_wide = Fetch.HALO_WIDE if s.taps_on_n > 1 else 0
    words = FETCHES[c.fetch & (HALO | Fetch.RUN) | halo_wide]
    if s.gemm.x_planes:
        words = "TMA loads x as it lies, channels first"
    if c.multicast > 1:
        words += f", multicast to {c.multicast} blocks"
    if (taps := s.shifted * s.taps_on_n) > 1:
        words += f"; one load serves up to {taps} taps" if s.patch.ragged else f"; one load serves {taps} taps"
    if s.taps_on_n > 1:
        words += "; a product takes a row of taps"
    if s.skips:
        words += "; a tile skips the taps that lie in the padding"
    return words


def tma_words(case: Case, c: shape.Config) -> Description:
    s = shape.shape_of(case, c)
    consumers = of_warpgroups(c.warpgroups) + (", and two such take turns" if c.consumers > 1 else "")
    weights = "the weights stay resident" if s.resident else ring(s.w_slots, "w")
    weights += f", multicast to {c.w_multicast} blocks" if c.w_multicast > 1 else ""
    slice_channels = s.gemm.k_steps * K_STEP_BYTES // case.element_bytes
    return Description(
        f"implicit GEMM with {_instruction(case)}, {'pixels' if c.pixels_on_m else 'channels'} on M",
        f"{pixel_box(c.width, c.images, c.height)} by {s.w_rows // s.taps_on_n} channels, on {consumers}",
        _fetch_words(s),
        f"{ring(s.x_slots, 'x')}, and {weights}; a step takes {slice_channels} input channels",
        f"{c.split_k} blocks of a cluster share a tile's depth (split-K)" if c.split_k > 1 else UNSPLIT,
    )


def tma_thin_words(case: Case, c: tma_thin.Config) -> Description:
    stream = tma_thin.Shape(case, c).stream
    return Description(
        f"implicit GEMM of few or unaligned input channels with {_instruction(case)}",
        f"{pixel_box(c.width, 1, stream.tiling.height)} by {c.channels} channels, on {of_warpgroups(c.warpgroups)}",
        "TMA loads a patch of x as raw rows, and threads pick each tap from it",
        f"{ring(stream.slots, 'x')}, and the weights stay resident",
        UNSPLIT,
    )


def tma_wgrad_words(case: Case, c: wgrad_shape.Config) -> Description:
    s = wgrad_shape.Shape(wgrad_shape.product_of(case), c)
    rows, columns = wgrad_shape.PRODUCT_ROWS * c.down, s.n * c.across
    fetch = FETCHES[Fetch.BOX]
    if c.shifts:
        fetch = f"TMA loads a box of x with its halo; one load serves {c.panels} taps"
    if c.multicast > 1:
        fetch += f"; {'x' if c.shares_x else 'dy'} is multicast to {c.multicast} blocks"
    splits = [pixel_splits(c.splits)] * (c.splits > 1)
    splits += [f"{c.split_k} blocks of a cluster share a tile's pixels (split-K)"] * (c.split_k > 1)
    return Description(
        "a product over the pixels, with wgmma",
        f"{rows} output channels by {columns} taps and input channels, on {of_warpgroups(s.warpgroups)}",
        fetch,
        ring(s.ring.slots, f"x and dy; a step takes {pixel_box(*c.box)}"),
        "; ".join(splits) or UNSPLIT,
    )


def tma_thin_wgrad_words(case: Case, c: tma_thin_wgrad.Config) -> Description:
    form = tma_thin_wgrad.thin_form(case)
    s, thin = tma_thin_wgrad.Shape(form, c), "x" if form.x == case.x else "dy"
    rows = 64 * c.warpgroups * c.m_repeats
    return Description(
        f"a product over the pixels with wgmma, for a few channels of {thin}",
        f"{rows} taps and such channels by {c.channels} of the others, on {of_warpgroups(c.warpgroups)}",
        f"TMA loads a patch of {thin} as raw rows, and threads pick each tap from it",
        ring(s.ring.slots, f"x and dy; a step takes {pixel_box(*s.box)}"),
        pixel_splits(s.splits),
    )
