"""One call of a PyTorch convolution function as a problem."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch

from convbench.formats.importers.imported import Unsupported
from convbench.library.arrays.base import DTYPES
from convbench.problem import Problem
from convbench.torch.settings import TensorSpec, uses_tf32

GRADIENTS = "dgrad", "wgrad"  # in the order of `aten.convolution_backward`'s results. The third is the bias's
_FIRST = ("input", "weight", "bias", "stride", "padding")
_PLAIN = {f"conv{rank}d": (*_FIRST, "dilation", "groups") for rank in (1, 2, 3)}
_TRANSPOSED = {f"conv_transpose{rank}d": (*_FIRST, "output_padding", "groups", "dilation") for rank in (1, 2, 3)}
_GENERAL = dict.fromkeys(
    ("convolution", "_convolution"), (*_FIRST, "dilation", "transposed", "output_padding", "groups")
)
_PARAMETERS = {**_PLAIN, **_TRANSPOSED, **_GENERAL}


def is_convolution(function: str) -> bool:
    """By its name. This takes in those that no problem expresses, so that they can be listed."""
    return bool(re.search(r"conv(\dd|olution|_)", function))


def named(function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that were given, by name."""
    return {**dict(zip(_PARAMETERS.get(function, ()), args, strict=False)), **kwargs}


def layout_of(rank: int, x: TensorSpec, y: TensorSpec) -> str:
    """Channels first if either lies so. With one channel or one pixel, a tensor is the same in both layouts."""
    for shape, strides, *_ in (x, y):
        if min(shape[-rank - 1], prod(shape[-rank:]), strides[-rank - 1]) > 1:
            return "channels_first"
    return "channels_last"


def call_problem(name: str, function: str, arguments: Mapping[str, Any], y: Any) -> Problem:
    """It is channels last. The dtype is the result's, since autocast acts below the call."""
    if getattr(y, "is_quantized", False):
        raise Unsupported("8-bit")
    if function not in _PARAMETERS or not torch.is_tensor(arguments.get("weight")):
        raise Unsupported(f"the operator {function}")
    x, w = arguments["input"], arguments["weight"]
    rank, spelling = w.dim() - 2, str(y.dtype).removeprefix("torch.")
    if spelling not in DTYPES:
        raise Unsupported(spelling)

    def option(name: str, default: int) -> Any:
        value = arguments.get(name, default)
        return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value

    transposed = function in _TRANSPOSED or bool(arguments.get("transposed"))
    in_channels, groups = x.shape[-rank - 1], option("groups", 1)
    return Problem(
        name=name,
        dtype="tf32" if uses_tf32(y.dtype, in_channels, groups, transposed) else spelling,
        batch=x.shape[0] if x.dim() == w.dim() else 1,
        in_channels=in_channels,
        out_channels=y.shape[-rank - 1],
        size=tuple(x.shape[-rank:]),
        kernel=tuple(w.shape[2:]),
        stride=option("stride", 1),
        padding=option("padding", 0),
        dilation=option("dilation", 1),
        groups=groups,
        bias=arguments.get("bias") is not None,
        transposed=transposed,
        output_padding=option("output_padding", 0) if transposed else 0,
    )
