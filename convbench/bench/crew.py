"""The GPUs that a sweep runs on."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from queue import SimpleQueue
from threading import Lock
from typing import Protocol

from convbench.bench.job import Options
from convbench.bench.shortlist import Order, Workshop
from convbench.bench.station import Station
from convbench.measurement import Row
from convbench.problem import Problem

ORDERS_AHEAD = 48


class Crew(Protocol):
    def identity(self) -> list[str]:
        """All that must be unchanged for an interrupted sweep to resume: devices, libraries and kernels."""

    def measure(self, problems: Sequence[Problem], options: Options) -> Iterator[tuple[Problem, list[Row]]]:
        """Each problem with its rows, as it finishes. A problem and its baseline stay on one GPU."""

    def close(self) -> None:
        """Leaves no worker behind."""


class LocalCrew:
    """GPUs of this machine. Each takes the next problem when it is free, while the later ones compile."""

    def __init__(self, stations: Sequence[Station]) -> None:
        self._stations, self._workshop = stations, Workshop()
        self._planner, self._drivers = ThreadPoolExecutor(1), ThreadPoolExecutor(len(stations))

    def identity(self) -> list[str]:
        return sorted({station.identity() for station in self._stations})

    def measure(self, problems: Sequence[Problem], options: Options) -> Iterator[tuple[Problem, list[Row]]]:
        idle: SimpleQueue[Station] = SimpleQueue()
        for station in self._stations:
            idle.put(station)
        first_device, unordered, lock = self._stations[0].device, deque(problems), Lock()
        orders: dict[Problem, Future[Order]] = {}

        def measure_one(problem: Problem) -> tuple[Problem, list[Row]]:
            with lock:
                while unordered and (len(orders) < ORDERS_AHEAD or problem not in orders):
                    later = unordered.popleft()
                    orders[later] = self._planner.submit(self._workshop.order, later, first_device, options)
                ordered = orders.pop(problem)
            station = idle.get()
            try:
                alike = station.device == first_device
                order = ordered.result() if alike else self._workshop.order(problem, station.device, options)
                return problem, station.measure(order.collect())
            finally:
                idle.put(station)

        for finished in as_completed([self._drivers.submit(measure_one, problem) for problem in problems]):
            yield finished.result()

    def close(self) -> None:
        for pool in (self._drivers, self._planner):
            pool.shutdown(wait=False, cancel_futures=True)
        self._workshop.close()
        for station in self._stations:
            station.close()
