"""Folds the nodes that follow an ONNX convolution into its problem."""

from onnx import NodeProto

from convbench.formats.importers.epilogue_order import with_activation, with_affine, with_residual
from convbench.formats.importers.onnx_activations import activation_of
from convbench.formats.importers.onnx_dataflow import OUTSIDE, Dataflow, attributes, operands, operator
from convbench.formats.importers.onnx_shapes import static
from convbench.problem import Problem


class Epilogues:
    """Of the convolutions of one graph. An Add of two of them goes to the first to be folded that can take it."""

    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._taken: set[int] = set()

    def fold(self, problem: Problem, value: str) -> Problem:
        """`value` is the convolution's output. Folding stops at the first node that does not fit."""
        while step := self._fold_node(problem, value) or self._fold_activation(problem, value):
            problem, value = step
        return problem

    def _fold_activation(self, problem: Problem, value: str) -> tuple[Problem, str] | None:
        activation = activation_of(self._flow, value)
        if activation and (folded := with_activation(problem, activation.name)):
            return folded, activation.output
        return None

    def _fold_node(self, problem: Problem, value: str) -> tuple[Problem, str] | None:
        """The problem with the only reader of `value`, and that reader's output."""
        readers = self._flow.readers(value)
        if len(readers) != 1 or OUTSIDE in readers or readers <= self._taken:
            return None
        (index,) = readers
        node = self._flow.nodes[index]
        outputs = [name for name in node.output if name]
        if len(outputs) != 1 or not self._flow.alike(outputs[0], value):
            return None
        if not (folded := self._with_node(problem, node, value)):
            return None
        self._taken.add(index)
        return folded, outputs[0]

    def _with_node(self, problem: Problem, node: NodeProto, value: str) -> Problem | None:
        kind, inputs = operator(node), operands(node)
        if inputs.count(value) != 1:
            return None
        if kind in ("Identity", "Cast", "CastLike"):  # the type is known to stay
            return problem
        if kind == "BatchNormalization" and inputs[0] == value and _is_inference(node):
            return with_affine(problem, scales=True, shifts=True)
        if kind not in ("Add", "Sub", "Mul", "Div") or len(inputs) != 2:
            return None
        comes_first = inputs[0] == value
        other = inputs[1] if comes_first else inputs[0]
        if other not in self._flow.constants:
            is_residual = kind == "Add" and self._flow.alike(other, value)
            return with_residual(problem) if is_residual else None
        if not self._is_per_channel(other, problem) or (kind == "Div" and not comes_first):
            return None
        negates = kind == "Sub" and not comes_first
        return with_affine(problem, scales=kind in ("Mul", "Div") or negates, shifts=kind in ("Add", "Sub"))

    def _is_per_channel(self, constant: str, problem: Problem) -> bool:
        """A scalar is too. Broadcasting lines shapes up at their ends, so a shape of [K] runs along the width."""
        shape = static(self._flow.tensor(constant)[1])
        channel_axis = -problem.rank - 1
        return shape is not None and all(shape[axis] == 1 for axis in range(-len(shape), 0) if axis != channel_axis)


def _is_inference(batch_norm: NodeProto) -> bool:
    """With stored statistics, one for each channel."""
    settings = attributes(batch_norm)
    return not settings.get("training_mode", 0) and bool(settings.get("spatial", 1))
