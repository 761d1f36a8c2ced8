"""What decides how PyTorch runs a convolution layer: its tensors, its attributes, autocast and the TF32 flag."""

from typing import Any, NamedTuple

import torch

Signature = tuple[Any, ...]


class Geometry(NamedTuple):
    """Where a tensor's elements lie."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    device: Any

    @classmethod
    def of(cls, tensor: Any) -> "Geometry":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def tf32_allowed() -> bool:
    return torch.backends.cudnn.conv.fp32_precision == "tf32"


def settings(layer: Any, x: Any) -> Signature:
    """All of a signature but the tensors' geometry. This runs for each call."""
    cast = None
    if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(x.device.type):
        cast = torch.get_autocast_dtype(x.device.type)
    return (
        (layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode),
        cast,
        cast is None and x.dtype is torch.float32 and tf32_allowed(),
    )


def signature(layer: Any, x: Any, w: Any, bias: Any) -> Signature:
    """Calls with equal signatures run the same kernels. torch.compile traces this."""
    return (
        (x.shape, x.stride(), x.dtype, x.device),
        (w.shape, w.stride(), w.dtype, w.device),
        None if bias is None else (bias.shape, bias.stride(), bias.dtype, bias.device),
        *settings(layer, x),
    )
