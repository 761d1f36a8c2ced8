"""Reading and writing Inductor's graphs. Nothing here adds a guard, so a dynamic size stays dynamic."""

import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true

from convbench.library.arrays.torch_private import is_mutating, is_operator

aten = torch.ops.aten
CONVERT = torch.ops.prims.convert_element_type.default
COMMUTATIVE = aten.add.Tensor, aten.mul.Tensor


def value(node: Node) -> Any:
    """The fake tensor, or whatever else the node gives."""
    return node.meta.get("val")


def is_tensor(argument: Any) -> bool:
    return isinstance(argument, Node) and isinstance(value(argument), torch.Tensor)


def always_equal(some: Sequence[Any], others: Sequence[Any]) -> bool:
    """Of sizes that may be symbols."""
    return len(some) == len(others) and all(statically_known_true(a == b) for a, b in zip(some, others, strict=True))


def is_static(sizes: Iterable[Any]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def is_pointwise(node: Node) -> bool:
    return node.target is CONVERT or (is_operator(node.target) and torch.Tag.pointwise in node.target.tags)


def is_pooling(node: Node) -> bool:
    """They have no tag, and Inductor has some of its own among the `prims`."""
    return is_operator(node.target) and node.target.namespace in ("aten", "prims") and "_pool" in node.target.name()


def unconverted(node: Node, dtype: Any) -> Node:
    """What the node converts, if that has this dtype. Else the node."""
    return node.args[0] if node.target is CONVERT and value(node.args[0]).dtype == dtype else node


def layer_name(node: Node) -> str:
    """Of the innermost module that made the node, or its forward counterpart."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    for path, _ in reversed(modules.values()):
        # Dynamo spells a path as the Python that reaches it, such as L['self'].blocks._modules['0'].
        _, *parts = re.findall(r"\w+", re.sub(r"\bL\[|\._modules|getattr", "", path))
        if parts:
            return ".".join(parts)
    return node.name


def before_any_write(graph: Any) -> set[Node]:
    """The nodes that run before any tensor is written in place. Among them, a read may move up or down."""
    found = set()
    for node in graph.nodes:
        if is_operator(node.target) and is_mutating(node.target):
            break
        found.add(node)
    return found


def add_node(graph: Any, target: Any, *arguments: Any, **keywords: Any) -> Node:
    """At the graph's insertion point, with its fake value."""
    node = graph.call_function(target, arguments, keywords)
    node.meta["val"] = target(*map_arg(arguments, value), **keywords)
    return node


def add_item(sequence: Node, index: int) -> Node:
    return add_node(sequence.graph, operator.getitem, sequence, index)


def erase_unused(nodes: Iterable[Node]) -> None:
    """Those of them that nothing reads any more, and then their inputs likewise."""
    pending, erased = list(nodes), set()
    while pending:
        node = pending.pop()
        if node not in erased and not node.users and not node.is_impure():
            pending += node.all_input_nodes
            node.graph.erase_node(node)
            erased.add(node)
