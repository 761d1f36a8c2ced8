"""Weights that are cast or transposed on every call, and the scales and biases that no two layers get alike.

A launch for each would take longer than a small layer does, so those of many layers share a `foreach`.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch.fx import Node

from convbench.library.arrays.torch_private import FOREACH_MULTIPLY, hidden_output_indices, is_operator, is_view
from convbench.torch.compile import layouts
from convbench.torch.compile.nodes import (
    CONVERT,
    add_item,
    add_node,
    aten,
    is_pointwise,
    is_static,
    is_tensor,
    value,
)

BATCH_BYTES = 32 << 20  # of one launch's results, which all stay in memory until their layers have run


def _of_inputs_alone(graph: Any) -> set[Node]:
    """The nodes of static sizes that a pointwise kernel can compute from the graph's inputs."""
    found: set[Node] = set()
    for node in graph.nodes:
        is_cheap = is_pointwise(node) or node.target is aten.full.default or is_view(node.target)
        is_ready = node.op in ("placeholder", "get_attr") or (is_cheap and found.issuperset(node.all_input_nodes))
        if is_ready and is_tensor(node) and is_static((*value(node).shape, *value(node).stride())):
            found.add(node)
    return found


def _needs_a_launch(node: Node) -> bool:
    source = node
    while is_view(source.target):
        source = source.args[0]
    return is_operator(source.target) or (value(node).dim() > 1 and not layouts.lies_channels_last(value(node)))


def _batches(nodes: Iterable[Node]) -> Iterator[list[Node]]:
    batch: list[Node] = []
    for node in nodes:
        if batch and sum(value(each).nbytes for each in (*batch, node)) > BATCH_BYTES:
            yield batch
            batch = []
        batch.append(node)
    yield batch


def _move_up(node: Node, place: Node) -> None:
    """With all that it is computed from."""
    if node > place:
        for each in node.all_input_nodes:
            _move_up(each, place)
        place.prepend(node)


def _compute_together(batch: list[Node], place: Node) -> dict[Node, Node]:
    """In one `foreach` ahead of `place`, which is one launch or a few. Gives the node that stands for each."""
    for node in batch:
        _move_up(node, place)
    graph = place.graph
    with graph.inserting_before(place):
        results = add_node(graph, FOREACH_MULTIPLY, batch, 1)
        return {node: add_item(results, index) for index, node in enumerate(batch)}


def _save_stand_ins(stand_ins: Mapping[Node, Node]) -> None:
    """A forward graph that saves cast weights for its backward graph would otherwise cast them once more."""
    for graph in {node.graph for node in stand_ins}:
        output = graph.output_node()
        if hidden := hidden_output_indices(output):
            saved = {node: each for node, each in stand_ins.items() if node.target is CONVERT}
            results = enumerate(output.args[0])
            output.args = (tuple(saved.get(node, node) if index in hidden else node for index, node in results),)


def batched(readers: Mapping[Node, Node]) -> dict[Node, Node]:
    """Stand-ins for the weights, scales and biases that can share a launch. Each comes with its first reader."""
    if not readers:
        return {}
    ready = _of_inputs_alone(next(iter(readers)).graph)
    wanted = sorted((node for node in readers if node in ready and _needs_a_launch(node)), key=readers.__getitem__)
    stand_ins: dict[Node, Node] = {}
    for batch in _batches(wanted):
        if len(batch) > 1:
            stand_ins |= _compute_together(batch, readers[batch[0]])
    _save_stand_ins(stand_ins)
    return stand_ins
