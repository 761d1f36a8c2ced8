"""What `accelerate` found and did."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from io import StringIO
from typing import NamedTuple

from rich import console, table, text

from convbench.formats.importers.imported import Imported, Skipped
from convbench.problem import Problem


def table_lines(columns: Sequence[str | table.Column], rows: Iterable[Sequence[str]]) -> list[str]:
    grid = table.Table(*columns, box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*map(text.Text, row))
    console.Console(file=(page := StringIO()), width=240, color_system=None, force_jupyter=False).print(grid)
    return [line.rstrip() for line in page.getvalue().splitlines()]


class Times(NamedTuple):
    """Of one call of a layer, with its casts, copies, padding and bias."""

    device_us: float  # in a CUDA graph
    host_us: float  # to enqueue it in eager mode

    @property
    def eager_us(self) -> float:
        return max(self.device_us, self.host_us)


@dataclass(frozen=True)
class Layer:
    """A layer, called in one way. The problem has the layer's name, and counts those calls in a forward pass."""

    problem: Problem
    pytorch: Times | None = None
    convbench: Times | None = None
    reason: str = ""  # why it stays with PyTorch
    advice: str = ""  # what would help then, if anything

    @property
    def switched(self) -> bool:
        return not self.reason

    @property
    def saving_us(self) -> float:
        """The GPU time that switching it takes off a pass."""
        if not (self.switched and self.pytorch and self.convbench):
            return 0.0
        return self.problem.count * (self.pytorch.device_us - self.convbench.device_us)


@dataclass(frozen=True)
class Report:
    layers: list[Layer]
    skipped: list[Skipped]  # the convolutions that no problem expresses
    gradients: list[Layer] = field(default_factory=list)  # in training mode

    @property
    def saving_us(self) -> float:
        """What the layers' own timings promise for a forward pass in a CUDA graph."""
        return sum(layer.saving_us for layer in self.layers)

    def __str__(self) -> str:
        figures = (table.Column(title, justify="right") for title in ("calls", "PyTorch us", "convbench us"))
        rows = []
        for layer in (*self.layers, *self.gradients):
            name, direction = layer.problem.name, layer.problem.direction
            times = (f"{each.device_us:.1f}" if each else "" for each in (layer.pytorch, layer.convbench))
            verdict = "yes" if layer.switched else "; ".join(filter(None, (f"no: {layer.reason}", layer.advice)))
            rows.append(
                (name if direction == "forward" else f"{name} ({direction})", str(layer.problem.count), *times, verdict)
            )
        totals = [
            f"switched {sum(each.switched for each in layers)} of {len(layers)}, "
            f"to save {sum(each.saving_us for each in layers):.1f} us of GPU time a {kind} pass"
            for kind, layers in (("forward", self.layers), ("backward", self.gradients))
            if layers or kind == "forward"
        ]
        table_part = table_lines(("layer", *figures, "switched"), rows)
        return "\n".join([*table_part, *Imported([], self.skipped).skipped_lines(), *totals])
