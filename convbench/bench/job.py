"""What passes between a sweep and its worker processes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from convbench.algorithms import ALGORITHMS
from convbench.measurement import Status
from convbench.plan.launch import Binary, Plan
from convbench.problem import Problem

SLOWEST_FLOPS_PER_S = 2e10  # no working kernel is slower, so one that takes longer is taken to hang
TOO_SLOW_US, TOO_SLOW_RATIO = 250_000, 10


def too_slow(time_us: float, best_us: float) -> bool:
    """Whether timing such a candidate would hold up the sweep, to no purpose."""
    return time_us > max(TOO_SLOW_US, TOO_SLOW_RATIO * best_us)


def patience_s(problem: Problem) -> float:
    return 10 + problem.flops / SLOWEST_FLOPS_PER_S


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

    @property
    def kernel(self) -> str:
        return self.config.split()[0]


class Entrant(NamedTuple):
    label: Label
    plan: Plan
    estimate_us: float  # infinite if there is none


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
