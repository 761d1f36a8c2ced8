"""Following a convolution's output through the steps that its kernel can compute as well.

Inductor has taken a BatchNorm in eval mode apart, into arithmetic with one number for each channel. So that is what
fuses here, whichever layer it came from. A step fuses only where nothing else reads the value before it.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from convbench.formats.importers.epilogue_order import with_activation, with_affine, with_residual
from convbench.plan.case import DEFAULT_SLOPE
from convbench.problem import Problem
from convbench.torch.compile.activations import activation_after
from convbench.torch.compile.convolutions import Convolution
from convbench.torch.compile.nodes import COMMUTATIVE, CONVERT, always_equal, aten, is_tensor, unconverted, value

SCALING, SHIFTING = (aten.mul.Tensor, aten.div.Tensor), (aten.add.Tensor, aten.sub.Tensor)
IDLE = CONVERT, aten.clone.default, aten.alias.default


class ChannelStep(NamedTuple):
    operator: Any  # one of SCALING or SHIFTING
    term: Node | float  # one number, or one for each channel


@dataclass(frozen=True)
class Epilogue:
    problem: Problem
    nodes: tuple[Node, ...]  # that it stands for: from the convolution's result to its own
    channel_steps: tuple[ChannelStep, ...] = ()
    residual: Node | None = None
    negative_slope: float = DEFAULT_SLOPE

    @property
    def result(self) -> Node:
        return self.nodes[-1]

    @property
    def scales(self) -> bool:
        return any(step.operator in SCALING for step in self.channel_steps)

    @property
    def words(self) -> tuple[str, ...]:
        """What it computes, in order."""
        p = self.problem
        steps = {
            "scale": self.scales,
            "bias": p.bias,
            "residual": p.residual == "before",
            p.activation: p.activation != "none",
            "residual after": p.residual == "after",
        }
        return tuple(word for word, present in steps.items() if present)

    def longer(self, problem: Problem | None, *nodes: Node, **fields: Any) -> "Epilogue | None":
        return replace(self, problem=problem, nodes=(*self.nodes, *nodes), **fields) if problem else None


def _is_channel_term(term: Any, y: Any) -> bool:
    if not is_tensor(term):
        return isinstance(term, int | float)
    shape = (1,) * (y.dim() - value(term).dim()) + tuple(value(term).shape)
    batch, _, *size = shape
    return value(term).device == y.device and always_equal((batch, *size), (1,) * (y.dim() - 1))


def _is_residual(term: Any, y: Any) -> bool:
    """One that is only broadcast to the output's shape would have to be written out first."""
    if not (is_tensor(term) and value(term).dtype == y.dtype and always_equal(value(term).shape, y.shape)):
        return False
    axes = zip(y.shape, value(term).stride(), strict=True)
    return not any(always_equal([stride], [0]) and not always_equal([extent], [1]) for extent, stride in axes)


def _with_arithmetic(epilogue: Epilogue, step: Node, y: Any) -> Epilogue | None:
    problem, (left, right) = epilogue.problem, step.args
    if left is not epilogue.result and step.target in COMMUTATIVE:
        left, right = right, left
    if left is not epilogue.result or right is left or step.kwargs.get("alpha", 1) != 1:
        return None
    scales = step.target in SCALING
    if not isinstance(right, Node) and right == (1 if scales else 0):
        return epilogue.longer(problem, step)
    if _is_channel_term(right, y):
        channel_steps = *epilogue.channel_steps, ChannelStep(step.target, right)
        if longer := epilogue.longer(with_affine(problem, scales, not scales), step, channel_steps=channel_steps):
            return longer
    if step.target is aten.add.Tensor and is_tensor(right) and _is_residual(residual := unconverted(right, y.dtype), y):
        return epilogue.longer(with_residual(problem), step, residual=residual)
    return None


def _with_next_step(epilogue: Epilogue, y: Any) -> Epilogue | None:
    dtypes = y.dtype, torch.float32
    if activation := activation_after(epilogue.result, dtypes):
        problem = with_activation(epilogue.problem, activation.name)
        return epilogue.longer(problem, *activation.nodes, negative_slope=activation.negative_slope)
    step, *others = epilogue.result.users
    if others or not (is_tensor(step) and value(step).dtype in dtypes and always_equal(value(step).shape, y.shape)):
        return None
    if step.target in IDLE:
        return epilogue.longer(epilogue.problem, step)
    return _with_arithmetic(epilogue, step, y) if step.target in SCALING + SHIFTING else None


def _epilogue(convolution: Convolution, free: Collection[Node]) -> Epilogue:
    """The longest that keeps to the `free` nodes, and ends in the layer's own dtype."""
    y = value(convolution.result)
    best = current = Epilogue(convolution.problem, (convolution.result,))
    while convolution.problem.direction == "forward" and current.result.users:
        longer = _with_next_step(current, y)
        if longer is None or not all(node in free for node in longer.nodes):
            break
        current = longer
        if value(current.result).dtype == y.dtype:
            best = current
    return best


def epilogues_of(convolutions: list[Convolution], movable: Collection[Node]) -> dict[Convolution, Epilogue]:
    """Of two convolutions that meet in an add, the later one is asked first, since its residual is ready when it runs.

    A convolution moves down to its epilogue's last node, so that must be among the `movable`.
    """
    free, found = set(movable), {}
    for convolution in reversed(convolutions):
        found[convolution] = _epilogue(convolution, free)
        free -= set(found[convolution].nodes)
    return found
