"""A small likeness of a long problem, on which cuDNN's slowest plans show themselves in a moment. Needs no GPU."""

from dataclasses import replace

from convbench.algorithms.instruments.sides import Sides
from convbench.plan.sizes import ceil_div
from convbench.problem import Problem

LEAST_EXTENT = 16  # windows, on an axis that is cut


def _halved(p: Problem) -> Problem | None:
    """The batch goes first, and then the longest axis. Channels, filter and padding stay."""
    if p.batch > 1:
        return replace(p, batch=ceil_div(p.batch, 2))
    image, _, windows = (operand.shape[1:-1] for operand in Sides.of(p))
    axis = max(range(p.rank), key=windows.__getitem__)
    dropped = windows[axis] // 2
    image_left = image[axis] - dropped * p.stride[axis]
    if windows[axis] < 2 * LEAST_EXTENT or image_left < 1:
        return None
    size = windows[axis] - dropped if p.transposed else image_left
    return replace(p, size=(*p.size[:axis], size, *p.size[axis + 1 :]))


def shrunk(problem: Problem, factor: float) -> Problem:
    """With up to `factor` times fewer pixels. Its operands fit where the problem's own lie."""
    small = problem
    while (half := _halved(small)) and half.pixels * factor >= problem.pixels:
        small = half
    return small
