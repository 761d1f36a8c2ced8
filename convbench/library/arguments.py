"""A convolution call's arguments, checked: its options, and the problem that they make with its arrays."""

from collections.abc import Hashable, Mapping
from math import isfinite
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from convbench.errors import InputError
from convbench.library.arrays.base import CHANNEL_TERMS, OUT_PAIR, Array
from convbench.library.views import View
from convbench.plan.case import DEFAULT_SLOPE, Extras
from convbench.problem import Problem
from convbench.problem_values import per_axis, whole

OUT_NAMES = "out", *OUT_PAIR


class Options(NamedTuple):
    """All that a call has beside its arrays, as the caller spelt it.

    A call that is short of host time gives a plain tuple of the first few.
    """

    stride: Any
    padding: Any
    padding_end: Any
    dilation: Any
    groups: Any
    tf32: Any
    activation: Any = None
    negative_slope: Any = DEFAULT_SLOPE
    residual_after: Any = False
    transposed: Any = False
    output_padding: Any = 0
    direction: str = "forward"
    size: Any = None  # of x, where no array shows it
    kernel: Any = None  # of w, likewise
    bias: Any = False  # whether a weight gradient comes with the bias's


class Request(NamedTuple):
    """What a call asks for. Its arrays go by their roles."""

    problem: Problem  # with a batch of one for an empty batch
    extras: Extras
    inputs: dict[str, View]
    results: dict[str, View]  # the caller's, or else new dense ones
    out_names: list[str]  # the arguments that hold the results, if any do


def named_arrays(
    x: Array, w: Array, bias: Array | None, out: Array | None, scale: Array | None = None, residual: Array | None = None
) -> tuple[tuple[str, ...], tuple[Array, ...]]:
    """The arrays that a forward call has, with the names of their arguments: the inputs, and then `out`."""
    names: tuple[str, ...]
    given: tuple[Array, ...]
    names, given = (("x", "w"), (x, w)) if bias is None else (("x", "w", "bias"), (x, w, bias))
    if scale is not None:
        names, given = (*names, "scale"), (*given, scale)
    if residual is not None:
        names, given = (*names, "residual"), (*given, residual)
    return (names, given) if out is None else ((*names, "out"), (*given, out))


def hashable(name: str, value: Any) -> Hashable:
    """An option that was given as a list or an array, as a tuple."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    plain = tuple(plain) if isinstance(plain, list) else plain
    try:
        hash(plain)
    except TypeError:
        raise InputError(f"{name}: expected one value, or a flat list of numbers; got {value!r}") from None
    return plain


def _check_flags(options: Options) -> None:
    for name in ("tf32", "residual_after", "transposed", "bias"):
        flag = getattr(options, name)
        if not (isinstance(flag, Real | np.bool_) and flag in (False, True)):
            raise InputError(f"{name}: expected True or False, got {flag!r}")


def _channels(views: Mapping[str, View], groups: int, transposed: bool) -> tuple[int, int]:
    """The layer's, in and out."""
    if "w" not in views:
        return views["x"].shape[-1], views["dy"].shape[-1]
    w = views["w"].shape
    in_channels, out_channels = (w[0], w[-1] * groups) if transposed else (w[-1] * groups, w[0])
    name, expected = ("x", in_channels) if "x" in views else ("dy", out_channels)
    if (shape := views[name].shape)[-1] != expected:
        x_form = "x[N, *size, C]" if name == "x" else "dy[N, *out_size, K]"
        w_form = "w[C, *kernel, K / groups]" if transposed else "w[K, *kernel, C / groups]"
        raise InputError(
            f"{name} {shape} has {shape[-1]} channels, but w {w} with groups={groups} takes {expected}. "
            f"Shapes are channels last: {x_form} and {w_form}"
        )
    return in_channels, out_channels


def _problem(views: Mapping[str, View], options: Options, tf32_allowed: bool) -> Problem:
    (first_name, first), (second_name, second), *_ = views.items()
    rank = len(first.shape) - 2
    if not 1 <= rank <= 3:
        expected = "[batch, one to three spatial axes, channels]"
        raise InputError(f"{first_name} has the shape {first.shape}: expected {expected}")
    if len(second.shape) != rank + 2:
        raise InputError(f"{second_name} has the shape {second.shape}: expected {rank + 2} axes, as {first_name} has")
    _check_flags(options)
    in_channels, out_channels = _channels(views, whole("groups", options.groups), options.transposed)
    return Problem(
        dtype="tf32" if options.tf32 and tf32_allowed and first.dtype == "f32" else first.dtype,
        batch=max(1, first.shape[0]),
        in_channels=in_channels,
        out_channels=out_channels,
        size=views["x"].shape[1:-1] if "x" in views else per_axis("size", options.size, rank),
        kernel=views["w"].shape[1:-1] if "w" in views else options.kernel,
        stride=options.stride,
        padding=options.padding,
        padding_end=options.padding_end,
        dilation=options.dilation,
        groups=options.groups,
        bias="bias" in views or bool(options.bias),
        direction=options.direction,
        transposed=bool(options.transposed),
        output_padding=options.output_padding,
        activation="none" if options.activation is None else options.activation,
        residual="none" if "residual" not in views else "after" if options.residual_after else "before",
    )


def _extras(views: Mapping[str, View], negative_slope: Any) -> Extras:
    if not (isinstance(negative_slope, Real) and isfinite(negative_slope)):
        raise InputError(f"negative_slope: expected a finite number, got {negative_slope!r}")
    scale_dtype, bias_dtype = (views[name].dtype if name in views else None for name in CHANNEL_TERMS)
    return Extras(scale_dtype, bias_dtype, float(negative_slope))


def _check_out(name: str, out: View, result: View) -> None:
    if out.shape != result.shape:
        raise InputError(f"{name} has the shape {out.shape}: expected {result.shape}")
    if out.dtype != result.dtype:
        raise InputError(f"{name} is {out.dtype}: expected {result.dtype}")
    if 0 not in out.shape and out.may_overlap_itself:
        raise InputError(f"{name} overlaps itself: it has the shape {out.shape} and the strides {out.strides}")


def request_of(views: Mapping[str, View], options: Options, tf32_allowed: bool) -> Request:
    """`views` go by the names of their arguments. An input's is its role."""
    problem, extras = _problem(views, options, tf32_allowed), _extras(views, options.negative_slope)
    first = next(iter(views.values()))
    shapes = {"scale": (problem.out_channels,)} | {each.role: each.shape for each in problem.operands}
    for role in shapes.keys() & {"x", "dx", "y", "dy", "residual"}:  # the batch may be empty
        shapes[role] = first.shape[0], *shapes[role][1:]

    inputs = {name: view for name, view in views.items() if name not in OUT_NAMES}
    for role, view in inputs.items():
        if view.shape != shapes[role]:
            origin = f", which is that of y in the layer {problem.summary}" if role == "dy" else ""
            raise InputError(f"{role} has the shape {view.shape}: expected {shapes[role]}{origin}")

    results = {
        each.role: first.fresh(shapes[each.role])._replace(dtype="f32" if each.dtype == "tf32" else each.dtype)
        for each in problem.operands
        if each.written
    }
    out_names = [name for name in views if name in OUT_NAMES]
    for name, role in zip(out_names, results, strict=False):
        _check_out(name, views[name], results[role])
        results[role] = views[name]
    return Request(problem, extras, inputs, results, out_names)
