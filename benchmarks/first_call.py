"""How long a model's first step takes under `torch.compile`, plain and with `backend="convbench"`.

Each is timed in a new process, with empty caches and then with those that it left. A CASE is as for models.py.
"""

import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory
from time import perf_counter

import click

CACHES = "CONVBENCH_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"


def first_step_s(case: str, backend: str, folder: str) -> float:
    os.environ.update({name: f"{folder}/{name}" for name in CACHES})
    import torch
    from networks import on_the_host, set_up, step

    model, x = set_up(case, backend, *on_the_host(case))
    began = perf_counter()
    step(torch.compile(model, backend=backend), x, autocast=model.training)
    torch.cuda.synchronize()
    return perf_counter() - began


def in_a_new_process(case: str, backend: str, folder: str) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(first_step_s, case, backend, folder).result()


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, required=True, metavar="CASE...")
@click.option("-b", "--backend", "backends", multiple=True, default=("inductor", "convbench"), show_default=True)
def main(cases: Sequence[str], backends: Sequence[str]) -> None:
    for case in cases:
        for backend in backends:
            with TemporaryDirectory() as folder:
                empty_s, warm_s = (in_a_new_process(case, backend, folder) for _ in range(2))
            click.echo(f"{case:32} {backend:10} {empty_s:5.1f} s with empty caches, {warm_s:5.1f} s with warm ones")


if __name__ == "__main__":
    main()
