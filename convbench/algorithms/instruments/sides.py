"""A problem's tensors, named by their places in a plain convolution, as cuDNN and the reference take them."""

from typing import NamedTuple

from convbench.problem import Operand, Problem


class Sides(NamedTuple):
    """Each may be a gradient. One is written: `windows` by a gather, `image` by a scatter, `filter` by a wgrad."""

    image: Operand  # what the filter slides over: x, or the y of a transposed layer
    filter: Operand
    windows: Operand  # has a pixel for each place of the filter

    @classmethod
    def of(cls, problem: Problem) -> "Sides":
        operands = {operand.role.removeprefix("d"): operand for operand in problem.operands}
        x, w, y = operands["x"], operands["w"], operands["y"]
        return cls(y, w, x) if problem.transposed else cls(x, w, y)

    @property
    def result(self) -> Operand:
        return next(operand for operand in self if operand.written)

    @property
    def inputs(self) -> list[Operand]:
        return [operand for operand in self if not operand.written]
