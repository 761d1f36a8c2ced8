"""Choosing a candidate without timing any: from a table's entry, else by estimates that near entries correct."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain
from math import exp, log
from os import PathLike
from typing import NamedTuple

from convbench.algorithms import Candidate, offers, ranked
from convbench.cuda import compiler
from convbench.cuda.driver import present_device
from convbench.device import Device, named_device
from convbench.errors import InputError
from convbench.library import tables
from convbench.library.neighbours import Index, Tuned, index_of
from convbench.library.table import Table, read_table
from convbench.plan.case import Case, Refusal
from convbench.plan.launch import Plan
from convbench.plan.layout import Layout
from convbench.problem import Problem

FEW = 3  # of each kernel's candidates, before the rest of any kernel's
# Entries are timed on dense tensors. Where a layout rules out their winner, a runner-up that was this many times
# slower is likely to lose to a candidate that suits the layout.
MAX_RUNNER_UP_RATIO = 2.0
# An estimate may be too high. A measured time is taken to beat one only if it is under this share of it.
ESTIMATE_SHARE = 0.75
# A plan comes last if its workspace is not small, and is more than this many times its operands.
SMALL_WORKSPACE_BYTES, MAX_WORKSPACE_SHARE = 1 << 28, 2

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


class _Option(NamedTuple):
    selection: Selection
    time_to_beat_us: float  # for a candidate that was never raced against this one's algorithm
    device: Device  # that the time holds for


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


def _measured(case: Case, tuned: Tuned) -> Iterator[_Option]:
    entry, source = tuned.entry, tuned.source
    twin = "" if entry.problem == case.problem else f" as {entry.problem.summary}"
    for passed, (candidate, time_us) in enumerate(entry.times_us.items()):
        if (case.is_dense or time_us <= MAX_RUNNER_UP_RATIO * min(entry.times_us.values())) and offers(case, candidate):
            reason = f"measured{twin} at {time_us:.2f} us on {source.device.name}, in {source.title}"
            reason += f"; {passed} faster cannot run here" * bool(passed)
            yield _Option(Selection(candidate, Basis.EXACT, reason), time_us, source.device)


def _estimated(case: Case, index: Index) -> Iterator[_Option]:
    kernels = ranked(case)
    if not kernels:
        return
    _, favourite = next(iter(kernels.values()))[0]
    nearest = index.nearest(case.problem, favourite.algorithm)
    near = [(distance, tuned.ratios) for distance, tuned in nearest]
    factors = {kernel: correction(kernel, near) for kernel in kernels}
    for part in (slice(FEW), slice(FEW, None)):
        corrected = ((us * factors[kernel], each) for kernel in kernels for us, each in kernels[kernel][part])
        for estimate_us, candidate in sorted(corrected):
            reason = f"estimated at {estimate_us:.1f} us"
            if nearest:
                factor, example = factors[candidate.kernel], nearest[0][1].entry.problem.summary
                basis, reason = Basis.NEAR, f"{reason}, corrected {factor:.2f}x by entries like {example}"
            else:
                basis, reason = Basis.ESTIMATE, f"{reason}; no table has a near entry for this device"
            yield _Option(Selection(candidate, basis, reason), ESTIMATE_SHARE * estimate_us, case.device)


def _options(case: Case, index: Index, entries: Sequence[Tuned]) -> Iterator[_Option]:
    """The candidates of the entries in their order, then the estimated ones.

    A partial entry must not displace a choice that it knows nothing of. Unless it measured the algorithm of its rival,
    the choice that would be made without it, only those of its candidates count that beat the rival's time.
    """
    if not entries:
        yield from _estimated(case, index)
        return
    first, others = entries[0], _options(case, index, entries[1:])
    own = _measured(case, first)
    rivals = (each for each in others if each.selection.candidate.algorithm not in first.entry.failed)
    if first.unmeasured and (rival := next(rivals, None)):
        others = chain([rival], others)
        if rival.selection.candidate.algorithm in first.unmeasured:
            own = (each for each in own if each.device == rival.device and each.time_to_beat_us < rival.time_to_beat_us)
    yield from own
    yield from others


def choices(case: Case, table: Table | None = None) -> Iterator[tuple[Selection, Plan]]:
    """Every candidate that has a plan for the case, best first. Each is worked out only when it is asked for."""
    index = index_of(tables.sources(case.device, table))
    last_resorts = []
    for selection, _, _ in _options(case, index, index.same_shape(case.problem)):
        try:
            plan = selection.candidate.plan(case)
        except Refusal:
            continue
        if plan.workspace_bytes > max(SMALL_WORKSPACE_BYTES, MAX_WORKSPACE_SHARE * case.problem.operand_bytes):
            last_resorts.append((selection, plan))
        else:
            yield selection, plan
    yield from sorted(last_resorts, key=lambda choice: choice[1].workspace_bytes)


def launched(case: Case, table: Table | None = None) -> Selection:
    """What the library would launch: the first choice that does not spill. This compiles it."""
    for selection, plan in choices(case, table):
        if compiler.builds(plan):
            return selection
    raise InputError(f"{case.problem.summary} is too large for any kernel's grid")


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
