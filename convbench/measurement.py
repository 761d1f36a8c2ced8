"""What measuring yields: a row a problem and candidate, with the context that it was measured in."""

from dataclasses import dataclass
from enum import StrEnum

from convbench.problem import Problem

BASELINE = "cudnn"
PLUGIN_PREFIX = "plugin:"  # with its name, the algorithm of a user's kernel


def is_plugin(algorithm: str) -> bool:
    return algorithm.startswith(PLUGIN_PREFIX)


class Status(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"  # no finding: too slow to finish timing, spills under this compiler, out of memory
    WRONG = "wrong"
    CRASHED = "crashed"
    HUNG = "hung"
    BUILD_FAILED = "build_failed"

    @property
    def failed(self) -> bool:
        return self not in (Status.OK, Status.SKIPPED)


@dataclass(frozen=True)
class Context:
    device: str  # as the driver names it
    cache: str  # "cold" or "warm"
    dependent_launch: bool
    driver: str
    cudnn: str
    kernel_hash: str  # of the kernels and their launch code
    date: str  # when the problem was measured: ISO 8601 in UTC, such as 2027-01-02T07:10:10Z


@dataclass(frozen=True)
class Row:
    problem: Problem
    context: Context
    algorithm: str  # a kernel's family, a plug-in's kernel, or BASELINE
    config: str  # a kernel's name and parameters, such as `depthwise vector=4 rows=2`; for cuDNN, its plan
    status: Status
    time_us: float | None = None  # median time a launch; present exactly when the status is OK
    spread: float | None = None  # interquartile range of the replays over their median
    rank: int | None = None  # among the problem's candidates, which cuDNN's plans are not, from 1
    speedup: float | None = None  # cuDNN's best time over this one
    floor_us: float | None = None
    error: float | None = None  # the worst element's error as a share of its bound
    launch_us: float | None = None  # a control: an empty kernel, timed in the same race
    disturbed: bool = False  # another process used the GPU, or the clocks dropped, in every attempt at the race
    note: str = ""
