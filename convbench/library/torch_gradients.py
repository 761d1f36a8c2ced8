"""The convolution calls as nodes of PyTorch's autograd.

A layer ties three tensors together: x, w and y. Each call takes two of them and gives the third, and is linear in both.
So its gradients are the other two calls, and those are differentiable in turn.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

from convbench.errors import InputError
from convbench.library.arguments import Options, named_arrays
from convbench.library.arrays.base import CHANNEL_TERMS
from convbench.library.arrays.torch import is_tracked
from convbench.library.conv import compute
from convbench.library.conv_functions import conv_dgrad, conv_wgrad
from convbench.problem_values import word

aten = torch.ops.aten

# The options that a layer's three calls share.
LAYER_OPTIONS = "stride", "padding", "padding_end", "dilation", "groups", "tf32", "transposed", "output_padding"

# As functions of a tensor and the negative slope.
ACTIVATIONS: dict[str, Callable[[Any, float], Any]] = {
    "none": lambda z, _: z,
    "relu": lambda z, _: functional.relu(z),
    "relu6": lambda z, _: functional.relu6(z),
    "leaky_relu": functional.leaky_relu,
    "silu": lambda z, _: functional.silu(z),
    "gelu": lambda z, _: functional.gelu(z),
    "gelu_tanh": lambda z, _: functional.gelu(z, approximate="tanh"),
    "hardswish": lambda z, _: functional.hardswish(z),
    "sigmoid": lambda z, _: torch.sigmoid(z),
    "tanh": lambda z, _: torch.tanh(z),
}
# The gradient before an activation as a function of dy, y and the negative slope, where y is enough to tell.
GRADIENTS_FROM_Y: dict[str, Callable[[Any, Any, float], Any]] = {
    "none": lambda dy, y, _: dy,
    "relu": lambda dy, y, _: aten.threshold_backward(dy, y, 0),
    "relu6": lambda dy, y, _: aten.hardtanh_backward(dy, y, 0, 6),
    "leaky_relu": lambda dy, y, slope: aten.leaky_relu_backward(dy, y, slope, False),  # while y keeps the sign
    "sigmoid": lambda dy, y, _: aten.sigmoid_backward(dy, y),
    "tanh": lambda dy, y, _: aten.tanh_backward(dy, y),
}


def out_has_no_gradient(name: str) -> InputError:
    return InputError(
        f"{name} requires grad, and a call with `out` is not differentiable: "
        "leave `out` out, detach the tensor, or call under torch.no_grad()"
    )


def check_fits(name: str, tensor: Any, result: Any) -> None:
    """For a tensor that meets a result outside the kernel, where PyTorch would broadcast it and promote it."""
    shape = result.shape[-1:] if name in CHANNEL_TERMS else result.shape
    dtypes = (result.dtype, torch.float32) if name in CHANNEL_TERMS else (result.dtype,)
    if tensor.shape != shape or tensor.dtype not in dtypes or tensor.device != result.device:
        raise InputError(f"{name}: expected the shape {tuple(shape)}, and {result.dtype} on {result.device}")


def _layer(options: Options) -> dict[str, Any]:
    return {name: getattr(options, name) for name in LAYER_OPTIONS}


def _output(x: Any, w: Any, bias: Any, layer: Mapping[str, Any]) -> Any:
    """Of a plain or a transposed layer."""
    return compute(*named_arrays(x, w, bias, None), Options(**layer))


def _readable(gradient: Any) -> Any:
    """Dense if it is broadcast or its channels are not contiguous. Each call that reads it would copy it otherwise."""
    return gradient if gradient.stride(-1) == 1 and 0 not in gradient.stride() else gradient.contiguous()


class _Forward(torch.autograd.Function):  # type: ignore[misc]
    """One fused call. Its activation is among GRADIENTS_FROM_Y and comes last, and its scale needs no gradient."""

    @staticmethod
    def forward(ctx: Any, x: Any, w: Any, bias: Any, scale: Any, residual: Any, options: Options) -> Any:
        y = compute(*named_arrays(x, w, bias, None, scale, residual), options)
        needs_x, needs_w, *_ = ctx.needs_input_grad
        activated = options.activation != "none"
        ctx.save_for_backward(x if needs_w else None, w if needs_x else None, scale, y if activated else None)
        ctx.options, ctx.size, ctx.kernel = options, x.shape[1:-1], w.shape[1:-1]
        return y

    @staticmethod
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        """Autograd casts the bias's gradient, which is f32 here, to the bias's dtype."""
        (x, w, scale, y), options, layer = ctx.saved_tensors, ctx.options, _layer(ctx.options)
        needs_x, needs_w, needs_bias, _, needs_residual, _ = ctx.needs_input_grad
        dz = GRADIENTS_FROM_Y[options.activation](dy, y, options.negative_slope)
        dx = dw = dbias = None
        if needs_x or needs_w:
            dsums = _readable(dz if scale is None else (dz * scale).to(dz.dtype))
        if needs_x:
            dx = conv_dgrad(dsums, w, ctx.size, **layer)
        if needs_w and needs_bias and scale is None:
            dw, dbias = conv_wgrad(x, dsums, ctx.kernel, bias=True, **layer)
        elif needs_w:
            dw = conv_wgrad(x, dsums, ctx.kernel, **layer)
        if needs_bias and dbias is None:
            dbias = dz.sum(tuple(range(dz.dim() - 1)), dtype=torch.float32)
        return dx, dw, dbias, None, dz if needs_residual else None, None


class _DataGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, dy: Any, w: Any, options: Options) -> Any:
        needs_dy, needs_w, _ = ctx.needs_input_grad
        ctx.save_for_backward(dy if needs_w else None, w if needs_dy else None)
        ctx.layer, ctx.kernel = _layer(options), w.shape[1:-1]
        return compute(("dy", "w"), (dy, w), options)

    @staticmethod
    def backward(ctx: Any, x: Any) -> tuple[Any, ...]:
        """The gradient of dx takes the place of x."""
        (dy, w), (needs_dy, needs_w, _), x = ctx.saved_tensors, ctx.needs_input_grad, _readable(x)
        of_dy = _output(x, w, None, ctx.layer) if needs_dy else None
        of_w = conv_wgrad(x, dy, ctx.kernel, **ctx.layer) if needs_w else None
        return of_dy, of_w, None


class _WeightGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, dy: Any, options: Options) -> Any:
        needs_x, needs_dy, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if needs_dy else None, dy if needs_x else None)
        ctx.layer, ctx.size = _layer(options), x.shape[1:-1]
        return compute(("x", "dy"), (x, dy), options)

    @staticmethod
    def backward(ctx: Any, w: Any, bias: Any = None) -> tuple[Any, ...]:
        """The gradients of dw and dbias take the places of w and the bias."""
        (x, dy), (needs_x, needs_dy, _) = ctx.saved_tensors, ctx.needs_input_grad
        of_x = conv_dgrad(dy, w, ctx.size, **ctx.layer) if needs_x else None
        of_dy = _output(x, w, bias, ctx.layer) if needs_dy else None
        return of_x, of_dy, None


def _scaled(sums: Any, **terms: Any) -> Any:
    """scale * sums + bias + residual, in fp32."""
    z = sums
    for name, term in terms.items():
        if term is not None:
            check_fits(name, term, sums)
            z = z * term.float() if name == "scale" else z + term
    return z.to(sums.dtype)


def _forward(options: Options, x: Any, w: Any, bias: Any = None, scale: Any = None, residual: Any = None) -> Any:
    """The kernel fuses the epilogue as far as the first value that the backward pass needs. PyTorch does the rest."""
    activation = "none" if options.activation is None else word("activation", options.activation)
    slope = float(options.negative_slope)
    activate = ACTIVATIONS[activation]
    before, after = (None, residual) if options.residual_after and activation != "none" else (residual, None)
    if is_tracked(scale):
        sums = _Forward.apply(x, w, None, None, None, options._replace(activation="none"))
        y = activate(_scaled(sums, scale=scale, bias=bias, residual=before), slope)
    elif activation not in GRADIENTS_FROM_Y or (activation == "leaky_relu" and slope < 0):
        y = activate(_Forward.apply(x, w, bias, scale, before, options._replace(activation="none")), slope)
    else:
        y = _Forward.apply(x, w, bias, scale, before, options._replace(activation=activation, negative_slope=slope))
    if after is None:
        return y
    check_fits("residual", after, y)
    return y + after


def differentiable(tensors: Mapping[str, Any], options: Options) -> Any:
    """Computes a call, and records it for autograd. `tensors` are its inputs, by role."""
    if options.direction == "dgrad":
        return _DataGradient.apply(tensors["dy"], tensors["w"], options)
    if options.direction == "wgrad":
        return _WeightGradient.apply(tensors["x"], tensors["dy"], options)
    return _forward(options, **tensors)


class DifferentiableCall:
    """Takes the place of a `Call` whose tensors require grad. It has less host time than the operators."""

    def __init__(self, inputs: Sequence[str], options: Options) -> None:
        self._inputs, self._options = inputs, options

    def run(self, given: tuple[Any, ...], _addresses: list[int]) -> Any:
        return differentiable(dict(zip(self._inputs, given, strict=True)), self._options)
