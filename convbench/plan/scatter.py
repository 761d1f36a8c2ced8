"""A scatter, such as a data gradient, as forward convolutions of stride 1: one for each phase of its output.

Output i of an axis takes tap t from input (i + padding - t x dilation) / stride, where that is whole. So the outputs
that lie a stride apart, a phase, all take the same taps. kernels/common/scatter.cuh numbers the phases in the same way.
"""

from itertools import product
from math import gcd, prod
from typing import NamedTuple

from convbench.plan.sizes import ceil_div
from convbench.problem import Axes


class ScatterAxis(NamedTuple):
    extent: int = 1  # of the output
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0

    @property
    def tap_step(self) -> int:
        """From one of a phase's taps to the next, in the filter."""
        return self.stride // gcd(self.stride, self.dilation)

    @property
    def gap(self) -> int:
        """The same in the input: a phase's dilation."""
        return self.dilation // gcd(self.stride, self.dilation)

    def phase_taps(self, phase: int) -> int:
        """Phase 0 has the most. One with none gives zeros."""
        return ceil_div(self.taps - phase, self.tap_step) if phase < min(self.taps, self.tap_step) else 0

    @property
    def phase_extent(self) -> int:
        """Of the longest phase."""
        return ceil_div(self.extent, self.stride)

    @property
    def first_padding(self) -> int:
        """Of phase 0. It may be negative."""
        return (self.phase_taps(0) - 1) * self.gap - ceil_div(self.padding, self.stride)


class Scatter(NamedTuple):
    deep: ScatterAxis
    high: ScatterAxis
    wide: ScatterAxis

    @property
    def extents(self) -> Axes:
        return tuple(axis.extent for axis in self)

    @property
    def strides(self) -> Axes:
        return tuple(axis.stride for axis in self)

    @property
    def taps(self) -> int:
        """Of the whole filter."""
        return prod(axis.taps for axis in self)

    @property
    def phases(self) -> int:
        return prod(self.strides)

    @property
    def uneven(self) -> bool:
        """Whether some phases have fewer taps than others."""
        return any(axis.phase_taps(axis.stride - 1) < axis.phase_taps(0) for axis in self)

    def phase_taps(self) -> list[int]:
        """In the order of the phases' numbers."""
        return [prod(taps) for taps in product(*(map(axis.phase_taps, range(axis.stride)) for axis in self))]
