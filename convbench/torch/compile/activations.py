"""Finding an activation in a graph, where Inductor has taken it apart into arithmetic.

What each one looks like is not written down here. It is traced with the decompositions of the PyTorch that is running.
Conversions between a layer's dtype and float32 are passed over, as they are in Inductor's own fused kernels.
"""

from collections.abc import Callable, Collection, Hashable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.nn import functional

from convbench.library.arrays.torch_private import traced_as_by_inductor
from convbench.plan.case import DEFAULT_SLOPE
from convbench.torch.compile.nodes import COMMUTATIVE, CONVERT, aten, is_pointwise, value

SPELLINGS: dict[str, tuple[Callable[[Any], Any], ...]] = {
    "relu": (functional.relu, partial(torch.clamp, min=0)),
    "relu6": (functional.relu6, partial(torch.clamp, min=0, max=6)),
    "silu": (functional.silu, lambda x: x * torch.sigmoid(x)),
    "gelu": (functional.gelu,),
    "gelu_tanh": (partial(functional.gelu, approximate="tanh"),),
    "hardswish": (functional.hardswish, lambda x: x * functional.hardsigmoid(x)),
    "sigmoid": (torch.sigmoid,),
    "tanh": (torch.tanh,),
}
MAX_NODES = 16
INPUT = "x"

Formula = Hashable  # INPUT, a number, or an operator with its operands' formulas


class Activation(NamedTuple):
    name: str
    negative_slope: float
    nodes: list[Node]  # the last has the result


def _formula(node: Node, known: dict[Node, Formula]) -> Formula:
    if node.target is CONVERT:
        return known[node.args[0]]
    operands = [known[each] if isinstance(each, Node) else each for each in node.args]
    if node.target in COMMUTATIVE and not node.kwargs:
        return node.target, frozenset(operands)
    return node.target, tuple(operands), tuple(node.kwargs.items())


def _formula_of(function: Callable[[Any], Any]) -> Formula:
    x, *steps, output = traced_as_by_inductor(function).nodes
    known: dict[Node, Formula] = {x: INPUT}
    for node in steps:
        known[node] = _formula(node, known)
    return known[output.args[0]]


@cache
def _names() -> dict[Formula, str]:
    return {_formula_of(function): name for name, functions in SPELLINGS.items() for function in functions}


@cache
def _leaky_relu(negative_slope: float) -> Formula:
    return _formula_of(partial(functional.leaky_relu, negative_slope=negative_slope))


def _functions_of(start: Node, dtypes: Collection[Any]) -> dict[Node, Formula]:
    """The first few nodes that are computed from each element of `start` and from numbers alone, inputs first."""
    known: dict[Node, Formula] = {start: INPUT}
    pending = list(start.users)
    while pending and len(known) <= MAX_NODES:
        node = pending.pop(0)
        if node in known or not is_pointwise(node) or not known.keys() >= set(node.all_input_nodes):
            continue
        is_plain = not any(isinstance(each, list | Node) for each in node.kwargs.values())
        if is_plain and (node.target is not CONVERT or value(node).dtype in dtypes):
            known[node] = _formula(node, known)
            pending += node.users
    return known


def _steps_to(end: Node, start: Node) -> set[Node]:
    if end is start:
        return set()
    return {end}.union(*(_steps_to(each, start) for each in end.all_input_nodes))


def _named(formula: Formula, steps: Collection[Node]) -> tuple[str, float] | None:
    if formula in _names():
        return _names()[formula], DEFAULT_SLOPE
    factors = (each.args[1] for each in steps if each.target is aten.mul.Tensor)
    slopes = (float(each) for each in factors if isinstance(each, int | float) and abs(each) < float("inf"))
    return next((("leaky_relu", slope) for slope in slopes if formula == _leaky_relu(slope)), None)


def activation_after(start: Node, dtypes: Collection[Any]) -> Activation | None:
    """The longest one that is the only reader of `start`, and whose values on the way nothing else reads."""
    known = _functions_of(start, dtypes)
    for end in reversed(known):
        steps = _steps_to(end, start)
        is_private = all(steps.issuperset(each.users) for each in (steps | {start}) - {end})
        if steps and is_private and (named := _named(known[end], steps)):
            return Activation(*named, [each for each in known if each in steps])
    return None
