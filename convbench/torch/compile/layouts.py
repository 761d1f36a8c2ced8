"""Keeping activations channels last, whatever layout the graph was traced in.

The graph's fake tensors keep the strides that they were traced with, and only Inductor's buffers change. So Inductor
still gives those strides to all that depends on them: the model's outputs, `as_strided`, and other people's operators.
traced_strides.py sees to the rest.
"""

import operator
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.fx import Node
from torch.multiprocessing.reductions import StorageWeakRef

from convbench.library.arrays.torch_private import (
    UPSAMPLING_INDEX,
    hidden_output_indices,
    inductor_lowering,
    is_dense,
    lowered_in_stride_order,
    lowered_permute,
)
from convbench.torch.compile.nodes import add_node, aten, is_pointwise, is_pooling, is_static, is_tensor, value

CHANNEL_AXIS = 1  # in PyTorch's shapes
# Beside the pointwise and pooling operators, those whose results have their inputs' axes.
KEEP_AXES = {
    operator.getitem,
    aten.cat.default,
    aten.clone.default,
    aten.constant_pad_nd.default,
    aten.convolution.default,
    aten.slice.Tensor,
    aten.slice_scatter.default,
    UPSAMPLING_INDEX,
}


def _with_last(axis: int, rank: int) -> list[int]:
    return [*(other for other in range(rank) if other != axis), axis]


def _inverse(permutation: list[int]) -> list[int]:
    return [permutation.index(axis) for axis in range(len(permutation))]


@inductor_lowering
def innermost(x: Any, axis: int) -> Any:
    """The same tensor, with this axis innermost in memory. It is copied only if its layout was settled otherwise."""
    return lowered_in_stride_order(x, _inverse(_with_last(axis, len(x.get_size()))[::-1]))


def channels_first(y: Any) -> Any:
    """A result of the operator, as a view of PyTorch's shape."""
    return lowered_permute(y, _inverse(_with_last(CHANNEL_AXIS, len(y.get_size()))))


def become_view_of(node: Node, y: Node) -> None:
    """The node keeps its readers and its traced strides, and becomes `channels_first` of y."""
    traced = value(node)
    node.target, node.args, node.kwargs = inductor_lowering(channels_first, lambda _: traced), (y,), {}


def is_view_of_ours(node: Node) -> bool:
    return getattr(node.target, "__wrapped__", None) is channels_first


def _add_innermost(x: Node, axis: int, fake_of: Callable[..., Any] | None = None) -> Node:
    """It follows x at once, before any other reader settles it. Its fake value shares x's storage, as it may too."""
    is_given = x.op != "call_function"  # its layout is settled, and a copy is best made late
    with x.graph.inserting_after(x) if not is_given else nullcontext():
        node = x.graph.call_function(inductor_lowering(innermost, fake_of) if fake_of else innermost, (x, axis))
    node.meta["val"] = fake_of(value(x), axis) if fake_of else value(x)
    return node


def _as_saved(x: Any, axis: int) -> Any:
    """A fake tensor with the strides that `innermost` really gives it."""
    return x.as_strided(x.shape, _strides_with_innermost(x, axis))


def _strides_with_innermost(x: Any, axis: int) -> tuple[Any, ...]:
    return torch.empty_permuted(x.shape, _with_last(axis, x.dim()), device="meta").stride()


def add_permuted(x: Node) -> Node:
    """As a view of the library's shape, with the channels last."""
    return add_node(x.graph, aten.permute.default, x, _with_last(CHANNEL_AXIS, value(x).dim()))


def lies_channels_last(x: Any) -> bool:
    """Of a fake tensor of static sizes."""
    return x.permute(_with_last(CHANNEL_AXIS, x.dim())).is_contiguous()


def channels_last(x: Node) -> Node:
    """x as the operator takes it. All its convolutions share one copy, if there has to be one."""
    ordered = next((user for user in x.users if user.target is innermost and user.args[1] == CHANNEL_AXIS), None)
    return add_permuted(ordered or _add_innermost(x, CHANNEL_AXIS))


def _channel_axis(node: Node, axes: dict[Node, int]) -> int | None:
    if is_view_of_ours(node) or any(user.target is innermost for user in node.users):
        return CHANNEL_AXIS
    source = next((each for each in node.all_input_nodes if each in axes), None)
    if source is None or node.op != "call_function":
        return None
    if node.target is aten.permute.default:
        rank = value(node).dim()
        return [axis % rank for axis in node.args[1]].index(axes[source])
    if is_tensor(node) and is_tensor(source) and value(node).dim() != value(source).dim():
        return None
    keeps_axes = is_pointwise(node) or is_pooling(node) or node.target in KEEP_AXES
    return axes[source] if keeps_axes else None


def save_channels_last(graph: Any) -> None:
    """Has a forward graph hand its backward graph the activations as they lie, and not in the traced layout.

    PyTorch tells the backward graph their strides as plain numbers, so those that are symbols have to stay.
    """
    axes: dict[Node, int] = {}
    for node in graph.nodes:
        if (axis := _channel_axis(node, axes)) is not None:
            axes[node] = axis

    output = graph.output_node()
    hidden = hidden_output_indices(output)
    if not hidden:
        return
    results = list(output.args[0])
    seen_outside = [*graph.find_nodes(op="placeholder"), *(x for i, x in enumerate(results) if i not in hidden)]
    fixed = {StorageWeakRef(value(node).untyped_storage()) for node in seen_outside if is_tensor(node)}
    for index in hidden:
        node = results[index]
        if not (is_tensor(node) and node in axes and node.op == "call_function" and is_dense(x := value(node))):
            continue
        strides = _strides_with_innermost(x, axes[node])
        if is_static((*strides, *x.stride())) and StorageWeakRef(x.untyped_storage()) not in fixed:
            results[index] = _add_innermost(node, axes[node], _as_saved)
    output.args = (tuple(results),)
