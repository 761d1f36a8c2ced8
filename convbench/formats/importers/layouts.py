"""Other tools state a layout for each tensor, and a problem has one for them all."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from convbench.formats.importers.imported import Unsupported, in_layout
from convbench.problem import Problem, ProblemError
from convbench.problem_values import word


@dataclass(frozen=True)
class Note:
    """How a problem that is imported departs from its command."""

    text: str


def in_stated_layout(layer: Problem, stated: Mapping[str, str], override: str | None) -> tuple[Problem, list[Note]]:
    """`stated` has a command's word for the layout of its `input`, `output` and `filter`, where it has one.

    Where they differ, the first in that order decides. An `override` stands for them all, whatever they are.
    """
    if override:
        return in_layout(layer, override), []
    shapes = {"input": layer.x_shape, "output": layer.y_shape, "filter": layer.w_shape}
    layouts = {tensor: _layout(tensor, stated[tensor]) for tensor in shapes if stated.get(tensor)}
    # With one channel or one position, both layouts are the same bytes, and a log may name either.
    telling = [tensor for tensor in layouts if shapes[tensor][-1] > 1 and prod(shapes[tensor][1:-1]) > 1]
    if not (deciding := next(iter(telling or layouts), None)):
        return layer, []
    layout, notes = layouts[deciding], []
    if others := [tensor for tensor in telling if layouts[tensor] != layout]:
        notes = [Note(f"taking the {deciding}'s layout, {layout}, for the {' and '.join(others)} too")]
    return in_layout(layer, layout), notes


def _layout(tensor: str, text: str) -> str:
    try:
        return word("layout", text)
    except ProblemError:
        raise Unsupported(
            f"the {tensor}'s layout {text} is neither channels first nor last; give --layout to choose one"
        ) from None
