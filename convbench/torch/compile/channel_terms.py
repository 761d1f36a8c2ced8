"""A layer's scale and bias in fp32, from its epilogue's steps. They are computed on every call, and never go stale.

Layers mostly get theirs in the same way, as from a BatchNorm's four parameters. So those parameters are joined end to
end, the arithmetic runs once, and each layer takes its slice. As a `foreach` of a hundred parts it would take Triton
ten seconds to compile, and a tenth of a small model's time to run.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

import torch
from torch.fx import Node, map_arg

from convbench.torch.compile.convolutions import Convolution
from convbench.torch.compile.epilogues import SCALING, Epilogue
from convbench.torch.compile.nodes import (
    CONVERT,
    add_node,
    aten,
    is_pointwise,
    is_static,
    is_tensor,
    unconverted,
    value,
)
from convbench.torch.compile.operator import JOIN_OPERATOR


def _add_vector(term: Node) -> Node:
    """Of one number, or of one for each channel."""
    while term.target is aten.unsqueeze.default:
        term = term.args[0]
    if value(term).dim() > 1:
        term = add_node(term.graph, aten.reshape.default, term, [-1])
    return term if value(term).dtype == torch.float32 else add_node(term.graph, CONVERT, term, torch.float32)


def _add_channel_count(convolution: Convolution) -> Node:
    w, p = convolution.inputs["w"], convolution.problem
    if not p.transposed:
        return add_node(w.graph, aten.sym_size.int, w, 0)
    return add_node(w.graph, mul, add_node(w.graph, aten.sym_size.int, w, 1), p.groups)


def add_channel_terms(convolution: Convolution, epilogue: Epilogue) -> dict[str, Node]:
    """The bias and the scale, if the epilogue has them, by their roles."""
    graph, y = convolution.call.graph, value(convolution.result)
    bias = convolution.bias and unconverted(convolution.bias, torch.float32)  # which autocast had cast
    if not epilogue.channel_steps:
        return {"bias": bias} if bias else {}

    def filled(number: float) -> Node:
        channels = y.shape[1] if is_static(y.shape[1:2]) else _add_channel_count(convolution)
        return add_node(graph, aten.full.default, [channels], number, dtype=torch.float32, device=y.device)

    scale, bias = None, bias and _add_vector(bias)
    for operator, given in epilogue.channel_steps:
        term = _add_vector(given) if isinstance(given, Node) else given
        if operator in SCALING:
            scale = add_node(graph, operator, scale or filled(1), term)
            bias = bias and add_node(graph, operator, bias, term)
        else:
            bias = add_node(graph, operator, bias or filled(0), term)
    return {role: node for role, node in (("bias", bias), ("scale", scale)) if node}


class _OtherArithmeticError(Exception):
    pass


class _Layer(NamedTuple):
    reader: Node
    terms: Sequence[Node]
    parameters: list[Node]  # that they are computed from, in the order of the recipe


def _recipe(node: Node, channels: int, parameters: list[Node]) -> Hashable:
    """Equal for vectors that follow from their parameters in the same way. Adds those to the list."""
    if not (is_tensor(node) and is_static(value(node).shape) and value(node).shape == (channels,)):
        raise _OtherArithmeticError
    if node.op == "placeholder":
        if node not in parameters:
            parameters.append(node)
        return parameters.index(node), value(node).dtype, value(node).device
    if node.target is not aten.full.default and not is_pointwise(node):
        raise _OtherArithmeticError
    arguments = node.args[1:] if node.target is aten.full.default else node.args  # less its length
    return node.target, map_arg((arguments, node.kwargs), lambda each: _recipe(each, channels, parameters))


def _add_slice(vector: Node, end: int, length: int) -> Node:
    return add_node(vector.graph, aten.slice.Tensor, vector, 0, end - length, end)


def _add_joined_parameters(layers: Sequence[_Layer], length: int) -> dict[Node, Node]:
    """For each parameter of the first layer, those of all layers end to end. Those of one dtype share a launch."""
    first, indices_by_dtype, joined = layers[0].parameters, defaultdict(list), dict[Node, Node]()
    for index, parameter in enumerate(first):
        indices_by_dtype[value(parameter).dtype].append(index)
    for indices in indices_by_dtype.values():
        parts = [layer.parameters[index] for index in indices for layer in layers]
        whole = add_node(first[0].graph, JOIN_OPERATOR, parts)
        joined |= {first[index]: _add_slice(whole, count * length, length) for count, index in enumerate(indices, 1)}
    return joined


def _add_for_all(layers: Sequence[_Layer]) -> dict[Node, Node]:
    """Repeats the first layer's arithmetic on the joined parameters."""
    graph, lengths = layers[0].reader.graph, [len(value(layer.terms[0])) for layer in layers]
    joined = _add_joined_parameters(layers, sum(lengths))

    def long(node: Node) -> Node:
        if node not in joined:
            arguments: Any = ([sum(lengths)], *node.args[1:]) if node.target is aten.full.default else node.args
            joined[node] = add_node(graph, node.target, *map_arg(arguments, long), **map_arg(node.kwargs, long))
        return joined[node]

    return {
        term: _add_slice(long(first_term), end, length)
        for layer, length, end in zip(layers, lengths, accumulate(lengths), strict=True)
        for term, first_term in zip(layer.terms, layers[0].terms, strict=True)
    }


def computed_together(terms_by_reader: Mapping[Node, Sequence[Node]]) -> dict[Node, Node]:
    """Stand-ins for the terms of the layers that have a recipe in common. The readers come in the graph's order."""
    layers_by_recipe = defaultdict(list)
    for reader, terms in terms_by_reader.items():
        parameters: list[Node] = []
        try:
            recipe = tuple(_recipe(term, value(terms[0]).numel(), parameters) for term in terms)
        except _OtherArithmeticError:
            continue
        if parameters and not set(terms) & set(parameters):
            layers_by_recipe[recipe].append(_Layer(reader, terms, parameters))
    stand_ins: dict[Node, Node] = {}
    for layers in layers_by_recipe.values():
        if len(layers) > 1:
            with layers[0].reader.graph.inserting_before(layers[0].reader):
                stand_ins |= _add_for_all(layers)
    return stand_ins
