"""What passes between a sweep and its worker processes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from convbench.algorithms.launch import Binary, Plan
from convbench.measurement import ALGORITHMS, Status
from convbench.problem import Problem


@dataclass(frozen=True)
class Options:
    algorithms: tuple[str, ...] = ALGORITHMS
    cache: str = "cold"
    dependent_launch: bool = True
    exhaustive: bool = False  # screen every candidate, not only those that the estimate puts first


class Label(NamedTuple):
    """Names a candidate, or one of cuDNN's plans."""

    algorithm: str
    config: str


class Entrant(NamedTuple):
    label: Label
    plan: Plan
    estimate_us: float


class Result(NamedTuple):
    label: Label
    status: Status
    note: str = ""
    time_us: float | None = None
    spread: float | None = None
    error: float | None = None


@dataclass(frozen=True)
class Job:
    problem: Problem
    options: Options
    entrants: tuple[Entrant, ...]
    cubins: dict[Binary, bytes]
    settled: tuple[Result, ...] = ()  # those that did not build, or took a worker down: not to be run

    @property
    def workspace_bytes(self) -> int:
        return max((entrant.plan.workspace_bytes for entrant in self.entrants), default=0)


class Step(NamedTuple):
    """A worker is about to do something. If it dies, or is silent for too long, the suspects are to blame."""

    suspects: tuple[Label, ...]
    patience_s: float


class Report(NamedTuple):
    results: list[Result]
    launch_us: float | None = None
    disturbed: bool = False


class Versions(NamedTuple):
    """A worker's first message."""

    driver: str
    cudnn: str


Announce = Callable[[Step], None]
