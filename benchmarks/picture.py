"""Draws the README's picture, docs/speedups.svg, from results/h100/."""

from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from convbench import Problem
from convbench.analysis import plots, text
from convbench.analysis.kinds import kind_of
from convbench.analysis.summary import summarise
from convbench.formats.results import read_results

ROOT = Path(__file__).parent.parent


def row_of(problem: Problem) -> str:
    """Only the plain forward layers are divided by their kind."""
    if problem.layout == "channels_first":
        return "channels first"
    if problem.direction != "forward":
        return problem.direction if problem.element_bytes == 2 else f"{problem.dtype} gradients"
    return "transposed" if problem.transposed else "fused" if problem.has_epilogue else kind_of(problem)


def main() -> None:
    # The reported layers were picked for being slow in cuDNN, and would lift the means.
    files = (file for file in sorted(ROOT.glob("results/h100/*.csv")) if file.stem != "reported")
    outcomes = summarise(row for file in files for row in read_results(file))
    speedups = defaultdict(list)
    for outcome in outcomes:
        speedups[row_of(outcome.problem)].append(outcome.speedup)
    means = {kind: geometric_mean(values) for kind, values in speedups.items()}
    kinds, jitter = sorted(means, key=means.get), np.random.default_rng(0)

    matplotlib.style.use(plots.STYLE | {"svg.fonttype": "path"})
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    for row, kind in enumerate(kinds):
        heights = row + jitter.uniform(-0.22, 0.22, len(speedups[kind]))
        axes.scatter(speedups[kind], heights, s=12, color=plots.colour("tma"), alpha=0.55, linewidths=0)
        axes.vlines(means[kind], row - 0.38, row + 0.38, color=plots.INK)
    axes.set_yticks(range(len(kinds)), [f"{kind}  {text.ratio(means[kind])}" for kind in kinds])
    axes.axvline(1, color=plots.INK, linewidth=0.8)
    plots.label_speedups(axes.xaxis)
    context = outcomes[0].context
    axes.set_title(f"{context.device}, cuDNN {context.cudnn}: a dot a layer, a bar at the geometric mean", size=9)
    figure.savefig(ROOT / "docs/speedups.svg", metadata=dict.fromkeys(("Creator", "Date")))


if __name__ == "__main__":
    main()
