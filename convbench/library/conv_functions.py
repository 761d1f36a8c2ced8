"""`convbench.conv`, `conv_transpose`, `conv_dgrad` and `conv_wgrad`. Each only names its arguments for `compute`."""

from typing import Any

from convbench.errors import InputError
from convbench.library.arguments import Options, named_arrays
from convbench.library.arrays.base import OUT_PAIR, Array
from convbench.library.conv import compute
from convbench.plan.case import DEFAULT_SLOPE
from convbench.problem import PerAxis


def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    padding_end: PerAxis | None = None,
    dilation: PerAxis = 1,
    groups: int = 1,
    tf32: bool = False,
    scale: Array | None = None,
    activation: str | None = None,
    negative_slope: float = DEFAULT_SLOPE,
    residual: Array | None = None,
    residual_after: bool = False,
    out: Array | None = None,
) -> Array:
    """Convolve x[N, *size, C] with w[K, *kernel, C / groups], giving y[N, *out_size, K].

        y = activation(scale[K] * convolution + bias[K] + residual)    in fp32, rounded once

    The arrays are all CuPy's or all PyTorch's, of one dtype and on one GPU. The work is enqueued on the current stream.
    `padding` goes before each axis, and after it too unless `padding_end` is given; it may be "same" or "valid".
    `tf32` allows tf32 products on float32 arrays, unless NVIDIA_TF32_OVERRIDE is 0.
    `scale` and `bias` may be float32 beside 16-bit arrays. `residual_after` adds the residual after the activation.
    Returns `out`, or a new dense array. On PyTorch's tensors it is differentiable, unless `out` is given.
    """
    options: tuple[Any, ...] = stride, padding, padding_end, dilation, groups, tf32
    if scale is not None or residual is not None or activation is not None:
        names, given = named_arrays(x, w, bias, out, scale, residual)
        options += activation, negative_slope, residual_after
        return compute(names, given, options)
    # The calls that are shortest of host time.
    if bias is None:
        if out is None:
            return compute(("x", "w"), (x, w), options)
        return compute(("x", "w", "out"), (x, w, out), options)
    if out is None:
        return compute(("x", "w", "bias"), (x, w, bias), options)
    return compute(("x", "w", "bias", "out"), (x, w, bias, out), options)


def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    padding_end: PerAxis | None = None,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    tf32: bool = False,
    scale: Array | None = None,
    activation: str | None = None,
    negative_slope: float = DEFAULT_SLOPE,
    residual: Array | None = None,
    residual_after: bool = False,
    out: Array | None = None,
) -> Array:
    """The transposed convolution of x[N, *size, C] with w[C, *kernel, K / groups], giving y[N, *out_size, K].

        out_size = (size - 1) * stride + (kernel - 1) * dilation + 1 + output_padding - padding - padding_end

    `padding` and `padding_end` are cut from the ends of each axis, and `output_padding` lengthens it, as in PyTorch.
    All else is as in `conv`.
    """
    layer = stride, padding, padding_end, dilation, groups, tf32
    options = Options(*layer, activation, negative_slope, residual_after, True, output_padding)
    return compute(*named_arrays(x, w, bias, out, scale, residual), options)


def conv_dgrad(
    dy: Array,
    w: Array,
    size: PerAxis,
    *,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    padding_end: PerAxis | None = None,
    dilation: PerAxis = 1,
    groups: int = 1,
    tf32: bool = False,
    transposed: bool = False,
    output_padding: PerAxis = 0,
    out: Array | None = None,
) -> Array:
    """The gradient dx[N, *size, C] of a layer's input, from the gradient dy[N, *out_size, K] of its output.

    `w` and the options are the layer's own: those of `conv`, or with `transposed` those of `conv_transpose`.
    Returns `out`, or a new dense array.
    """
    layer = stride, padding, padding_end, dilation, groups, tf32
    options = Options(*layer, transposed=transposed, output_padding=output_padding, direction="dgrad", size=size)
    if out is None:
        return compute(("dy", "w"), (dy, w), options)
    return compute(("dy", "w", "out"), (dy, w, out), options)


def conv_wgrad(
    x: Array,
    dy: Array,
    kernel: PerAxis,
    *,
    bias: bool = False,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    padding_end: PerAxis | None = None,
    dilation: PerAxis = 1,
    groups: int = 1,
    tf32: bool = False,
    transposed: bool = False,
    output_padding: PerAxis = 0,
    out: Array | tuple[Array, Array] | None = None,
) -> Array | tuple[Array, Array]:
    """The gradient dw of a layer's weights, from its input x[N, *size, C] and its output's gradient dy.

    `kernel` has the filter's extents. The options are the layer's own: those of `conv`, or with `transposed` those of
    `conv_transpose`. dw has the shape that w has there. Returns `out`, or a new dense array.
    With `bias`, the result and `out` are the pair (dw, dbias), where dbias[K] is always float32.
    """
    layer = stride, padding, padding_end, dilation, groups, tf32
    options = Options(
        *layer, transposed=transposed, output_padding=output_padding, direction="wgrad", kernel=kernel, bias=bias
    )
    if out is None:
        return compute(("x", "dy"), (x, dy), options)
    if not bias:
        return compute(("x", "dy", "out"), (x, dy, out), options)
    if not isinstance(out, (tuple, list)) or len(out) != len(OUT_PAIR):
        raise InputError("out: with bias=True, expected the pair (dw, dbias)")
    return compute(("x", "dy", *OUT_PAIR), (x, dy, *out), options)
