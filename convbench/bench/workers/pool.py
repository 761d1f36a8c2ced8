"""The GPUs that a sweep runs on."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from queue import SimpleQueue
from threading import Lock
from typing import Protocol

from convbench.bench.job import Options
from convbench.bench.shortlist import Builder, Order
from convbench.bench.workers.supervisor import Supervisor
from convbench.measurement import Row
from convbench.plugin.loading import NO_PLUGINS, Plugins
from convbench.problem import Problem

ORDERS_AHEAD = 48


class Pool(Protocol):
    def identity(self) -> list[str]:
        """All that must be unchanged for an interrupted sweep to resume: devices, libraries and kernels."""

    def measure(self, problems: Sequence[Problem], options: Options) -> Iterator[tuple[Problem, list[Row]]]:
        """Each problem with its rows, as it finishes. A problem and its baseline stay on one GPU."""

    def close(self) -> None:
        """Leaves no worker behind."""


class LocalPool:
    """GPUs of this machine. Each takes the next problem when it is free, while the later ones compile."""

    def __init__(self, supervisors: Sequence[Supervisor], plugins: Plugins = NO_PLUGINS) -> None:
        self._supervisors, self._builder = supervisors, Builder(plugins)
        self._planner, self._drivers = ThreadPoolExecutor(1), ThreadPoolExecutor(len(supervisors))

    def identity(self) -> list[str]:
        return sorted({supervisor.identity() + self._builder.plugins.code_hash for supervisor in self._supervisors})

    def measure(self, problems: Sequence[Problem], options: Options) -> Iterator[tuple[Problem, list[Row]]]:
        idle: SimpleQueue[Supervisor] = SimpleQueue()
        for supervisor in self._supervisors:
            idle.put(supervisor)
        first_device, unordered, lock = self._supervisors[0].device, deque(problems), Lock()
        orders: dict[Problem, Future[Order]] = {}

        def measure_one(problem: Problem) -> tuple[Problem, list[Row]]:
            with lock:
                while unordered and (len(orders) < ORDERS_AHEAD or problem not in orders):
                    later = unordered.popleft()
                    orders[later] = self._planner.submit(self._builder.order, later, first_device, options)
                ordered = orders.pop(problem)
            supervisor = idle.get()
            try:
                alike = supervisor.device == first_device
                order = ordered.result() if alike else self._builder.order(problem, supervisor.device, options)
                return problem, supervisor.measure(order.collect())
            finally:
                idle.put(supervisor)

        for finished in as_completed([self._drivers.submit(measure_one, problem) for problem in problems]):
            yield finished.result()

    def close(self) -> None:
        for pool in (self._drivers, self._planner):
            pool.shutdown(wait=False, cancel_futures=True)
        self._builder.close()
        for supervisor in self._supervisors:
            supervisor.close()
