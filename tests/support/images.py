"""A sample's tensors as they lie in memory under a case's layout, with NaN all around and between them."""

import ml_dtypes
import numpy as np
from numpy_conv import EXACT_ACTIVATIONS

from convbench.plan.layout import Placement

MARGIN = 512  # elements


class Image:
    """`memory` is flat; the tensor starts at element `start` of it."""

    def __init__(self, values, strides, alignment_bytes):
        self.shape, self.strides = values.shape, strides
        self.start = MARGIN + alignment_bytes % 16 // values.itemsize
        span = sum((extent - 1) * stride for extent, stride in zip(values.shape, strides, strict=True)) + 1
        self.memory = np.full(self.start + span + MARGIN, np.nan, values.dtype)
        self.view(self.memory)[...] = values

    def view(self, memory):
        strides_bytes = [stride * memory.itemsize for stride in self.strides]
        return np.ndarray(self.shape, memory.dtype, memory.view(np.uint8), self.start * memory.itemsize, strides_bytes)


def images(case, sample):
    """By role. The image of a result holds what is expected."""
    layout = case.layout | dict.fromkeys(("scale", "bias", "dbias"), Placement((1,), 4))
    return {role: Image(getattr(sample, role), *layout[role]) for role, *_ in case.operands}


def mismatch(case, image, memory, may_be_nan=False):
    """Empty if `memory` is the image, else where it is not. Only a smooth activation may differ, in the last place."""
    expected, found = image.memory.astype(np.float64), memory.astype(np.float64)
    smooth = case.problem.activation not in EXACT_ACTIVATIONS
    last_place = max(float(ml_dtypes.finfo(memory.dtype).eps), 1e-6)
    wrong = ~np.isclose(found, expected, rtol=smooth * last_place, atol=smooth * 2e-6, equal_nan=True)
    image.view(wrong)[...] &= ~(may_be_nan & np.isnan(image.view(found)))
    if not wrong.any():
        return ""
    inside = np.argwhere(image.view(wrong))
    if not len(inside):
        return f"{wrong.sum()} elements outside the output were written"
    first = tuple(inside[0].tolist())
    return (
        f"{len(inside)} of {np.prod(image.shape)} outputs are wrong, from {first} to {tuple(inside[-1].tolist())}: "
        f"{image.view(found)[first]} for {image.view(expected)[first]}"
    )
