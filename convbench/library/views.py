"""A tensor as geometry: which ones the kernels read in place, and whether two share memory."""

from math import gcd, prod
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from convbench.plan.sizes import CHUNK_BYTES, dense_strides
from convbench.problem import ELEMENT_BYTES, Axes

OVERLAP_EFFORT = 1_000_000  # candidate solutions that NumPy may try
ANY_ADDRESS = 1 << 60


class View(NamedTuple):
    shape: Axes
    strides: Axes  # elements
    dtype: str
    ordinal: int
    alignment: int  # the largest power of two, up to 16, that divides the address

    @staticmethod
    def alignment_of(address: int) -> int:
        return gcd(address, CHUNK_BYTES)

    def fresh(self, shape: Axes | None = None) -> "View":
        """A new dense tensor of this dtype, on this device."""
        shape = self.shape if shape is None else shape
        return View(shape, dense_strides(shape), self.dtype, self.ordinal, CHUNK_BYTES)

    @property
    def steps(self) -> Axes:
        """The strides, where one that is never applied has the value that it would have in a dense tensor."""
        steps, packed = [], 1
        for extent, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            steps.append(stride if extent > 1 else packed)
            packed = steps[-1] * extent
        return tuple(steps[::-1])

    @property
    def dense(self) -> bool:
        return self.steps == dense_strides(self.shape)

    @property
    def pixel_strides(self) -> Axes | None:
        """Of all axes but the channels, if the channels are contiguous and every stride is positive."""
        steps = self.steps
        return steps[:-1] if steps[-1] == 1 and min(steps) > 0 else None

    @property
    def pixel_pitch(self) -> int | None:
        """The distance from each pixel to the next, if it is the same throughout and channels are contiguous."""
        strides = self.pixel_strides
        if strides is None:
            return None
        axes = [(stride, prod(self.shape[i + 1 : -1])) for i, stride in enumerate(strides) if self.shape[i] > 1]
        pitch = axes[-1][0] if axes else self.shape[-1]
        return pitch if all(stride == pitch * pixels for stride, pixels in axes) else None

    @property
    def lies_as_planes(self) -> bool:
        """Whether it is channels first: each channel's pixels are contiguous, and the other strides are positive."""
        if len(self.shape) < 3:
            return False
        plane, steps = self._replace(shape=self.shape[1:-1], strides=self.strides[1:-1]), self.steps
        return plane.dense and steps[0] > 0 and steps[-1] > 1

    @property
    def span_bytes(self) -> tuple[int, int]:
        """From the address, the offset of the lowest byte and of the one after the highest."""
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(0, reach) for reach in reaches), sum(max(0, reach) for reach in reaches) + 1
        return low * ELEMENT_BYTES[self.dtype], high * ELEMENT_BYTES[self.dtype]

    @property
    def may_overlap_itself(self) -> bool:
        """False for whatever slicing, permuting and flipping can make of a dense tensor."""
        reach = 0
        for stride, extent in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if extent > 1 and stride <= reach:
                return True
            reach += (extent - 1) * stride
        return False


def _phantom(view: View, address: int) -> np.ndarray:
    """An array for NumPy to reason about. Its memory is never touched."""
    size = ELEMENT_BYTES[view.dtype]
    strides = tuple(stride * size for stride in view.strides)
    interface = {"version": 3, "shape": view.shape, "strides": strides, "typestr": f"|V{size}", "data": (address, True)}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def share_memory(a: View, b: View, distance_bytes: int) -> bool:
    """Whether any byte is in both, where b's address is that much higher than a's. True if it is too hard to tell."""
    try:
        pair = _phantom(a, ANY_ADDRESS), _phantom(b, ANY_ADDRESS + distance_bytes)
        return np.shares_memory(*pair, max_work=OVERLAP_EFFORT)  # type: ignore[call-overload, arg-type]
    except np.exceptions.TooHardError:
        return True


def overlap_unevenly(a: View, b: View, distance_bytes: int) -> bool:
    """Whether two tensors of one shape share memory in any way but element for element."""
    return (distance_bytes != 0 or a.steps != b.steps) and share_memory(a, b, distance_bytes)
