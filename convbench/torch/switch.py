"""Reads the switched layers in a pickle of convbench 0.1.0, which names these two classes by this module's path.

Such a pickle also names the classes below. Each must stay importable under that path, and take the state given.
tests/data has such a pickle.

    convbench.problem            Problem          its fields of that version, in a __dict__
    convbench.library.table      Table, Entry     the same
    convbench.library.table      Ranked           a tuple of three
    convbench.algorithms         Candidate        a tuple of two, which Entry discards
"""

import sys
from types import ModuleType
from typing import Any

import torch

from convbench.library.arguments import Options
from convbench.library.arrays.torch_private import explicit_padding
from convbench.torch.eager import route, switch
from convbench.torch.settings import PLAIN_LAYERS

CONFIG_MODULES = (  # under convbench.algorithms, where 0.1.0 had a class named Config
    *("depthwise_banded", "depthwise_cover", "direct", "grouped"),
    *("im2col", "tiling2d", "tma_shape", "tma_thin"),
)


class _DiscardedConfig:
    def __new__(cls, *_parameters: int) -> "_DiscardedConfig":
        return super().__new__(cls)


# A pickle names this module before any of those.
for _name in (f"convbench.algorithms.{each}" for each in CONFIG_MODULES):
    vars(sys.modules.setdefault(_name, ModuleType(_name)))["Config"] = _DiscardedConfig


class Route:
    """Holds what the pickle gives it."""

    def upgraded(self) -> route.Route:
        old = vars(self)
        x, w, bias, (stride, padding, dilation, groups, mode), cast, tf32 = old["signature"]
        if mode != "zeros":
            kernel = tuple(w[0][2:])
            like = PLAIN_LAYERS[len(kernel) - 1](1, 1, kernel, stride, padding, dilation, device=torch.device("meta"))
            padding = tuple(explicit_padding(like))
        signature = x, w, bias, (stride, padding, dilation, groups, mode), cast, tf32
        table = old["table"]
        [gpu] = table.devices
        tuning = route.Tuning(gpu, table)
        options = Options(**dict(zip(route.OPTION_KEYS, old["options"], strict=False)), tf32=False)
        return route.Route(signature, old["y_shape"], old["y_strides"], old["dtype"], options, tuning, {"forward": 0.0})


class Switch:
    """Becomes today's switch, as the layer is about to take this very object as an attribute."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        layer, routes = state["layer"], switch.routes_that_hold(each.upgraded() for each in state["routes"])
        upgraded: Any = self
        upgraded.__class__ = switch.Switch
        upgraded.__init__(layer, routes)
        if vars(layer):  # it is complete, so the pickle came here from a shallow copy, and may not hold it otherwise
            upgraded.keeps_alive = layer
        vars(layer).update(upgraded.attributes())
