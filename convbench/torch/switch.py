"""A switched layer: convbench's kernels for the calls that were tuned, and PyTorch's for all others."""

from contextlib import suppress
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from convbench.algorithms.case import CHUNK_BYTES
from convbench.errors import NoGpuError
from convbench.library.arrays.torch_memo import Memo
from convbench.library.call import Call
from convbench.library.table import Table
from convbench.problem import Problem
from convbench.torch import operator, tuning
from convbench.torch.recording import LayerCall
from convbench.torch.settings import Signature, settings, signature
from convbench.torch.tensors import blank, own_call, run

PLAIN = (torch.Tensor, torch.nn.Parameter)


class Route:
    """How convbench computes the calls of one signature. The result lies in memory as PyTorch's did."""

    def __init__(self, call: LayerCall, problem: Problem, table: Table) -> None:
        self.signature, self.device, self.table = call.signature, call.output.device, table
        self.casts = any(each and each.dtype != call.output.dtype for each in call.inputs)
        self.y_shape, self.y_strides, self.dtype, _ = call.output
        self.options = problem.stride, problem.padding, problem.padding_end, problem.dilation, problem.groups
        self.tf32 = problem.dtype == "tf32"
        self._call: Call | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_call": None}

    @property
    def used(self) -> bool:
        return self._call is not None

    def compute(self, x: Any, w: Any, bias: Any) -> Any:
        y = blank(x, self.y_shape, self.y_strides)
        if self._call is None:
            # A layer mostly meets the same addresses in each pass. In a call of its own they need no writing.
            self._call = own_call(x, w, bias, y, (*self.options, self.tf32))
        return run(self._call, x, w, bias, y)


def _plain_eager(x: Any, w: Any) -> bool:
    """Whether these are plain tensors, with no tracer or transform that must see the convolution."""
    return (
        type(x) in PLAIN
        and type(w) in PLAIN
        and not (_len_torch_dispatch_stack() or _get_tracing_state() or _are_functorch_transforms_active())
        and forward_ad._current_level < 0
    )


class Switch:
    """Takes the place of one layer's `_conv_forward`, so the layer keeps its class, its hooks and its parameters."""

    def __init__(self, layer: Any, routes: list[Route]) -> None:
        self.layer, self.routes = layer, routes
        self._memo = Memo[tuple[Signature, Route]](torch)  # the settings and the route of eager calls

    def __getstate__(self) -> dict[str, Any]:
        return {"layer": self.layer, "routes": self.routes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A route holds only on the kind of GPU that it was timed on."""
        Switch.__init__(self, state["layer"], [])
        for route in state["routes"]:
            with suppress(NoGpuError):
                if tuning.adopt(route.table, route.device):
                    self.routes.append(route)

    def _route(self, x: Any, w: Any, bias: Any) -> Route | None:
        called = signature(self.layer, x, w, bias)
        for route in self.routes:
            if route.signature == called:
                return route
        return None

    def _eager_route(self, x: Any, w: Any, bias: Any) -> Route | None:
        if not _plain_eager(x, w):
            return None
        key, tensors = (x.numel(), bias is None), (x, w) if bias is None else (x, w, bias)
        known, now = self._memo.get(key, tensors), settings(self.layer, x)
        if not known or known[0] != now:
            for tensor in tensors:
                if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_neg():
                    return None
            if (route := self._route(x, w, bias)) is None:
                return None
            self._memo.put(key, tensors, known := (now, route))
        return None if (x.data_ptr() | w.data_ptr()) % CHUNK_BYTES else known[1]

    def __call__(self, x: Any, w: Any, bias: Any) -> Any:
        layer, compiling = self.layer, is_dynamo_compiling()
        route = self._route(x, w, bias) if compiling else self._eager_route(x, w, bias)
        if route is None:
            return type(layer)._conv_forward(layer, x, w, bias)
        if layer.padding_mode != "zeros":
            x = torch.nn.functional.pad(x, layer._reversed_padding_repeated_twice, mode=layer.padding_mode)
        if route.casts:
            x, w, bias = x.to(route.dtype), w.to(route.dtype), None if bias is None else bias.to(route.dtype)
        if compiling:
            return operator.conv(x, w, bias, route.y_shape, route.y_strides, *route.options)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(x, w, bias):
            return operator.EagerConv.apply(x, w, bias, None, None, *route.options, route.compute)
        return route.compute(x, w, bias)


def routes_of(layer: Any) -> list[Route]:
    switch = vars(layer).get("_conv_forward")
    return switch.routes if isinstance(switch, Switch) else []


def set_routes(layer: Any, routes: list[Route]) -> None:
    """With none, the layer is PyTorch's again."""
    if routes:
        layer._conv_forward = Switch(layer, routes)
    elif isinstance(vars(layer).get("_conv_forward"), Switch):
        del layer._conv_forward
