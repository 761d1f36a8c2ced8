"""Timing calls on the host."""

from collections.abc import Callable, Iterable
from time import perf_counter

import torch


def host_rounds_us(
    works: Iterable[Callable[[], object]], calls: int, rounds: int, wait: bool = False
) -> list[list[float]]:
    """For each work, the host's time a call in each round. They take turns, since a host's speed drifts.

    With `wait` that includes the wait for the GPU. Without, the calls must be too few to fill the launch queue.
    """
    times_us: dict[Callable[[], object], list[float]] = {work: [] for work in works}
    for work in [*times_us] * rounds:
        torch.cuda.synchronize()
        start = perf_counter()
        for _ in range(calls):
            work()
        if wait:
            torch.cuda.synchronize()
        times_us[work].append(1e6 * (perf_counter() - start) / calls)
    return list(times_us.values())
