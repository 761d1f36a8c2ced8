"""Where a graph depends on the strides that it was traced with, and Inductor would not restore them by itself."""

from typing import Any

from torch.fx import GraphModule, Node, map_arg

from convbench.library.arrays.torch_private import (
    hidden_output_indices,
    inductor_lowering,
    is_dense,
    is_view,
    lowered_as_traced,
)
from convbench.torch.compile.nodes import aten, is_tensor, value

READ_MEMORY = aten.as_strided.default, aten.as_strided_scatter.default, aten.view_as_complex.default, aten.view.dtype
NESTED = "convbench_nested"  # in a module's `meta`


def _subgraphs(node: Node) -> list[GraphModule]:
    """Such as the branches of a `torch.cond`."""
    module = node.graph.owning_module
    attributes = (getattr(module, each.target, None) for each in node.all_input_nodes if each.op == "get_attr")
    return [each for each in attributes if isinstance(each, GraphModule)]


def survey(joint_graph: Any) -> bool:
    """Marks its subgraphs, and says whether the backward pass may depend on the strides of what is saved for it."""
    subgraphs = [each for node in joint_graph.nodes for each in _subgraphs(node)]
    for each in subgraphs:
        each.meta[NESTED] = True
    return bool(subgraphs) or any(node.target in READ_MEMORY for node in joint_graph.nodes)


def is_nested(graph: Any) -> bool:
    return NESTED in graph.owning_module.meta


@inductor_lowering
def with_traced_strides(x: Any) -> Any:
    return lowered_as_traced(x)


def _restore_inputs(reader: Node) -> None:
    def as_traced(x: Node) -> Node:
        if not (is_tensor(x) and x.op == "call_function" and value(x).dim() > 2):
            return x
        node = x.graph.call_function(with_traced_strides, (x,))
        node.meta["val"] = value(x)
        return node

    with reader.graph.inserting_before(reader):
        reader.args = map_arg(reader.args, as_traced)


def restore_strides(graph: Any) -> None:
    """Of what a subgraph takes, which was compiled for them, and under an output that is a view with gaps."""
    for node in [node for node in graph.nodes if _subgraphs(node)]:
        _restore_inputs(node)
    output = graph.output_node()
    hidden = hidden_output_indices(output)
    for index, view in enumerate(output.args[0]):
        if index not in hidden and is_tensor(view) and is_view(view.target) and not is_dense(value(view)):
            while is_view(view.args[0].target):
                view = view.args[0]
            _restore_inputs(view)
