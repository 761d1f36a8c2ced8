"""The operator that a compiled graph calls. It chooses its kernel when it runs, so a graph may serve any size.

All that it needs is in its arguments, since a graph may come from Inductor's cache with no pass having run.
"""

from ast import literal_eval
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from convbench.library import tables
from convbench.library.arguments import Options
from convbench.library.arrays.base import Signatures
from convbench.library.call import CALLS_KEPT
from convbench.library.conv import new_call
from convbench.library.repertoire import choice_for
from convbench.library.torch_operators import OPERATOR_ARRAYS, fake_convolve
from convbench.plan.case import Case
from convbench.plan.launch import Plan
from convbench.torch.compile.fallback import by_pytorch
from convbench.torch.settings import tf32_allowed


class Layer(NamedTuple):
    """What the operator is told of a call. Its text has no double quote, which Inductor's C++ would not escape."""

    roles: tuple[str, ...]  # of its tensors
    options: Options  # less the extents that no tensor shows. `tf32` says whether the layer heeds the flags
    varies: bool  # whether its sizes do

    @property
    def text(self) -> str:
        defaults = Options._field_defaults
        named = self.options._asdict().items()
        options = {name: given for name, given in named if name not in defaults or given != defaults[name]}
        return repr((self.roles, options, self.varies))

    def options_with(self, extents: Sequence[Any], tf32: bool = False) -> Options:
        options = self.options._replace(tf32=tf32)
        if options.direction == "dgrad":
            return options._replace(size=tuple(extents))
        return options._replace(kernel=tuple(extents)) if options.direction == "wgrad" else options


@lru_cache(maxsize=CALLS_KEPT)
def _layer(text: str) -> Layer:
    roles, options, varies = literal_eval(text)
    return Layer(roles, Options(**options), varies)


class _NoKernelError(Exception):
    pass


@lru_cache(maxsize=CALLS_KEPT)
def _prepared(signatures: Signatures, text: str, extents: tuple[int, ...], cudnn_tf32: bool) -> Callable[..., Any]:
    layer = _layer(text)

    def plans_for(case: Case) -> list[Plan]:
        if choice := choice_for(case, layer.varies):
            return [choice.plan]
        raise _NoKernelError

    options = layer.options_with(extents, cudnn_tf32 and layer.options.tf32)
    try:
        return new_call(OPERATOR_ARRAYS, signatures, options, plans_for).run
    except _NoKernelError:
        return lambda given, _: by_pytorch(dict(zip((*layer.roles, "out"), given, strict=False)), options)


tables.on_change.append(_prepared.cache_clear)


def _run(roles: tuple[str, ...], given: tuple[Any, ...], layer: str, extents: list[int]) -> Any:
    addresses, signatures = OPERATOR_ARRAYS.read(roles, given)
    tf32 = given[0].dtype is torch.float32 and tf32_allowed()  # as in PyTorch, the flags count when the graph runs
    return _prepared(signatures, layer, tuple(extents), tf32)(given, addresses)


def _convolve(tensors: list[Any], layer: str, extents: list[int]) -> Any:
    return _run(_layer(layer).roles, tuple(tensors), layer, extents)


def _convolve_into(tensors: list[Any], layer: str, extents: list[int], out: Any) -> None:
    _run((*_layer(layer).roles, "out"), (*tensors, out), layer, extents)


def _fake(tensors: list[Any], text: str, extents: list[Any]) -> Any:
    layer = _layer(text)
    return fake_convolve(dict(zip(layer.roles, tensors, strict=True)), layer.options_with(extents))


_LIBRARY = torch.library.Library("convbench", "FRAGMENT")


def _register(schema: str, compute: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    name = _LIBRARY.define(schema, tags=torch.Tag.flexible_layout)
    _LIBRARY.impl(name, compute, "CompositeExplicitAutograd")
    torch.library.register_fake(f"convbench::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.convbench, name).default


# Their tensors have the library's shapes, and any strides. The first gives a dense result.
_ARGUMENTS = "Tensor[] tensors, str layer, SymInt[] extents"
OPERATOR = _register(f"compiled({_ARGUMENTS}) -> Tensor", _convolve, _fake)
INTO_OPERATOR = _register(f"compiled_into({_ARGUMENTS}, Tensor(a!) out) -> ()", _convolve_into, lambda *_: None)
# PyTorch's own `cat` takes a hundred vectors in one launch. Inductor's would take one for each.
JOIN_OPERATOR = _register("joined(Tensor[] vectors) -> Tensor", torch.cat, torch.cat)
