"""A switched layer: convbench's kernels for the calls on which they win, and PyTorch's for all others.

A layer keeps its class, so its switch lies among its attributes, where it is not told which layer calls it. So it
refers to its layer, weakly, and also takes over the methods that copy the layer, to give each copy a switch of its own.
"""

import copy
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from convbench.errors import ConvbenchError, NoGpuError
from convbench.library.arrays.torch import PLAIN, is_traced
from convbench.library.arrays.torch_memo import Memo
from convbench.library.arrays.torch_private import (
    CONV_FORWARD,
    PREPARE_SCRIPTABLE,
    REPLICATE,
    explicit_padding,
    mode_is_active,
    transform_is_active,
)
from convbench.plan.sizes import CHUNK_BYTES
from convbench.torch import tuning
from convbench.torch.eager import operator
from convbench.torch.eager.passes import BothPasses
from convbench.torch.eager.route import Route
from convbench.torch.eager.sizes import route_for_new_size
from convbench.torch.settings import (
    Signature,
    class_method,
    convolving_method,
    has_plain_forward,
    is_pytorchs_own,
    pytorchs_forward,
    settings,
    signature,
)

REDUCE = "__reduce_ex__"  # `copy` and `pickle` look it up on the object itself
NAMES = CONV_FORWARD, "forward", PREPARE_SCRIPTABLE, REDUCE, REPLICATE  # that a switch may have among a layer's


def padded_and_cast(layer: Any, route: Route, x: Any, w: Any, bias: Any) -> tuple[Any, Any, Any]:
    """As the layer and autocast hand them to the convolution."""
    if layer.padding_mode != "zeros":
        x = torch.nn.functional.pad(x, explicit_padding(layer), mode=layer.padding_mode)
    if route.casts:
        return x.to(route.dtype), w.to(route.dtype), None if bias is None else bias.to(route.dtype)
    return x, w, bias


class Switch:
    """Takes the place of one layer's `convolving_method`."""

    def __init__(self, layer: Any, routes: list[Route]) -> None:
        self._layer, self.routes = weakref.ref(layer), routes
        self._memo = Memo[tuple[Signature, Route | None]]()  # the settings and the route of eager calls

    def attributes(self) -> dict[str, Any]:
        """What it puts among its layer's."""
        return {CONV_FORWARD: self, REDUCE: self.reduce_layer, REPLICATE: self.replicate_layer}

    def layer(self) -> Any:
        layer = self._layer()
        if layer is None:
            raise ConvbenchError(
                "this layer has the attributes of a switched layer that no longer exists: "
                "copy layers with copy.copy, or call convbench.torch.restore"
            )
        return layer

    def reduce_layer(self, protocol: int) -> tuple[Any, ...]:
        """For `copy` and `pickle`: the layer as it would be unswitched, and the routes as plain data."""
        layer = self.layer()
        make, arguments, *contents = _unswitched(layer).__reduce_ex__(protocol)
        return rebuild_layer, (make, arguments, [route.to_data() for route in routes_of(layer)]), *contents

    def replicate_layer(self) -> Any:
        """DataParallel's replicas run on other devices, and stay with PyTorch."""
        return getattr(_unswitched(self.layer()), REPLICATE)()

    def __reduce__(self) -> tuple[Any, ...]:
        """Where a program has kept the switch under another name, a pickle gets PyTorch's method."""
        return partial, (class_method(self.layer()), self.layer())

    def __deepcopy__(self, memo: dict[int, Any]) -> "Switch":
        """For a layer that copies its attributes itself, as a parametrized one does."""
        routes = [Route.from_data(route.to_data()) for route in self.routes]
        return type(self)(copy.deepcopy(self.layer(), memo), routes)

    def _route(self, layer: Any, x: Any, w: Any, bias: Any, any_size: bool) -> Route | None:
        plain = type(x) in PLAIN and type(w) in PLAIN and (bias is None or type(bias) in PLAIN)
        if not plain or transform_is_active() or not is_pytorchs_own(class_method(layer)):
            return None
        called = signature(layer, x, w, bias)
        for route in self.routes:
            if route.signature == called:
                return route
        return route_for_new_size(self.routes, called) if any_size else None

    def _eager_route(self, layer: Any, x: Any, w: Any, bias: Any) -> Route | None:
        if type(x) not in PLAIN or mode_is_active():  # all else that `is_traced` looks for makes the memo miss
            return None
        key, tensors = (x.numel(), bias is None), (x, w) if bias is None else (x, w, bias)
        known, now = self._memo.get(key, tensors), settings(layer, x)
        if not known or known[0] != now:
            if is_traced(*tensors):
                return None
            for tensor in tensors:
                if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_neg():
                    return None
            route = self._route(layer, x, w, bias, any_size=True)
            self._memo.put(key, tensors, known := (copy.deepcopy(now), route))  # an attribute may be a list
        return None if known[1] is None or (x.data_ptr() | w.data_ptr()) % CHUNK_BYTES else known[1]

    def __call__(self, x: Any, w: Any, bias: Any) -> Any:
        layer = self.layer()
        if is_dynamo_compiling():
            route = None if layer.transposed else self._route(layer, x, w, bias, any_size=False)
            if route is not None and "forward" in route.wins:
                tensors = padded_and_cast(layer, route, x, w, bias)
                return operator.conv(*tensors, route.y_shape, route.y_strides, *route.options[:5])
        elif (route := self._eager_route(layer, x, w, bias)) and route.wins:
            if torch.is_grad_enabled() and (
                x.requires_grad or w.requires_grad or (bias is not None and bias.requires_grad)
            ):
                return BothPasses.apply(*padded_and_cast(layer, route, x, w, bias), route)
            if "forward" in route.wins:
                if route.casts or layer.padding_mode != "zeros":
                    x, w, bias = padded_and_cast(layer, route, x, w, bias)
                return route.compute(x, w, bias)
        return pytorchs_forward(layer, x, w, bias)

    def forget(self, layer: Any) -> None:
        """If this is its layer, call PyTorch from now on: a function of the program's may still wrap the switch."""
        if self._layer() is layer:
            self.routes, self._memo = [], Memo()


