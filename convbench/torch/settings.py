"""What decides how PyTorch runs a convolution layer: its code, its tensors, its attributes, autocast and TF32."""

from typing import Any, NamedTuple

import torch

from convbench.library.arrays.torch_private import CONV_FORWARD, explicit_padding
from convbench.library.conv import tf32_overridden

PLAIN_LAYERS = torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d
LAYERS = *PLAIN_LAYERS, torch.nn.ConvTranspose1d, torch.nn.ConvTranspose2d, torch.nn.ConvTranspose3d
_TRANSPOSED_FUNCTIONS = {3: "conv_transpose1d", 4: "conv_transpose2d", 5: "conv_transpose3d"}  # by the weight's axes
_THEIR_GLOBALS = vars(torch.nn.modules.conv)

Signature = tuple[Any, ...]


class TensorSpec(NamedTuple):
    """Where a tensor's elements lie."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    device: Any

    @classmethod
    def of(cls, tensor: Any) -> "TensorSpec":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)


def convolving_method(layer: Any) -> str:
    """The innermost method of a layer's that convolves."""
    return "forward" if layer.transposed else CONV_FORWARD


def class_method(layer: Any) -> Any:
    """The function that the layer's class has as that method."""
    return type(layer).forward if layer.transposed else getattr(type(layer), CONV_FORWARD)


def pytorchs_forward(layer: Any, x: Any, w: Any, bias: Any) -> Any:
    """What the layer's class computes. For a transposed one, only if `has_plain_forward`."""
    if not layer.transposed:
        return class_method(layer)(layer, x, w, bias)
    convolve = getattr(torch.nn.functional, _TRANSPOSED_FUNCTIONS[w.dim()])
    return convolve(x, w, bias, layer.stride, layer.padding, layer.output_padding, layer.groups, layer.dilation)


def has_plain_forward(layer: Any, output_size: Any) -> bool:
    """Whether this call of a transposed layer's class would do nothing but call the function."""
    return output_size is None and layer.padding_mode == "zeros" and is_pytorchs_own(class_method(layer))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_pytorchs_own(conv_forward: Any) -> bool:
    """Whether a layer's class convolves with the function that PyTorch wrote, and not with an override or a patch."""
    return getattr(conv_forward, "__globals__", None) is _THEIR_GLOBALS


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _tf32_flags() -> bool:
    cudnn = torch.backends.cudnn
    return cudnn.enabled and cudnn.conv.fp32_precision == "tf32"


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def tf32_allowed() -> bool:
    return _tf32_flags() and not tf32_overridden()


def heeds_tf32(in_channels: int, groups: int, transposed: bool) -> bool:
    """PyTorch's own depthwise kernels never use tf32 products. They take no transposed layer."""
    return not (1 < groups == in_channels and not transposed)


def uses_tf32(dtype: Any, in_channels: int, groups: int, transposed: bool = False) -> bool:
    """Whether a convolution may use tf32 products now."""
    return dtype is torch.float32 and heeds_tf32(in_channels, groups, transposed) and tf32_allowed()


def settings(layer: Any, x: Any) -> Signature:
    """What a program can change between two calls on tensors that lie alike. This runs for each call."""
    device_type = "cuda" if x.is_cuda else "cpu"
    cast = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None
    mode = layer.padding_mode
    padding = layer.padding if mode == "zeros" else explicit_padding(layer)
    attributes = layer.stride, padding, layer.dilation, layer.groups, mode
    return (
        (*attributes, layer.output_padding) if layer.transposed else attributes,
        cast,
        cast is None and x.dtype is torch.float32 and _tf32_flags(),
        class_method(layer),
    )


def signature(layer: Any, x: Any, w: Any, bias: Any) -> Signature:
    """Calls of PyTorch's own layers with equal signatures run the same kernels. torch.compile traces this."""
    attributes, cast, tf32, _ = settings(layer, x)
    return (
        (x.shape, x.stride(), x.dtype, x.device),
        (w.shape, w.stride(), w.dtype, w.device),
        None if bias is None else (bias.shape, bias.stride(), bias.dtype, bias.device),
        tuple(tuple(each) if isinstance(each, list) else each for each in attributes),
        cast,
        tf32 and tf32_allowed(),
    )
