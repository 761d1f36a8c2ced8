"""Phrases that the descriptions of several kernels share, and those of the launches around a kernel."""

from convbench.algorithms.common import gathered_wgrad
from convbench.plan.case import Case
from convbench.plan.kernel import Description

AUXILIARY_LAUNCHES = {
    "transpose": "turns tensors, as between channels first and channels last",
    "finish_splits": "adds up the splits' sums, and has the epilogue",
    "repack": "copies inputs into rows of whole, aligned 16 bytes",
    "sum_partials": "adds up the splits' partial sums",
    "bias_gradient": "sums dy over its pixels",
}
UNSPLIT = "none"


def pixel_box(width: int, images: int, height: int) -> str:
    """Such as `128 pixels (8 wide, 8 high, in 2 images)`."""
    if images == height == 1:
        return f"{width} pixels"
    return f"{width * images * height} pixels ({width} wide, {height} high{f', in {images} images' * (images > 1)})"


def of_warpgroups(count: int) -> str:
    return "one warpgroup" if count == 1 else f"{count} warpgroups"


def ring(slots: int, holding: str) -> str:
    return f"one buffer for {holding}" if slots == 1 else f"a ring of {slots} for {holding}"


def pixel_splits(splits: int) -> str:
    return f"the pixels go {splits} ways, each with an fp32 copy of dw" if splits > 1 else UNSPLIT


def copied_by_threads(vector_bytes: int) -> str:
    return f"threads gather x, {vector_bytes} bytes at a time, by {'cp.async' if vector_bytes > 2 else 'plain loads'}"


def gathered_wgrad_words(case: Case, c: gathered_wgrad.Config, on_tensor_cores: bool) -> Description:
    s = gathered_wgrad.Shape(case, c)
    return Description(
        f"a product over the pixels, {'with mma.sync' if on_tensor_cores else 'on the fp32 cores'}",
        f"{c.channels} output channels by {c.columns} taps and input channels, on {c.threads // 32} warps",
        copied_by_threads(s.x_vector * case.element_bytes),
        f"{c.stages}, of {s.step_pixels} pixels each",
        pixel_splits(c.splits),
        on_tensor_cores,
    )
