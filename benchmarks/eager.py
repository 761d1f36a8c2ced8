"""Whole models before and after `convbench.torch.accelerate`, with no compiler: eager, and in a CUDA graph.

A CASE is as for models.py. Models keep their default layout. It exits 1 if an output or a gradient disagrees.
"""

import copy
from collections.abc import Sequence
from functools import partial
from statistics import median
from time import perf_counter

import click
import torch
from host import host_rounds_us
from networks import captured, on_the_host, results_of, step

from convbench.torch import accelerate
from convbench.torch.eager.timing import replay_us

CASES = (
    *("infer:efficientnet_b0:64", "infer:efficientnet_b0:1", "infer:hifigan:4", "infer:unet:8"),
    *("infer:hifigan:1", "infer:unet:1"),
)
ROUNDS, EAGER_STEPS = 15, 3
TOLERANCE = 0.05  # of the norm
COLUMNS = (
    *("Case", "Switched", "`accelerate`, s", "Eager before, ms", "after", "Speed-up"),
    *("Graph before, ms", "after", "Speed-up", "Difference"),
)


def measure(case: str, channels_last: bool, retune: bool, verbose: bool) -> tuple[list[str], float]:
    """A row's figures, and how far the results are apart."""
    model, x, last = on_the_host(case)
    before, x = (each.to(memory_format=last if channels_last else torch.preserve_format).cuda() for each in (model, x))
    after, began = copy.deepcopy(before), perf_counter()
    with torch.autocast("cuda", torch.bfloat16, enabled=model.training):
        report = accelerate(after, x, retune=retune)
    judged = report.layers + report.gradients
    cells = [f"{sum(each.switched for each in judged)} of {len(judged)}", f"{perf_counter() - began:.1f}"]
    if verbose:
        click.echo(report, err=True)

    (graph_before, y_before), (graph_after, y_after) = captured(before, x), captured(after, x)
    graph_us = replay_us([graph_before, graph_after], ROUNDS)
    pairs = zip(results_of(after, y_after), results_of(before, y_before), strict=True)
    difference = max(((ours - theirs).norm() / theirs.norm()).item() for ours, theirs in pairs)
    steps = [partial(step, each, x, model.training) for each in (before, after)]
    eager_us = list(map(median, host_rounds_us(steps, EAGER_STEPS, ROUNDS, wait=True)))
    for before_us, after_us in (eager_us, graph_us):
        cells += [f"{before_us / 1e3:.2f}", f"{after_us / 1e3:.2f}", f"{before_us / after_us:.2f}"]
    return [*cells, f"{difference:.0e}"], difference


def echo_row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, metavar="[CASE]...")
@click.option("--channels-last", is_flag=True, help="Convert the models and their inputs first.")
@click.option("--retune", is_flag=True, help="Sweep each problem.")
@click.option("-v", "--verbose", is_flag=True, help="Print each layer's times on stderr.")
def main(cases: Sequence[str], channels_last: bool, retune: bool, verbose: bool) -> None:
    torch.backends.cudnn.benchmark = True
    echo_row(*COLUMNS)
    echo_row("---", *["--:"] * (len(COLUMNS) - 1))
    disagreeing = []
    for case in cases or CASES:
        cells, difference = measure(case, channels_last, retune, verbose)
        echo_row(case, *cells)
        if not difference <= TOLERANCE:
            disagreeing.append(case)
    if disagreeing:
        raise click.ClickException(f"results disagree: {', '.join(disagreeing)}")


if __name__ == "__main__":
    main()
