"""A layer's passes by PyTorch's own operators, on tensors whose channels are their second axis."""

from collections.abc import Sequence
from typing import Any

import torch

from convbench.library.arguments import Options


def _evenly_padded(x: Any, options: Options) -> tuple[Any, tuple[Any, ...]]:
    """The input and the geometry, as ATen takes them. It pads both ends alike, so any surplus goes into the input."""
    ends = list(zip(options.padding, options.padding_end, strict=True))
    surplus = [side - min(both) for both in reversed(ends) for side in both]
    output_padding = options.output_padding or [0] * len(ends)
    geometry = (
        options.stride,
        list(map(min, ends)),
        options.dilation,
        options.transposed,
        output_padding,
        options.groups,
    )
    return torch.nn.functional.pad(x, surplus) if any(surplus) else x, geometry


def pytorchs_forward(x: Any, w: Any, bias: Any, options: Options) -> Any:
    padded, geometry = _evenly_padded(x, options)
    return torch.convolution(padded, w, bias, *geometry)


def pytorchs_gradients(dy: Any, x: Any, w: Any, options: Options, wanted: Sequence[bool]) -> list[Any]:
    """Of x, w and the bias. One that is not wanted is None."""
    padded, geometry = _evenly_padded(x, options)
    dx, dw, dbias = torch.ops.aten.convolution_backward.default(dy, padded, w, [dy.shape[1]], *geometry, wanted)
    if wanted[0] and padded is not x:
        for axis, (before, after) in enumerate(zip(options.padding, options.padding_end, strict=True), 2):
            dx = dx.narrow(axis, max(0, before - after), x.shape[axis])
    return [gradient if want else None for gradient, want in zip((dx, dw, dbias), wanted, strict=True)]
