"""A graph's convolutions and their gradients, each as a problem with the nodes that hold its tensors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Node, map_arg

from convbench.formats.importers.imported import Unsupported, in_direction
from convbench.library.arrays.torch_private import named_arguments, size_hint
from convbench.problem import Problem, ProblemError
from convbench.torch.calls import GRADIENTS, call_problem
from convbench.torch.compile.nodes import always_equal, aten, is_static, layer_name, value
from convbench.torch.compile.report import Decision

FORWARD, BACKWARD = aten.convolution.default, aten.convolution_backward.default
LAYER_OPTIONS = "stride", "padding", "dilation", "output_padding", "groups"


@dataclass(frozen=True, eq=False)
class Convolution:
    problem: Problem  # a dynamic size has the value of the call that is being compiled
    call: Node  # of FORWARD or BACKWARD
    result: Node
    inputs: dict[str, Node]  # by their roles, without the bias
    bias: Node | None = None
    shaped_like: Node | None = None  # of a gradient: the tensor whose gradient it is
    given_roles: tuple[str, ...] = ()  # of the inputs that go to the library as they lie

    @property
    def varies(self) -> bool:
        """Whether the graph serves other sizes too."""
        return not all(is_static(value(node).shape) for node in (self.result, *self.inputs.values()))


def _example(node: Node) -> Any:
    """A tensor with no memory, of the sizes that the node has in the call that is being compiled."""
    sizes = [size_hint(size) for size in value(node).shape]
    if None in sizes:
        raise Unsupported("its size depends on the data")
    return torch.empty(sizes, dtype=value(node).dtype, device="meta")


def _layer(call: Node, arguments: dict[str, Any], y: Node) -> Problem:
    options = {name: arguments[name] for name in LAYER_OPTIONS}
    symbols: list[Node] = []
    map_arg(options, symbols.append)
    if symbols:
        raise Unsupported("its stride, padding, dilation or groups are dynamic")
    tensors = {name: _example(arguments[name]) for name in ("input", "weight")}
    if not all(tensor.numel() for tensor in tensors.values()):
        raise Unsupported("it is empty")
    given = {**options, **tensors, "bias": arguments.get("bias"), "transposed": arguments["transposed"]}
    return call_problem(layer_name(call), "convolution", given, _example(y))


def _with_padding(problem: Problem, x: Node) -> tuple[Problem, Node]:
    """Takes in the zeros that the model put around x itself, as causal and "same" layers do."""
    if x.target is not aten.constant_pad_nd.default or problem.transposed:
        return problem, x
    arguments = named_arguments(x.target, x.args, x.kwargs)
    pads = list(arguments["pad"])  # before and after each axis, from the last axis on
    only_read_here = all(user.target is FORWARD and user.args[0] is x for user in x.users)
    if not (only_read_here and arguments["value"] == 0 and len(pads) <= 2 * problem.rank):
        return problem, x
    if not is_static(pads) or min(pads, default=0) < 0:
        return problem, x
    pads += [0] * (2 * problem.rank - len(pads))
    before, after = pads[::2][::-1], pads[1::2][::-1]
    size = tuple(_example(arguments["self"]).shape[2:])
    padding, padding_end = (
        tuple(map(sum, zip(own, added, strict=True)))
        for own, added in ((problem.padding, before), (problem.padding_end, after))
    )
    return replace(problem, size=size, padding=padding, padding_end=padding_end), arguments["self"]


def _forward(call: Node, arguments: dict[str, Any]) -> Iterator[Convolution]:
    problem, x = _with_padding(_layer(call, arguments, call), arguments["input"])
    inputs = {"x": x, "w": arguments["weight"]}
    # A graph's input has its layout already. The library reads it in place, or transposes it faster than Inductor.
    is_given = all(node.op == "placeholder" and len(node.users) == 1 for node in inputs.values())
    given_roles = tuple(inputs) if is_given and always_equal(value(x).stride()[-1:], [1]) else ()
    yield Convolution(problem, call, call, inputs, arguments["bias"], given_roles=given_roles)


def _gradients(call: Node, arguments: dict[str, Any]) -> Iterator[Convolution]:
    dy, x, w = (arguments[name] for name in ("grad_output", "input", "weight"))
    layer = _layer(call, arguments, dy)
    for item in call.users:
        _, index = item.args
        if index == GRADIENTS.index("dgrad"):
            yield Convolution(in_direction(layer, "dgrad"), call, item, {"dy": dy, "w": w}, shaped_like=x)
        elif index == GRADIENTS.index("wgrad"):
            yield Convolution(in_direction(layer, "wgrad"), call, item, {"x": x, "dy": dy}, shaped_like=w)


def convolutions_of(graph: Any) -> list[Convolution | Decision]:
    """In the graph's order. One that no problem expresses is decided already."""
    found: list[Convolution | Decision] = []
    for call in graph.nodes:
        if call.target in (FORWARD, BACKWARD):
            read = _forward if call.target is FORWARD else _gradients
            try:
                found += read(call, named_arguments(call.target, call.args, call.kwargs))
            except (Unsupported, ProblemError) as error:
                found.append(Decision(layer_name(call), reason=f"no problem expresses it: {error}"))
    return found
