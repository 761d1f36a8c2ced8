"""A sample's tensors as they lie in memory under a case's layout, with NaN all around and between them."""

import numpy as np

from convbench.algorithms.case import dense_strides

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
    """By tensor name. The image of `y` holds the expected output."""
    layout, y_shape = case.layout, case.problem.y_shape
    y_strides = (*dense_strides((*y_shape[:-1], layout.y_pitch))[:-1], 1)
    found = {
        "x": Image(sample.x, (*layout.x_strides, 1), layout.x_alignment),
        "w": Image(sample.w, dense_strides(sample.w.shape), layout.w_alignment),
        "y": Image(sample.y, y_strides, layout.y_alignment),
    }
    return found if sample.bias is None else found | {"bias": Image(sample.bias, (1,), sample.bias.itemsize)}


def mismatch(image, memory):
    """Empty if `memory` is the image exactly, else where it is not."""
    expected, found = image.memory.astype(np.float64), memory.astype(np.float64)
    wrong = (found != expected) & ~(np.isnan(found) & np.isnan(expected))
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
