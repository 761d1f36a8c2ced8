"""Convolutions that write straight into the tensor that they are concatenated to, so that it needs no copy of them."""

from itertools import accumulate
from typing import Any

from torch.fx import Node

from convbench.plan.sizes import CHUNK_BYTES
from convbench.torch.compile import layouts
from convbench.torch.compile.nodes import add_node, aten, is_pointwise, is_pooling, is_static, value
from convbench.torch.compile.operator import INTO_OPERATOR, OPERATOR


def _only_reads(user: Node) -> bool:
    """Inductor's later passes do not know that the parts share memory, and may turn other readers into writers."""
    return user.target in (layouts.innermost, aten.cat.default) or is_pointwise(user) or is_pooling(user)


def _can_be_written(part: Node) -> bool:
    is_ours = layouts.is_view_of_ours(part) and part.args[0].target is OPERATOR
    return is_ours and all(map(_only_reads, part.users))


def _is_worth_it(cat: Node) -> bool:
    """Unless a convolution reads it, Inductor may never write it out, and the other parts would cost a copy."""
    parts, axis = cat.args[0], (*cat.args, 0)[1] % value(cat).dim()
    if axis != layouts.CHANNEL_AXIS or len(set(parts)) < len(parts) or not is_static(value(cat).shape):
        return False
    for part in map(value, parts):
        if (
            part.dim() != value(cat).dim()
            or part.dtype != value(cat).dtype
            or part.shape[1] * part.itemsize % CHUNK_BYTES
        ):
            return False
    if not all(_only_reads(user) or user.op == "output" for user in cat.users):
        return False
    is_convolved = any(user.target is layouts.innermost for user in cat.users)
    return (any if is_convolved else all)(map(_can_be_written, parts))


def _write_in_place(cat: Node) -> None:
    graph, parts, (batch, channels, *size) = cat.graph, cat.args[0], value(cat).shape
    calls = {part: part.args[0] for part in parts if _can_be_written(part)}
    with graph.inserting_before(min(calls.values())):
        options = {"dtype": value(cat).dtype, "device": value(cat).device}
        whole = add_node(graph, aten.empty.memory_format, [batch, *size, channels], **options)
    for part, end in zip(parts, accumulate(value(part).shape[1] for part in parts), strict=True):
        with graph.inserting_before(calls.get(part, cat)):
            place = add_node(graph, aten.slice.Tensor, whole, -1, end - value(part).shape[1], end)
            if call := calls.get(part):
                add_node(graph, INTO_OPERATOR, *call.args, place)
            else:
                add_node(graph, aten.copy_.default, place, layouts.add_permuted(part))
        if call:
            call.replace_all_uses_with(place)
            graph.erase_node(call)
    layouts.become_view_of(cat, whole)


def write_into_concatenations(graph: Any, movable: set[Node]) -> None:
    """Of a graph whose convolutions have been replaced."""
    for cat in graph.find_nodes(op="call_function", target=aten.cat.default):
        if cat in movable and _is_worth_it(cat):
            _write_in_place(cat)
