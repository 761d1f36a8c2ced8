"""An independent convolution in NumPy, and tensors of small integers on which every kernel must match it exactly."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
from scipy.special import expit, ndtr

from convbench.plan.case import DEFAULT_SLOPE, NO_EXTRAS

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "tf32": np.float32}
ACTIVATIONS = {  # as PyTorch defines them
    "none": lambda x, slope: x,
    "relu": lambda x, slope: np.maximum(x, 0),
    "relu6": lambda x, slope: np.clip(x, 0, 6),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "silu": lambda x, slope: x * expit(x),
    "gelu": lambda x, slope: x * ndtr(x),
    "gelu_tanh": lambda x, slope: x * expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)),
    "hardswish": lambda x, slope: x * np.clip(x + 3, 0, 6) / 6,
    "sigmoid": lambda x, slope: expit(x),
    "tanh": lambda x, slope: np.tanh(x),
}
EXACT_ACTIVATIONS = "none", "relu", "relu6", "leaky_relu"  # the last if its slope is a power of two


def _meetings(p, slid_over, windows):
    """For each tap: the parts of the tensor that the filter slides over, and of the windows, that it ties together."""
    for tap in np.ndindex(p.kernel):
        in_slid_over, in_windows = [slice(None)], [slice(None)]
        for axis, t in enumerate(tap):
            places = np.arange(windows[1 + axis]) * p.stride[axis] + t * p.dilation[axis] - p.padding[axis]
            inside = np.flatnonzero((places >= 0) & (places < slid_over[1 + axis]))
            if not len(inside):
                break
            in_slid_over.append(slice(places[inside[0]], places[inside[-1]] + 1, p.stride[axis]))
            in_windows.append(slice(inside[0], inside[-1] + 1))
        else:
            yield (slice(None), *tap), tuple(in_slid_over), tuple(in_windows)


def sums_of(p, x=None, w=None, dy=None):
    """The problem's y, dx or dw in fp64, before any epilogue. Padding takes no part in a product."""
    x, w, y = (
        np.zeros(shape) if each is None else each.astype(float)
        for each, shape in ((x, p.x_shape), (w, p.w_shape), (dy, p.y_shape))
    )
    result = {"forward": y, "dgrad": x, "wgrad": w}[p.direction]
    slid_over, windows = (y, x) if p.transposed else (x, y)

    def by_group(part):
        """[group][pixel][channel]"""
        return part.reshape(-1, p.groups, part.shape[-1] // p.groups).swapaxes(0, 1)

    for in_w, in_slid_over, in_windows in _meetings(p, slid_over.shape, windows.shape):
        tap, under, over = w[in_w], slid_over[in_slid_over], windows[in_windows]
        matrices = tap.reshape(p.groups, -1, tap.shape[-1])
        if result is w:
            tap += (by_group(over).swapaxes(1, 2) @ by_group(under)).reshape(tap.shape)
        elif result is windows:
            over += (by_group(under) @ matrices.swapaxes(1, 2)).swapaxes(0, 1).reshape(over.shape)
        else:
            under += (by_group(over) @ matrices).swapaxes(0, 1).reshape(under.shape)
    return result


def convolve(problem, x, w, bias=None):
    y = sums_of(problem, x, w)
    return y if bias is None else y + bias.astype(np.float64)


def finish(problem, sums, slope, scale=None, bias=None, residual=None):
    """The epilogue, in fp64."""
    with np.errstate(invalid="ignore"):
        y = sums if scale is None else sums * scale.astype(np.float64)
        y = y if bias is None else y + bias.astype(np.float64)
        y = y + residual.astype(np.float64) if problem.residual == "before" else y
        y = ACTIVATIONS[problem.activation](y, slope)
        return y + residual.astype(np.float64) if problem.residual == "after" else y


def solve(p, arrays, slope=DEFAULT_SLOPE):
    """The operands that a problem writes, by role and in their dtypes, from those that it reads."""
    read = {each.role: arrays[each.role] for each in p.operands if not each.written}
    with np.errstate(invalid="ignore", over="ignore"):
        sums = sums_of(p, *map(read.get, ("x", "w", "dy")))
        if p.direction == "forward":
            sums = finish(p, sums, slope, arrays.get("scale"), read.get("bias"), read.get("residual"))
        results = sums, read["dy"].reshape(-1, p.out_channels).sum(0, np.float64) if "dy" in read else None
        written = (each for each in p.operands if each.written)
        return {each.role: values.astype(DTYPES[each.dtype]) for each, values in zip(written, results, strict=False)}


class Sample(NamedTuple):
    """None stands for an operand that the problem lacks."""

    x: np.ndarray | None = None
    w: np.ndarray | None = None
    bias: np.ndarray | None = None
    y: np.ndarray | None = None
    scale: np.ndarray | None = None
    residual: np.ndarray | None = None
    dy: np.ndarray | None = None
    dx: np.ndarray | None = None
    dw: np.ndarray | None = None
    dbias: np.ndarray | None = None

    def solved(self, problem, extras):
        """With the results that follow from the rest."""
        return self._replace(**solve(problem, self._asdict(), extras.negative_slope))


def integer_sample(problem, seed=0, extras=NO_EXTRAS):
    """Sums of these are exact in fp32, so the output is the true one, rounded once."""
    random, arrays = np.random.default_rng(seed), {}
    for role, dtype, shape, written in problem.operands:
        if not written:
            arrays[role] = random.integers(-3, 4, shape).astype(DTYPES[(role == "bias" and extras.bias_dtype) or dtype])
    if extras.scale_dtype:
        scale = random.choice((-2, -1 / 8, 1 / 32, 1 / 4, 3), problem.out_channels)
        arrays["scale"] = scale.astype(DTYPES[extras.scale_dtype])
    return Sample(**arrays).solved(problem, extras)


def with_non_finite_values(problem, sample, extras=NO_EXTRAS):
    """A NaN and two infinities in x and in dy, and a NaN in the residual.

    One in w too, unless it would meet padding, where its effect is not defined.
    """
    random, sample = np.random.default_rng(0), Sample(*(None if each is None else each.copy() for each in sample))
    for pixels in (sample.x, sample.dy):
        if pixels is not None:
            pixels.flat[random.integers(pixels.size, size=3)] = np.nan, np.inf, -np.inf
    unpadded = problem.operation == "gather" and not any(problem.padding + problem.padding_end)
    if problem.w_shape[0] > 1 and unpadded:
        sample.w.flat[random.integers(sample.w.size)] = np.inf
    if sample.residual is not None:
        sample.residual.flat[random.integers(sample.residual.size)] = np.nan
    return sample.solved(problem, extras)


def tainted_weights(p, sample):
    """Those of a weight gradient that a non-finite value may reach: all taps of its channel."""
    x, dy = (~np.isfinite(each.astype(float)).all(axis=tuple(range(p.rank + 1))) for each in (sample.x, sample.dy))
    slid_over, windows = (dy, x) if p.transposed else (x, dy)
    pairs = windows.reshape(p.groups, -1, 1) | slid_over.reshape(p.groups, 1, -1)
    return np.broadcast_to(pairs.reshape(p.w_shape[0], *(1,) * p.rank, -1), p.w_shape)


def real_sample(problem, draw):
    """Its results are only room for them."""
    random = np.random.default_rng(0)
    return Sample(
        **{
            role: (np.zeros(shape) if written else draw(random, shape)).astype(DTYPES[dtype])
            for role, dtype, shape, written in problem.operands
        }
    )
