"""What the backend did with each convolution of the graphs that it compiled."""

from dataclasses import dataclass, replace

from convbench.problem import Problem
from convbench.torch.report import table_lines


@dataclass(frozen=True)
class Decision:
    """On one convolution of a graph, or one of its gradients."""

    layer: str
    problem: Problem | None = None  # None if none expresses it. A dynamic size is that of the first call
    kernel: str = ""  # the candidate that runs it, if it was taken
    fused: tuple[str, ...] = ()  # what that computes after the convolution, in order
    reason: str = ""  # why it stays with PyTorch
    ordinal: int | None = None  # of its GPU

    @property
    def taken(self) -> bool:
        return not self.reason


@dataclass(frozen=True)
class CompileReport:
    decisions: list[Decision]  # graph by graph, in their order

    @property
    def taken(self) -> list[Decision]:
        return [each for each in self.decisions if each.taken]

    @property
    def left(self) -> list[Decision]:
        return [each for each in self.decisions if not each.taken]

    def __str__(self) -> str:
        rows = [
            (
                each.layer,
                _shape(each.problem) if each.problem else "",
                ", ".join(each.fused),
                each.kernel.partition(" ")[0] if each.taken else f"PyTorch: {each.reason}",
            )
            for each in self.decisions
        ]
        total = f"took {len(self.taken)} of {len(self.decisions)}, and left {len(self.left)} to PyTorch"
        return "\n".join([*table_lines(("layer", "problem", "fused", "runs on"), rows), total])


def _shape(problem: Problem) -> str:
    return replace(problem, bias=False, activation="none", residual="none").summary
