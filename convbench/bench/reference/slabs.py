"""A large problem cut into slabs, so that its reference needs fp32 copies of only a little at a time. Needs no GPU."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any, NamedTuple

from convbench.algorithms.instruments.sides import Sides
from convbench.plan.sizes import ceil_div, dense_strides, evened
from convbench.problem import Axes, Operand, Problem

MAX_ELEMENTS = 1 << 29  # of a slab's image and windows together
MAX_PIXELS = 1 << 16  # that a slab of a weight gradient sums over: a longer sum in fp32 would round too much

Tensors = Mapping[str, Any]  # by role, each in its shape: NumPy's or CuPy's


class Slab(NamedTuple):
    """A box of each operand, as a problem of its own. Where a box reaches beyond its tensor, it holds zeros."""

    problem: Problem
    corners: Mapping[str, Axes]  # where each box starts on the leading axes, by role. On the others it is whole
    surplus: int = 0  # outputs that come before those that are wanted

    def inputs(self, tensors: Tensors, arrays: Any) -> Tensors:
        """Its boxes of the whole problem's tensors, in fp32. `arrays` is their module."""
        return {each.role: self._box(each, tensors[each.role], arrays) for each in Sides.of(self.problem).inputs}

    def _box(self, operand: Operand, whole: Any, arrays: Any) -> Any:
        corner = self.corners[operand.role]
        if operand.shape == whole.shape and not any(corner):
            return whole.astype(arrays.float32, copy=False)
        in_box, in_whole = [], []
        for start, extent, size in zip(corner, operand.shape, whole.shape, strict=False):
            first = max(0, start)
            stop = max(first, min(size, start + extent))
            in_box.append(slice(first - start, stop - start))
            in_whole.append(slice(first, stop))
        box = arrays.zeros(operand.shape, arrays.float32)
        box[tuple(in_box)] = whole[tuple(in_whole)]
        return box


@dataclass(frozen=True, eq=False)
class Part:
    """Outputs that follow each other in memory, and the slabs whose results add up to them."""

    role: str
    first: int
    shape: Axes
    slabs: tuple[Slab, ...]  # all of one problem. A bias gradient has none

    @property
    def outputs(self) -> range:
        return range(self.first, self.first + prod(self.shape))

    def sums(self, compute: Callable[[Slab], Any]) -> Any:
        """`compute` gives a slab's result, as one row."""
        first, *others = self.slabs
        sums = compute(first)
        for slab in others:
            sums += compute(slab)
        count = len(self.outputs)
        return sums if sums.size == count else sums[first.surplus : first.surplus + count].copy()


def _cut_side(p: Problem) -> Operand:
    """The tensor whose pixels are shared out among the slabs. Extents and starts are its own."""
    sides = Sides.of(p)
    return sides.image if p.operation == "scatter" else sides.windows


def _slab_problem(p: Problem, extents: Axes) -> Problem:
    """For so many pixels on the leading axes. Those axes lose their padding to the boxes."""
    batch, *windows = extents
    cut = len(windows)
    if p.operation == "scatter":  # enough windows to begin a reach before the pixels, and to end after them
        windows = [
            1 + ceil_div(n + p.reach[axis] + p.stride[axis] - 3, p.stride[axis]) for axis, n in enumerate(windows)
        ]
    image = [(n - 1) * p.stride[axis] + p.reach[axis] for axis, n in enumerate(windows)]
    return replace(
        p,
        batch=batch,
        size=(*(windows if p.transposed else image), *p.size[cut:]),
        padding=(0,) * cut + p.padding[cut:],
        padding_end=(0,) * cut + p.padding_end[cut:],
        output_padding=(0,) * cut + p.output_padding[cut:],
        bias=False,
        activation="none",
        residual="none",
    )


def _extents(p: Problem, most_elements: int, most_pixels: int) -> Axes:
    """Of a slab, on the fewest leading axes that must be cut: 1 on all of them but the last."""

    def fits(extents: Axes) -> bool:
        slab = _slab_problem(p, extents)
        is_short = p.operation != "wgrad" or slab.depth <= most_pixels
        return is_short and prod(slab.x_shape) + prod(slab.y_shape) <= most_elements

    ones = next(((1,) * axis for axis in range(p.rank) if fits((1,) * (axis + 1))), (1,) * p.rank)
    length = _cut_side(p).shape[len(ones)]
    most = bisect_left(range(1, length + 1), True, key=lambda extent: not fits((*ones, extent)))
    return *ones, evened(length, max(1, most))


def _slab(p: Problem, own: Problem, start: Axes) -> Slab:
    sides, (batch, *at) = Sides.of(p), start
    windows = at
    if p.operation == "scatter":
        windows = [(i + p.padding[axis] - p.reach[axis] + 1) // p.stride[axis] for axis, i in enumerate(at)]
    image = batch, *(i * p.stride[axis] - p.padding[axis] for axis, i in enumerate(windows))
    corners = {sides.image.role: image, sides.filter.role: (), sides.windows.role: (batch, *windows)}
    cut = _cut_side(own)
    return Slab(own, corners, _offset(start, cut.shape) - _offset(corners[cut.role], cut.shape))


def _offset(corner: Axes, shape: Axes) -> int:
    return sum(index * stride for index, stride in zip(corner, dense_strides(shape), strict=False))


def parts(p: Problem, most_elements: int = MAX_ELEMENTS, most_pixels: int = MAX_PIXELS) -> list[Part]:
    """They cover each written operand in order. All their slabs are the same problem, so one plan computes them."""
    extents, result = _extents(p, most_elements, most_pixels), Sides.of(p).result
    own, lengths = _slab_problem(p, extents), _cut_side(p).shape
    starts = [range(0, length, extent) for extent, length in zip(extents, lengths, strict=False)]
    if p.operation == "wgrad":
        dw = Part(result.role, 0, result.shape, tuple(_slab(p, own, start) for start in product(*starts)))
        return [dw, Part("dbias", 0, (p.out_channels,), ())] if p.bias else [dw]

    found = []
    for start in product(*starts):
        inside = (min(extent, length - i) for extent, length, i in zip(extents, lengths, start, strict=False))
        shape = *inside, *result.shape[len(extents) :]
        found.append(Part(result.role, _offset(start, result.shape), shape, (_slab(p, own, start),)))
    return found
