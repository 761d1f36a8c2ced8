"""Both passes of a switched layer under autograd. Each direction runs on convbench if it won, else on PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch

from convbench.library.arguments import Options
from convbench.library.arrays.torch import is_traced
from convbench.library.arrays.torch_private import has_storage
from convbench.torch.calls import GRADIENTS
from convbench.torch.eager.route import Route


def _evenly_padded(x: Any, options: Options) -> Any:
    """PyTorch pads both ends alike. Where `same` has an odd zero at the end, it puts that into the input first."""
    sides = zip(options.padding[::-1], options.padding_end[::-1], strict=True)
    odd = [side for before, after in sides for side in (0, after - before)]
    return torch.nn.functional.pad(x, odd) if any(odd) else x


def _geometry(options: Options) -> tuple[Any, ...]:
    """As `aten.convolution` takes it."""
    output_padding = options.output_padding or [0] * len(options.stride)
    return options.stride, options.padding, options.dilation, options.transposed, output_padding, options.groups


def pytorchs_gradients(dy: Any, x: Any, w: Any, options: Options, wanted: Sequence[bool]) -> list[Any]:
    """Of x, w and the bias. One that is not wanted is None."""
    padded = _evenly_padded(x, options)
    dx, dw, dbias = torch.ops.aten.convolution_backward.default(
        dy, padded, w, [dy.shape[1]], *_geometry(options), wanted
    )
    if wanted[0] and padded is not x:
        dx = dx[tuple(map(slice, x.shape))]
    return [gradient if want else None for gradient, want in zip((dx, dw, dbias), wanted, strict=True)]


class BothPasses(torch.autograd.Function):  # type: ignore[misc]
    """Of x, w, the bias and a route. It takes a fraction of a custom operator's host time."""

    @staticmethod
    def forward(ctx: Any, x: Any, w: Any, bias: Any, route: Route) -> Any:
        ctx.save_for_backward(x, w)
        ctx.route = route
        if "forward" in route.wins:
            return route.compute(x, w, bias)
        return torch.convolution(_evenly_padded(x, route.options), w, bias, *_geometry(route.options))

    @staticmethod
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        (x, w), route, wanted = ctx.saved_tensors, ctx.route, list(ctx.needs_input_grad[:3])
        gradients = [None] * 3
        # A gradient of a gradient, or one that a transform takes, needs PyTorch's own operator.
        if not (torch.is_grad_enabled() or is_traced(dy, x, w) or dy.is_neg()) and has_storage(dy):
            for index, direction in enumerate(GRADIENTS):
                if wanted[index] and direction in route.wins:
                    gradients[index], wanted[index] = route.gradient(direction, dy, x, w), False
        if wanted == [False, False, True]:
            gradients[-1] = dy.sum([0, *range(2, dy.dim())])
        elif any(wanted):
            rest = pytorchs_gradients(dy, x, w, route.options, wanted)
            gradients = [theirs if ours is None else ours for ours, theirs in zip(gradients, rest, strict=True)]
        return *gradients, None
