"""Problems by direction, so that a loss in one gradient does not hide in the figures of a whole training step."""

from collections.abc import Callable, Iterable

from convbench.analysis.grouping import grouped
from convbench.problem import Problem

DIRECTIONS = ("forward", "dgrad", "wgrad", "transposed", "dgrad transposed", "wgrad transposed")


def direction_of(problem: Problem) -> str:
    """One of DIRECTIONS. A transposed layer runs other kernels than a plain one, so it is kept apart."""
    if not problem.transposed:
        return problem.direction
    return "transposed" if problem.direction == "forward" else f"{problem.direction} transposed"


def by_direction[Item](items: Iterable[Item], problem_of: Callable[[Item], Problem]) -> dict[str, list[Item]]:
    """In the order of DIRECTIONS. It is empty unless there are several, since one would only repeat the whole."""
    groups = grouped(items, lambda item: direction_of(problem_of(item)))
    return {direction: groups[direction] for direction in DIRECTIONS if direction in groups} if len(groups) > 1 else {}
