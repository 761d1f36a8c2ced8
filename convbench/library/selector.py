"""Choosing a candidate without timing any: from a table's entry, else by estimates that near entries correct."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import exp, log
from os import PathLike

from convbench.algorithms import Candidate, offers, ranked
from convbench.algorithms.case import Case, Layout, Refusal
from convbench.algorithms.launch import Plan
from convbench.cuda.driver import present_device
from convbench.device import Device, named_device
from convbench.errors import InputError
from convbench.library import tables
from convbench.library.neighbours import Index, index_of
from convbench.library.table import Table, read_table
from convbench.problem import Problem

FEW = 3  # of each kernel's candidates, before the rest of any kernel's
# Entries are timed on dense tensors. Where a layout rules out their winner, a runner-up that was this many times
# slower is likely to lose to a candidate that suits the layout.
MAX_RUNNER_UP_RATIO = 2.0

HALVING_DISTANCE = 1.5  # an entry this much further away than the nearest has half its weight
WINNERS_WEIGHT = 0.25  # of the winners' ratio in each kernel's own, where the nearest entry has 1
MAX_CORRECTION = 4.0


class Basis(StrEnum):
    EXACT = "exact"
    NEAR = "near"
    ESTIMATE = "estimate"


@dataclass(frozen=True)
class Selection:
    candidate: Candidate
    source: Basis
    reason: str


def correction(kernel: str, near: Sequence[tuple[float, Mapping[str, float]]]) -> float:
    """The factor on a kernel's estimates, from near entries' (distance, measured over estimated time by kernel).

    It is a weighted geometric mean. The winners' ratio takes part, so that a kernel which the entries do not rank
    gains nothing from an error that all estimates share.
    """
    if not near:
        return 1.0
    weights = [0.5 ** ((distance - near[0][0]) / HALVING_DISTANCE) for distance, _ in near]
    terms = []
    for weight, (_, ratios) in zip(weights, near, strict=True):
        terms.append((WINNERS_WEIGHT * weight / sum(weights), next(iter(ratios.values()))))
        if kernel in ratios:
            terms.append((weight, ratios[kernel]))
    mean = sum(weight * log(ratio) for weight, ratio in terms) / sum(weight for weight, _ in terms)
    return min(MAX_CORRECTION, max(1 / MAX_CORRECTION, exp(mean)))


def _tuned(case: Case, index: Index) -> Iterator[Selection]:
    dense = case.layout == Layout.dense(case.problem)
    for tuned in index.same_shape(case.problem):
        entry, source = tuned.entry, tuned.source
        twin = "" if entry.problem == case.problem else f" as {entry.problem.summary}"
        for passed, (candidate, time_us) in enumerate(entry.times_us.items()):
            if (dense or time_us <= MAX_RUNNER_UP_RATIO * min(entry.times_us.values())) and offers(case, candidate):
                reason = f"measured{twin} at {time_us:.2f} us on {source.device.name}, in {source.title}"
                yield Selection(candidate, Basis.EXACT, reason + f"; {passed} faster cannot run here" * bool(passed))


def _estimated(case: Case, index: Index) -> Iterator[Selection]:
    kernels = ranked(case)
    nearest = index.nearest(case.problem)
    near = [(distance, tuned.ratios) for distance, tuned in nearest]
    factors = {kernel: correction(kernel, near) for kernel in kernels}
    for part in (slice(FEW), slice(FEW, None)):
        corrected = ((us * factors[kernel], each) for kernel in kernels for us, each in kernels[kernel][part])
        for estimate_us, candidate in sorted(corrected):
            reason = f"estimated at {estimate_us:.1f} us"
            if nearest:
                factor, example = factors[candidate.kernel], nearest[0][1].entry.problem.summary
                yield Selection(candidate, Basis.NEAR, f"{reason}, corrected {factor:.2f}x by entries like {example}")
            else:
                yield Selection(candidate, Basis.ESTIMATE, f"{reason}; no table has a near entry for this device")


def choices(case: Case, table: Table | None = None) -> Iterator[tuple[Selection, Plan]]:
    """Every candidate that has a plan for the case, best first. Each is worked out only when it is asked for."""
    index = index_of(tables.sources(case.device, table))
    for way in (_tuned, _estimated):
        for selection in way(case, index):
            try:
                plan = selection.candidate.plan(case)
            except Refusal:
                continue
            yield selection, plan


def select(
    problem: Problem,
    device: Device | str | None = None,
    table: Table | str | PathLike[str] | None = None,
    layout: Layout | None = None,
) -> Selection:
    """The candidate that `conv` tries first, and why. Needs no GPU, and compiles nothing.

    `device` defaults to the GPU present, else an H100, and `layout` to dense, aligned tensors. A `table` replaces all
    the default ones.
    """
    if not isinstance(problem, Problem):
        raise InputError(f"expected a convbench.Problem, got {type(problem).__name__}")
    device = named_device(device) if isinstance(device, str) else device or present_device()
    table = table if table is None or isinstance(table, Table) else read_table(table)
    for selection, _ in choices(Case(problem, device, layout), table):
        return selection
    raise InputError(f"{problem.summary} is too large for any kernel's grid")
