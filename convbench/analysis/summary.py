"""What the rows of a sweep come to: an outcome a problem, and totals for each way of measuring."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import geometric_mean
from typing import NamedTuple, Self

from convbench.analysis.grouping import grouped
from convbench.device import H100, known_device
from convbench.measurement import BASELINE, Context, Row, Status
from convbench.problem import Problem


class Setup(NamedTuple):
    """The part of a context that must be the same before times go into one figure."""

    device: str
    cache: str
    dependent_launch: bool

    @classmethod
    def of(cls, context: Context) -> Self:
        return cls(context.device, context.cache, context.dependent_launch)

    def __str__(self) -> str:
        return f"{self.device}, {self.cache} cache, dependent launch {'on' if self.dependent_launch else 'off'}"


@dataclass(frozen=True)
class Outcome:
    """One measurement of one problem. A figure is None where a time or the floor that it needs is absent."""

    problem: Problem
    context: Context
    winner: Row | None  # the fastest valid candidate of convbench's own
    baseline: Row | None  # cuDNN's fastest valid plan
    best: Mapping[str, Row]  # the fastest valid candidate of each of convbench's algorithms
    failed: tuple[Row, ...]
    skipped: tuple[Row, ...]

    @property
    def setup(self) -> Setup:
        return Setup.of(self.context)

    @property
    def time_us(self) -> float | None:
        return self.winner.time_us if self.winner else None

    @property
    def baseline_us(self) -> float | None:
        return self.baseline.time_us if self.baseline else None

    @property
    def floor_us(self) -> float | None:
        """A file may hold a floor for a device whose ceilings are not known. That is a guess, and is passed over."""
        return self.winner.floor_us if self.winner and known_device(self.context.device) else None

    @property
    def speedup(self) -> float | None:
        return self.baseline_us / self.time_us if self.baseline_us and self.time_us else None

    @property
    def floor_share(self) -> float | None:
        """The floor over the winner's time: 1 at the floor."""
        return self.floor_us / self.time_us if self.floor_us and self.time_us else None

    @property
    def tflops_per_s(self) -> float | None:
        return self.problem.flops / self.time_us / 1e6 if self.time_us else None

    @property
    def gb_per_s(self) -> float | None:
        return self.problem.traffic_bytes / self.time_us / 1e3 if self.time_us else None

    @property
    def lost_us(self) -> float | None:
        """What a kernel at the floor would save over all the layer's occurrences."""
        return self.problem.count * max(0.0, self.time_us - self.floor_us) if self.time_us and self.floor_us else None

    @property
    def compute_bound(self) -> bool:
        """Whether arithmetic sets the floor, not memory. A device of unknown ceilings is given an H100's balance."""
        device, problem = known_device(self.context.device) or H100, self.problem
        return (
            problem.flops / problem.traffic_bytes > device.peak_flops_per_s(problem.dtype) / device.memory_bytes_per_s
        )

    @property
    def is_finding(self) -> bool:
        return bool(self.failed) or not self.winner

    @property
    def disturbed(self) -> bool:
        return any(row.disturbed for row in (*self.best.values(), self.baseline) if row)


@dataclass(frozen=True)
class Totals:
    """Figures over the problems of one setup that both convbench and cuDNN have a time for."""

    setup: Setup
    problems: int  # all the setup's problems
    compared: int  # those that the figures cover
    speedup: float | None  # geometric mean
    lowest: float | None  # of the speed-ups
    time_us: float  # weighted by count
    baseline_us: float

    @property
    def weighted_speedup(self) -> float | None:
        return self.baseline_us / self.time_us if self.compared else None


def time_of(row: Row) -> float:
    """The time of a valid row."""
    assert row.time_us is not None
    return row.time_us


def summarise(rows: Iterable[Row]) -> list[Outcome]:
    """An outcome a named problem and context, in first-seen order. Rows of two measurements are never mixed."""
    groups = grouped(rows, lambda row: (row.problem, row.problem.name, row.context))
    return [_outcome(group) for group in groups.values()]


def _outcome(rows: list[Row]) -> Outcome:
    best: dict[str, Row] = {}
    for row in sorted((row for row in rows if row.status is Status.OK), key=time_of):
        best.setdefault(row.algorithm, row)
    baseline = best.pop(BASELINE, None)
    return Outcome(
        problem=rows[0].problem,
        context=rows[0].context,
        winner=next(iter(best.values()), None),
        baseline=baseline,
        best=best,
        failed=tuple(row for row in rows if row.status.failed),
        skipped=tuple(row for row in rows if row.status is Status.SKIPPED),
    )


def by_setup(outcomes: Iterable[Outcome]) -> dict[Setup, list[Outcome]]:
    return grouped(outcomes, lambda outcome: outcome.setup)


def by_time_lost(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """The most first. Where there is no floor, all of a problem's time stands for what it loses."""

    def weight_us(outcome: Outcome) -> float:
        return outcome.problem.count * (outcome.time_us or 0.0) if outcome.lost_us is None else outcome.lost_us

    return sorted(outcomes, key=weight_us, reverse=True)


def totals(outcomes: Iterable[Outcome]) -> list[Totals]:
    """Totals for each setup, in first-seen order."""
    found = []
    for setup, group in by_setup(outcomes).items():
        timed = [(o.problem.count, o.time_us, o.baseline_us) for o in group if o.time_us and o.baseline_us]
        found.append(
            Totals(
                setup=setup,
                problems=len(group),
                compared=len(timed),
                speedup=geometric_mean(theirs / ours for _, ours, theirs in timed) if timed else None,
                lowest=min((theirs / ours for _, ours, theirs in timed), default=None),
                time_us=sum(count * ours for count, ours, _ in timed),
                baseline_us=sum(count * theirs for count, _, theirs in timed),
            )
        )
    return found
