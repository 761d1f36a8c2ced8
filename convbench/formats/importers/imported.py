"""What every importer returns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from convbench.formats.sweep_file import merge_problems
from convbench.problem import Problem


def _changed(problem: Problem, **fields: Any) -> Problem:
    """A name that came from the shape follows it."""
    return replace(problem, name="" if problem.name == problem.summary else problem.name, **fields)


def in_direction(layer: Problem, direction: str) -> Problem:
    """What a training step computes of a layer. A dgrad problem has no bias, so that equal work merges."""
    return _changed(layer, direction=direction, bias=layer.bias and direction != "dgrad")


def in_layout(problem: Problem, layout: str) -> Problem:
    return problem if layout == problem.layout else _changed(problem, layout=layout)


class Unsupported(Exception):
    """A convolution has no equal among problems. The message is the reason."""


@dataclass(frozen=True)
class Skipped:
    where: str  # a layer's name, or `line 12`
    reason: str


@dataclass(frozen=True)
class Imported:
    problems: list[Problem]  # distinct, with repeats in `count`
    skipped: list[Skipped]

    @classmethod
    def of(cls, found: Iterable[Problem | Skipped]) -> Self:
        """From everything that a source holds, in its order."""
        found = list(found)
        problems = merge_problems(each for each in found if isinstance(each, Problem))
        return cls(problems, [each for each in found if isinstance(each, Skipped)])

    def with_dtype(self, dtype: str) -> Self:
        return self.of([*(_changed(problem, dtype=dtype) for problem in self.problems), *self.skipped])

    def with_layout(self, layout: str) -> Self:
        return self.of([*(in_layout(problem, layout) for problem in self.problems), *self.skipped])

    def skipped_lines(self) -> list[str]:
        """A line a reason, naming everything that was skipped for it."""
        places: dict[str, list[str]] = {}
        for each in self.skipped:
            places.setdefault(each.reason, []).append(each.where)
        return [f"skipped {len(where)} ({reason}): {', '.join(where)}" for reason, where in places.items()]
