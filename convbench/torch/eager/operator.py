"""`torch.ops.convbench.conv`: what torch.compile sees of a switched layer, with PyTorch's own backward pass."""

from collections.abc import Sequence
from typing import Any

import torch

from convbench.errors import InputError
from convbench.library.arguments import Options
from convbench.library.arrays.torch_private import forward_mode_is_active
from convbench.torch.aten import pytorchs_gradients
from convbench.torch.eager.tensors import blank, convolve
from convbench.torch.settings import uses_tf32

SCHEMA = (
    "(Tensor x, Tensor w, Tensor? bias, int[] y_shape, int[] y_strides,"
    " int[] stride, int[] padding, int[] padding_end, int[] dilation, int groups) -> Tensor"
)


def _fake(x: Any, w: Any, bias: Any, y_shape: Sequence[int], y_strides: Sequence[int], *_: Any) -> Any:
    return x.new_empty_strided(y_shape, y_strides)


def _conv(x: Any, w: Any, bias: Any, y_shape: Sequence[int], y_strides: Sequence[int], *options: Any) -> Any:
    if forward_mode_is_active():  # only a saved graph gets here then, and PyTorch would drop its tangents
        raise InputError("the operator convbench.conv has no forward-mode derivative: export the model after `restore`")
    *per_axis, groups = options
    y = blank(x, tuple(y_shape), tuple(y_strides))
    return convolve(x, w, bias, y, (*map(tuple, per_axis), groups, uses_tf32(x.dtype, x.shape[1], groups)))


def _remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    x, w, _bias, _y_shape, _y_strides, stride, padding, padding_end, dilation, groups = inputs
    ctx.save_for_backward(x, w)
    ctx.options = Options(stride, padding, padding_end, dilation, groups, tf32=False)


def _gradients(ctx: Any, dy: Any) -> tuple[Any, ...]:
    x, w = ctx.saved_tensors
    gradients = pytorchs_gradients(dy, x, w, ctx.options, [*ctx.needs_input_grad, False][:3])
    return *gradients, *[None] * (len(ctx.needs_input_grad) - 3)


conv = torch.library.custom_op("convbench::conv", _conv, mutates_args=(), schema=SCHEMA)
conv.register_fake(_fake)
conv.register_autograd(_gradients, setup_context=_remember)