class ForwardSwitch(Switch):
    """Of a transposed layer, which has no `CONV_FORWARD`."""

    def attributes(self) -> dict[str, Any]:
        copying = {REDUCE: self.reduce_layer, REPLICATE: self.replicate_layer}
        return {"forward": self, PREPARE_SCRIPTABLE: self.restore_layer, **copying}

    def restore_layer(self) -> Any:
        """TorchScript would try to compile a switch that stands in for `forward`."""
        set_routes(self.layer(), [])
        return self.layer()

    def __call__(self, input: Any, output_size: Any = None) -> Any:  # type: ignore[override]
        layer = self.layer()
        if not has_plain_forward(layer, output_size):
            return class_method(layer)(layer, input, output_size)
        return super().__call__(input, layer.weight, layer.bias)


def _switch_of(attribute: Any) -> Switch | None:
    """The switch that an attribute is, or is a method of."""
    owner = attribute.__self__ if isinstance(attribute, MethodType) else attribute
    return owner if isinstance(owner, Switch) else None


def _unswitched(layer: Any) -> Any:
    """A shallow copy with nothing of a switch's."""
    twin = object.__new__(type(layer))
    vars(twin).update({name: each for name, each in vars(layer).items() if not (name in NAMES and _switch_of(each))})
    return twin


def customisation(layer: Any) -> str:
    """Why one of the LAYERS cannot be switched, if it cannot."""
    method = convolving_method(layer)
    if (method in vars(layer) and not _switch_of(vars(layer)[method])) or not is_pytorchs_own(class_method(layer)):
        return f"it has a {method} of its own"
    return "it has a __copy__ of its own" if hasattr(layer, "__copy__") else ""


def routes_of(layer: Any) -> list[Route]:
    switch = _switch_of(vars(layer).get(CONV_FORWARD)) or _switch_of(vars(layer).get("forward"))
    return switch.routes if switch else []


def set_routes(layer: Any, routes: list[Route]) -> None:
    """If none wins, the layer is PyTorch's again. A function that the program has put in the switch's place stays."""
    for name in NAMES:
        if switch := _switch_of(vars(layer).get(name)):
            del vars(layer)[name]
            switch.forget(layer)
    if any(route.wins for route in routes):
        kind = ForwardSwitch if routes[0].options.transposed else Switch
        vars(layer).update(kind(layer, routes).attributes())


def routes_that_hold(routes: Iterable[Route]) -> list[Route]:
    """Of a pickle's routes, those that were timed on the kind of GPU that their device is here."""
    holding = []
    for route in routes:
        with suppress(NoGpuError):
            if tuning.adopt(route.tuning, route.device):
                holding.append(route)
    return holding


def rebuild_layer(make: Callable[..., Any], arguments: tuple[Any, ...], routes: list[dict[str, Any]]) -> Any:
    """A switched layer that has yet to get its other attributes. Pickles call this, by the name below."""
    layer = make(*arguments)
    set_routes(layer, routes_that_hold(map(Route.from_data, routes)))
    return layer


rebuild_layer.__module__ = "convbench.torch"  # so that a pickle does not depend on where this file is
