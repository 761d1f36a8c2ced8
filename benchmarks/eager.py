"""Whole torchvision models before and after `convbench.torch.accelerate`. Needs a GPU, PyTorch and torchvision.

Run as `python benchmarks/eager.py`. It exits 1 if an output disagrees.
"""

import copy
from collections.abc import Sequence
from functools import partial
from statistics import median
from typing import Any

import click
import torch
import torchvision

from convbench.torch import accelerate
from convbench.torch.eager.timing import host_rounds_us, replay_us

MODELS = ("resnet50", "resnext50_32x4d", "convnext_tiny")
ROUNDS, EAGER_PASSES = 40, 3
TOLERANCE = 0.02  # of the largest output
COLUMNS = (
    *("Model", "Batch", "Layers switched", "Eager before, ms", "after", "Speed-up"),
    *("Graph before, ms", "after", "Speed-up", "Promised, ms", "Share saved", "Difference"),
)


def build(name: str) -> Any:
    """Random weights, set so that every layer bears on the output and none overflows fp16."""
    # ConvNeXt's own layer scale, 1e-6, would hide a wrong block.
    options = {"layer_scale": 0.5} if name.startswith("convnext") else {}
    with torch.device("cuda"):
        model = torchvision.models.get_model(name, **options)
    for module in model.modules():
        if isinstance(module, torchvision.models.resnet.Bottleneck):
            module.bn3.weight.fill_(0.2)  # at 1, each block amplifies the rounding of those before it
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0  # so the pass below sets the statistics
    model.to(torch.float16, memory_format=torch.channels_last)
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):
        model.train()(images(8))
    return model.eval()


def images(batch: int) -> Any:
    return torch.randn(batch, 3, 224, 224, device="cuda").to(torch.float16, memory_format=torch.channels_last)


def eager_us(models: Sequence[Any], x: Any) -> list[float]:
    """Wall time a pass. The models take turns."""
    passes = [partial(model, x) for model in models]
    return list(map(median, host_rounds_us(passes, EAGER_PASSES, ROUNDS, wait=True)))


def captured(model: Any, x: Any) -> tuple[Any, Any]:
    """The graph, and the tensor that it writes."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        model(x)
    with torch.cuda.graph(graph, stream=stream):
        return graph, model(x)


def measure(before: Any, batch: int, retune: bool, verbose: bool) -> tuple[list[str], float]:
    """A row's figures, and how far the outputs are apart as a share of the largest."""
    after, x = copy.deepcopy(before), images(batch)
    report = accelerate(after, x, retune=retune)
    if verbose:
        click.echo(report, err=True)
    expected, eager_output = before(x).float(), after(x)
    eager = eager_us((before, after), x)
    graphs, outputs = zip(captured(before, x), captured(after, x), strict=True)
    graph = replay_us(graphs, ROUNDS)
    difference = ((torch.stack([eager_output, outputs[1]]) - expected).abs().max() / expected.abs().max()).item()
    cells = [f"{sum(layer.switched for layer in report.layers)} of {len(report.layers)}"]
    for before_us, after_us in (eager, graph):
        cells += [f"{before_us / 1e3:.3f}", f"{after_us / 1e3:.3f}", f"{before_us / after_us:.2f}"]
    share = f"{(graph[0] - graph[1]) / report.saving_us:.0%}" if report.saving_us else ""
    return [*cells, f"{report.saving_us / 1e3:.3f}", share, f"{difference:.1e}"], difference


def echo_row(*cells: object) -> None:
    click.echo(f"| {' | '.join(map(str, cells))} |")


@click.command(help=__doc__)
@click.option("-m", "--model", "names", multiple=True, default=MODELS, show_default=True, help="Repeatable.")
@click.option("-b", "--batch", "batches", multiple=True, default=(1, 64), type=click.IntRange(1), show_default=True)
@click.option("--retune", is_flag=True, help="Also sweep the problems that a table has.")
@click.option("-v", "--verbose", is_flag=True, help="Print each layer's times on stderr.")
@torch.no_grad()
def main(names: Sequence[str], batches: Sequence[int], retune: bool, verbose: bool) -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    click.echo(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}\n")
    echo_row(*COLUMNS)
    echo_row("---", *["--:"] * (len(COLUMNS) - 1))
    disagreeing = []
    for name in names:
        model = build(name)
        for batch in batches:
            cells, difference = measure(model, batch, retune, verbose)
            echo_row(name, batch, *cells)
            if not difference <= TOLERANCE:
                disagreeing.append(f"{name} at batch {batch}")
    if disagreeing:
        raise click.ClickException(f"outputs disagree: {', '.join(disagreeing)}")


if __name__ == "__main__":
    main()
