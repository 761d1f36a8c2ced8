"""`convbench.matmul`"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product as pairs
from math import prod
from typing import NamedTuple

import numpy as np

from convbench.algorithms.tiling2d.estimates import matmul_tiles
from convbench.algorithms.tiling2d.matmul import Product, Stack, plan
from convbench.cuda.driver import describe
from convbench.errors import InputError
from convbench.library.arrays import arrays_for, compiler_traces
from convbench.library.arrays.base import UNREADABLE, Array, Arrays, Signatures
from convbench.library.call import CALLS_KEPT, Call, first_that_builds
from convbench.library.views import View
from convbench.plan.launch import Y
from convbench.problem import MAX_EXTENT, Axes

INPUTS = "a", "b"
BATCH_AXES = 2  # that the kernel walks


def matmul(a: Array, b: Array) -> Array:
    """The matrix product, with the shapes of `numpy.matmul` and fp32 sums, as a new dense array.

    The arrays are both CuPy's or both PyTorch's, of one dtype and on one GPU. It is enqueued on the current stream.
    """
    if compiler_traces(a):
        return _through_operator(a, b)
    arrays = arrays_for(type(a))
    try:
        addresses, signatures = arrays.read(INPUTS, (a, b))
    except UNREADABLE as error:
        if arrays.traced(a, b):
            return _through_operator(a, b)
        raise arrays.unreadable(error, INPUTS, (a, b)) from error
    return prepared_product(arrays, signatures).run((a, b), addresses)


def _through_operator(a: Array, b: Array) -> Array:
    from convbench.library import torch_operators

    return torch_operators.matmul(a, b)


def needs_gradient(name: str) -> InputError:
    return InputError(f"{name} requires grad, and matmul has no backward pass: detach it, or use torch.no_grad()")


class _Reading(NamedTuple):
    """A way for the kernel to read an operand."""

    copy: Axes | None  # the shape of a dense copy, if it reads one
    batch_strides: Axes  # for each of the result's batch axes
    stack: Stack  # but for its batch strides


def _matrices(view: View, depth_axis: int) -> View:
    """A vector as one row or one column."""
    if len(view.shape) > 1:
        return view
    return view._replace(shape=(1, *view.shape) if depth_axis == -1 else (*view.shape, 1), strides=view.strides * 2)


def _readings(view: View, depth_axis: int, batch: Axes) -> Iterator[_Reading]:
    """In place, if its matrices allow that; from a copy; and from a copy that is broadcast to the whole batch.

    A vector is always read in place.
    """
    line_axis = -1 if depth_axis == -2 else -2
    for copy in (None, view.shape, batch + view.shape[-2:]):
        source = view if copy is None else view.fresh(copy)
        strides = tuple(stride * (extent > 1) for extent, stride in zip(source.shape, source.strides, strict=True))
        along_depth = strides[depth_axis] == 1 or (view.shape[depth_axis] == 1 and strides[line_axis] != 1)
        if along_depth or strides[line_axis] == 1 or view.shape[line_axis] == 1:
            batch_strides = (0,) * (len(batch) + 2 - len(strides)) + strides[:-2]
            pitch = strides[line_axis if along_depth else depth_axis]
            yield _Reading(copy, batch_strides, Stack((0, 0), pitch, along_depth, source.alignment))


def _merged(batch: Axes, a: _Reading, b: _Reading) -> list[tuple[int, int, int]]:
    """(extent, a's stride, b's stride) of the fewest axes that walk the batch, and at least as many as the kernel's."""
    axes: list[tuple[int, int, int]] = []
    for extent, a_stride, b_stride in zip(batch, a.batch_strides, b.batch_strides, strict=True):
        if extent > 1:
            continues = axes and axes[-1][1:] == (extent * a_stride, extent * b_stride)
            axes.append((axes.pop()[0] * extent if continues else extent, a_stride, b_stride))
    return [(1, 0, 0)] * (BATCH_AXES - len(axes)) + axes


def _product(a: View, b: View, batch: Axes) -> tuple[Product, dict[str, Axes]]:
    """The product that copies the fewest elements, and its copies."""
    ways = pairs(_readings(a, -1, batch), _readings(b, -2, batch))
    left, right = min(
        (way for way in ways if len(_merged(batch, *way)) == BATCH_AXES),
        key=lambda way: sum(prod(reading.copy) for reading in way if reading.copy),
    )
    extents, a_strides, b_strides = zip(*_merged(batch, left, right), strict=True)
    stacks = left.stack._replace(batch_strides=a_strides), right.stack._replace(batch_strides=b_strides)
    copies = {name: reading.copy for name, reading in zip(INPUTS, (left, right), strict=True) if reading.copy}
    return Product(a.dtype, extents, a.shape[-2], b.shape[-1], a.shape[-1], *stacks), copies


@lru_cache(maxsize=CALLS_KEPT)
def prepared_product(arrays: Arrays, signatures: Signatures) -> Call:
    a, b = arrays.views(signatures).values()
    if tracked := arrays.tracked(signatures):
        raise needs_gradient(tracked[0])
    shapes = f"a has the shape {a.shape} and b {b.shape}"
    if not (a.shape and b.shape):
        raise InputError(f"{shapes}: each needs at least one axis")
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise InputError(f"{shapes}: their batch axes do not broadcast") from None
    results = {Y.role: a.fresh(batch + a.shape[-2:-1] + b.shape[1:][-1:])}
    a, b = _matrices(a, -1), _matrices(b, -2)
    if a.shape[-1] != b.shape[-2]:
        raise InputError(f"{shapes}: the inner extents {a.shape[-1]} and {b.shape[-2]} differ")
    if 0 in a.shape + b.shape:
        return Call(arrays, INPUTS, results, None, {})
    if max(a.shape[-2:] + b.shape[-2:]) > MAX_EXTENT:
        raise InputError(f"{shapes}: a matrix may have at most {MAX_EXTENT} rows and columns")

    device = describe(a.ordinal)
    product, copies = _product(a, b, batch)
    plans = (plan(product, device, tile) for tile in matmul_tiles(product, device))
    return Call(arrays, INPUTS, results, first_that_builds(plans, a.ordinal, (*INPUTS, *results)), copies)
