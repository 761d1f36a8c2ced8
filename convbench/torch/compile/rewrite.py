"""The pass over one of Inductor's graphs, forward or backward, after all its own."""

from typing import Any

from torch.fx import Node

from convbench.library.arguments import Options
from convbench.library.arrays.base import CHANNEL_TERMS
from convbench.torch.compile import layouts, parameters
from convbench.torch.compile.channel_terms import add_channel_terms, computed_together
from convbench.torch.compile.concatenations import write_into_concatenations
from convbench.torch.compile.convolutions import BACKWARD, Convolution, convolutions_of
from convbench.torch.compile.decisions import decide
from convbench.torch.compile.epilogues import Epilogue, epilogues_of
from convbench.torch.compile.nodes import add_node, aten, before_any_write, erase_unused, is_static, value
from convbench.torch.compile.operator import OPERATOR, Layer
from convbench.torch.compile.report import Decision
from convbench.torch.compile.traced_strides import is_nested, restore_strides
from convbench.torch.settings import heeds_tf32

PARAMETER_ROLES = "w", *CHANNEL_TERMS


def _options(epilogue: Epilogue) -> Options:
    p = epilogue.problem
    return Options(
        *(p.stride, p.padding, p.padding_end, p.dilation, p.groups),
        tf32=heeds_tf32(p.in_channels, p.groups, p.transposed),
        activation=p.activation,
        negative_slope=epilogue.negative_slope,
        residual_after=p.residual == "after",
        transposed=p.transposed,
        output_padding=p.output_padding,
        direction=p.direction,
    )


def _add_extents(like: Node | None) -> list[int | Node]:
    if like is None:
        return []
    sizes = enumerate(value(like).shape[2:], 2)
    return [size if is_static([size]) else add_node(like.graph, aten.sym_size.int, like, axis) for axis, size in sizes]


def _add_operands(convolution: Convolution, epilogue: Epilogue) -> dict[str, Node]:
    """By their roles, in PyTorch's shapes."""
    with convolution.call.graph.inserting_before(epilogue.result):
        operands = convolution.inputs | add_channel_terms(convolution, epilogue)
    return operands | ({"residual": epilogue.residual} if epilogue.residual else {})


def _as_operand(node: Node, as_it_lies: bool) -> Node:
    if value(node).dim() == 1:
        return node
    return layouts.add_permuted(node) if as_it_lies else layouts.channels_last(node)


def _replace(convolution: Convolution, epilogue: Epilogue, operands: dict[str, Node]) -> None:
    """The node that has the epilogue's result stays, with its readers, and becomes a view of the operator's."""
    result, graph = epilogue.result, epilogue.result.graph
    layer = Layer(tuple(operands), _options(epilogue), convolution.varies)
    with graph.inserting_before(result):
        tensors = [_as_operand(node, role in convolution.given_roles) for role, node in operands.items()]
        call = add_node(graph, OPERATOR, tensors, layer.text, _add_extents(convolution.shaped_like))
    call.meta |= {name: kept for name, kept in convolution.call.meta.items() if name in ("stack_trace", "custom")}
    layouts.become_view_of(result, call)


def _ask_for_the_rest(backward: Node) -> None:
    """Of a call that some gradients were taken from."""
    wanted = {item.args[1] for item in backward.users}
    backward.update_arg(len(backward.args) - 1, [index in wanted for index in range(len(backward.args[-1]))])


def _shared_launches(readers: dict[Node, tuple[Convolution, dict[str, Node]]], movable: set[Node]) -> dict[Node, Node]:
    """Stand-ins for the parameters that are computed with other layers'. Each reader comes with its operands."""
    terms, first_readers = {}, dict[Node, Node]()
    for reader, (convolution, operands) in readers.items():
        if reader in movable:
            terms[reader] = [operands[role] for role in CHANNEL_TERMS if role in operands]
            for role in PARAMETER_ROLES:
                if role in operands and role not in convolution.given_roles:
                    first_readers.setdefault(operands[role], reader)
    stand_ins = computed_together(terms)
    return stand_ins | parameters.batched({node: each for node, each in first_readers.items() if node not in stand_ins})


def _take(epilogues: dict[Convolution, Epilogue], movable: set[Node]) -> None:
    in_order = sorted(epilogues.items(), key=lambda pair: pair[1].result)
    replaced = [node for convolution, epilogue in in_order for node in (convolution.call, *epilogue.nodes)]
    operands = {convolution: _add_operands(convolution, epilogue) for convolution, epilogue in in_order}

    stand_ins = _shared_launches({epilogue.result: (each, operands[each]) for each, epilogue in in_order}, movable)
    for convolution, epilogue in in_order:
        prepared = {
            role: stand_ins.get(node, node) if role in PARAMETER_ROLES else node
            for role, node in operands[convolution].items()
        }
        _replace(convolution, epilogue, prepared)
    for backward in {each.call for each in epilogues if each.call.target is BACKWARD}:
        _ask_for_the_rest(backward)
    erase_unused([*replaced, *stand_ins])


def _left(found: Convolution | Decision, reason: str) -> Decision:
    return Decision(found.problem.name, found.problem, reason=reason) if isinstance(found, Convolution) else found


def rewrite(graph: Any, sweeps: bool, saves_as_traced: bool) -> list[Decision]:
    found, movable = convolutions_of(graph), before_any_write(graph)
    if is_nested(graph):
        return [_left(each, "it is inside torch.cond or the like") for each in found]
    epilogues = epilogues_of([each for each in found if isinstance(each, Convolution)], movable)
    decisions = decide(epilogues, sweeps)
    if taken := {each: epilogue for each, epilogue in epilogues.items() if decisions[each].taken}:
        with value(next(iter(taken)).result).fake_mode:
            _take(taken, movable)
            write_into_concatenations(graph, movable)
        restore_strides(graph)
        if not saves_as_traced:
            layouts.save_channels_last(graph)
    return [decisions[each] if isinstance(each, Convolution) else each for each in found]
