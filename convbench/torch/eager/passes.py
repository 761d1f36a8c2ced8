"""Both passes of a switched layer under autograd. Each direction runs on convbench if it won, else on PyTorch."""

from typing import Any

import torch

from convbench.library.arrays.torch import is_traced
from convbench.library.arrays.torch_private import has_storage
from convbench.torch.aten import pytorchs_forward, pytorchs_gradients
from convbench.torch.calls import GRADIENTS
from convbench.torch.eager.route import Route


class BothPasses(torch.autograd.Function):  # type: ignore[misc]
    """Of x, w, the bias and a route. It takes a fraction of a custom operator's host time."""

    @staticmethod
    def forward(ctx: Any, x: Any, w: Any, bias: Any, route: Route) -> Any:
        ctx.save_for_backward(x, w)
        ctx.route = route
        if "forward" in route.wins:
            return route.compute(x, w, bias)
        return pytorchs_forward(x, w, bias, route.options)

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
