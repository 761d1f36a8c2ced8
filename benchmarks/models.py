"""Whole models under `torch.compile`, plain and with `backend="convbench"`, raced in CUDA graphs.

A CASE is `infer` or `train`, a network of networks.py and a batch, such as infer:resnet50:64. With `:as_built` after
that, convbench gets the model and its input in their default layout. It exits 1 if convbench is further from an fp32
run than twice what plain `torch.compile` is.
"""

import csv
import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from statistics import geometric_mean
from threading import Barrier
from typing import Any, NamedTuple

import click
import torch
import torch._functorch.config
import torch._inductor.config
from networks import captured, on_the_host, results_of, set_up, step

from convbench.torch import compile_report
from convbench.torch.eager.timing import replay_us

CASES = (
    *("train:mobilenet_v2:128", "train:resnet50:128", "train:convnext_tiny:64", "train:unet:16", "train:hifigan:4"),
    *("infer:efficientnet_b0:64", "infer:resnet50:1", "infer:resnet50:64", "infer:mobilenet_v2:64"),
    *("infer:convnext_tiny:64", "infer:unet:8", "infer:sd_vae_decoder:1", "infer:hifigan:4", "infer:r3d_18:8"),
)
BACKENDS = "inductor", "convbench"
ROUNDS = 20
MAX_ERROR_RATIO = 2


class Figures(NamedTuple):
    time_ms: float
    errors: list[float]  # of the output, and of all gradients together: the distance from fp32's, over its norm


class _NotYetError(Exception):
    pass


class Contender:
    """A model that is compiled, and has not run. Its first run times kernels, so that needs the GPU to itself."""

    def __init__(self, model: Any, x: Any, backend: str) -> None:
        self._x, self._may_run, self._backend = x, False, torch._dynamo.lookup_backend(backend)
        self.model = torch.compile(model, backend=self._compile, fullgraph=True, dynamic=False)
        with suppress(_NotYetError):
            step(self.model, x, model.training)

    def _compile(self, graph: Any, inputs: Any) -> Callable[..., Any]:
        compiled = self._backend(graph, inputs)

        def run(*arguments: Any) -> Any:
            if not self._may_run:
                raise _NotYetError
            return compiled(*arguments)

        return run

    def capture(self) -> Any:
        self._may_run = True
        graph, self.y = captured(self.model, self._x)
        return graph


def race(contenders: Sequence[Contender], model: Any, x: Any) -> list[Figures]:
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
        exact = model.to("cuda", torch.float32)
        expected = results_of(exact, step(exact, x.to("cuda", torch.float32), autocast=False))
    figures = []
    for each, time_us in zip(contenders, replay_us([each.capture() for each in contenders], ROUNDS), strict=True):
        pairs = zip(results_of(each.model, each.y), expected, strict=True)
        figures.append(Figures(time_us / 1e3, [((a - e).norm() / e.norm()).item() for a, e in pairs]))
    return figures


def measure(
    case: str, gpu: AbstractContextManager[Any], all_compiled: Barrier, threads: int
) -> tuple[list[Figures], str]:
    """In a process of its own. Compiling uses the GPU now and then, so no case is timed until all have compiled."""
    torch._inductor.config.compile_threads = threads
    torch._functorch.config.force_non_lazy_backward_lowering = True
    torch.set_num_threads(threads)
    try:
        model, x, channels_last = on_the_host(case)
        contenders = [Contender(*set_up(case, backend, model, x, channels_last), backend) for backend in BACKENDS]
        click.echo(f"compiled {case}", err=True)
    finally:
        all_compiled.wait()
    with gpu:
        return race(contenders, model, x), str(compile_report())


def line(case: str, plain: Figures, ours: Figures) -> str:
    errors = ", ".join(f"{a:.1e} and {b:.1e}" for a, b in zip(plain.errors, ours.errors, strict=True))
    times = f"{plain.time_ms:7.3f} and {ours.time_ms:7.3f} ms: {plain.time_ms / ours.time_ms:.2f}"
    return f"{case:32} {times}; errors {errors}"


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, metavar="[CASE]...")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="A CSV file for the times.")
@click.option("-v", "--verbose", is_flag=True, help="Print what convbench took, fused and left.")
def main(cases: Sequence[str], output: Path | None, verbose: bool) -> None:
    cases, spawn, measured = cases or CASES, multiprocessing.get_context("spawn"), {}
    with spawn.Manager() as manager, ProcessPoolExecutor(len(cases), spawn, max_tasks_per_child=1) as pool:
        shared = manager.Lock(), manager.Barrier(len(cases)), max(1, multiprocessing.cpu_count() // len(cases))
        futures = {pool.submit(measure, case, *shared): case for case in cases}
        for future in as_completed(futures):
            case = futures[future]
            measured[case], report = future.result()
            click.echo(f"{report}\n" * verbose + line(case, *measured[case]))
    for mode in sorted({case.partition(":")[0] for case in cases}):
        speedups = [plain.time_ms / ours.time_ms for case, (plain, ours) in measured.items() if case.startswith(mode)]
        click.echo(f"{mode}: {geometric_mean(speedups):.2f}, the geometric mean of {len(speedups)}")
    if output:
        rows = [(case, *(f"{each.time_ms:.3f}" for each in measured[case])) for case in sorted(cases)]
        with output.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([("case", "compiled_ms", "convbench_ms"), *rows])
    for case, (plain, ours) in measured.items():
        if not all(b <= MAX_ERROR_RATIO * a for a, b in zip(plain.errors, ours.errors, strict=True)):
            raise click.ClickException(f"{case} is too far from its fp32 run")


if __name__ == "__main__":
    main()
