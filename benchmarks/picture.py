"""Draws the README's picture, docs/speedups.svg, from results/h100/ and benchmarks/models.csv."""

import matplotlib.style
import numpy as np
from committed import ROOT, Layers, Model, Stock, mean_speedup, read_models, read_stock
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from convbench.analysis import plots, text

BLUE, ORANGE = plots.colour("tma"), plots.colour("im2col")
GRADIENT_NAMES = {"dgrad": "data gradient", "wgrad": "weight gradient"}


def layer_rows(stock: Stock) -> dict[str, Layers]:
    """Only the plain forward layers are divided by their kind."""
    rows = stock.plain.in_16_bits.by_kind | {"fused": stock.fused, "channels first": stock.channels_first}
    for direction, layers in stock.gradients.in_16_bits.by_direction.items():
        rows[GRADIENT_NAMES.get(direction, direction)] = layers
    for dtype in ("tf32", "f32"):
        rows[dtype], rows[f"{dtype} gradients"] = stock.plain.by_kind[dtype], stock.gradients.by_kind[dtype]
    return rows


def draw_layers(axes: Axes, rows: dict[str, Layers]) -> None:
    jitter, labels = np.random.default_rng(0), []
    for row, (name, layers) in enumerate(rows.items()):
        heights = row + jitter.uniform(-0.22, 0.22, len(layers))
        axes.scatter([each.speedup for each in layers], heights, s=10, color=BLUE, alpha=0.5, linewidths=0)
        mean = layers.totals.speedup
        assert mean
        axes.vlines(mean, row - 0.4, row + 0.4, color=plots.INK)
        labels.append(f"{name}  {text.ratio(mean)}")
    axes.set_yticks(range(len(rows)), labels)
    axes.set(xscale="log", ylim=(len(rows) - 0.4, -0.6))
    plots.label_speedups(axes.xaxis)
    axes.set_xlabel("A dot is a layer, and a mark the geometric mean")


def draw_models(axes: Axes, modes: dict[str, list[Model]]) -> None:
    """Each mode has a row for its heading, and then a bar a model."""
    labels: list[str] = []
    for (mode, models), colour in zip(modes.items(), (BLUE, ORANGE), strict=True):
        heading = f"  {mode}: {text.ratio(mean_speedup(models))}"
        axes.text(1, len(labels), heading, va="center", weight="bold")
        labels.append("")
        for model in sorted(models, key=lambda model: model.speedup, reverse=True):
            bars = axes.barh(len(labels), model.speedup - 1, left=1, height=0.7, color=colour)
            axes.bar_label(bars, [text.ratio(model.speedup)], padding=3)
            labels.append(f"{model.name}, batch {model.batch}")
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.margins(x=0.3)
    axes.locator_params(axis="x", nbins=4)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Speed-up in a CUDA graph")


def main() -> None:
    stock = read_stock(ROOT / "results/h100")
    context = stock.plain[0].outcome.context
    matplotlib.style.use(plots.STYLE | {"svg.fonttype": "path", "font.size": 9.5, "ytick.major.size": 0})
    # The background is opaque, so that the words can be read on a dark page too.
    figure = Figure(figsize=(9, 3.8), layout="constrained", facecolor="white")
    figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.08)
    grid = figure.add_gridspec(1, 2, width_ratios=(5, 4))
    left, right = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    left.suptitle(f"Layers on an H100, against cuDNN {context.cudnn}", weight="bold", size=10.5)
    right.suptitle("Whole models, against plain torch.compile", weight="bold", size=10.5)
    draw_layers(left.add_subplot(), layer_rows(stock))
    draw_models(right.add_subplot(), read_models(ROOT / "benchmarks/models.csv"))
    for axes in figure.axes:
        axes.axvline(1, color=plots.INK, linewidth=0.8)
        axes.spines["left"].set_visible(False)
    figure.savefig(ROOT / "docs/speedups.svg", metadata=dict.fromkeys(("Creator", "Date")))


if __name__ == "__main__":
    main()
