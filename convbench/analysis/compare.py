"""Two runs side by side: which times changed, and what went missing or wrong."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import hypot
from statistics import median
from typing import NamedTuple

from convbench.analysis.controls import Drift, Pair, drifts
from convbench.analysis.directions import by_direction
from convbench.analysis.grouping import grouped
from convbench.analysis.merging import MergedOutcome, merged_outcomes, timed
from convbench.analysis.rule import Rule, Verdict, verdict
from convbench.analysis.summary import Outcome, Setup, time_of
from convbench.errors import InputError
from convbench.measurement import BASELINE, Context, Row
from convbench.problem import Problem

BEST = "best"


@dataclass(frozen=True)
class Judgement:
    problem: Problem
    subject: str  # BEST, or an algorithm
    algorithm: str  # whose time the new one is
    base_us: float
    new_us: float
    change: float  # relative, with the machine's drift taken out
    margin: float  # the change up to which the times are the same
    verdict: Verdict
    reason: str  # why it is too noisy to say
    drift: Drift
    disturbed: bool


@dataclass(frozen=True)
class Overall:
    """The median change of the large problems' best times, which shows a slowdown too small for any one to show."""

    problems: int
    change: float
    margin: float
    verdict: Verdict


@dataclass(frozen=True)
class Comparison:
    base_setup: Setup
    new_setup: Setup
    cudnn_changed: bool
    judgements: list[Judgement]
    overall: Overall | None  # None with too few large problems
    overall_by_direction: Mapping[str, Overall | None]  # empty for a single direction
    failed: list[Row]  # convbench's candidates in the new run
    cudnn_failed: list[Row]  # no finding: no commit can mend them
    missing: list[tuple[Problem, Outcome | None]]  # with the new run's outcome, where it has one that lost its winner
    unmatched: list[Outcome]  # of the new run: problems that the base has no time for
    dropped: list[tuple[Outcome, str]]  # algorithms that have a time in the base alone, with the new outcome
    carried_over: int  # problems that the new file holds from the very same races as the base
    comparable_problems: int  # in both runs, and timed anew in the new one
    judged_problems: int  # those of them that have a time in the base, and are not too noisy to say
    inconclusive: bool  # too few could be judged to vouch for the run
    lone_setups: Sequence[Setup] = ()  # that only one of the files holds

    def judged(self, wanted: Verdict) -> list[Judgement]:
        return [judgement for judgement in self.judgements if judgement.verdict is wanted]

    @property
    def slower_overall(self) -> bool:
        return self.overall is not None and self.overall.verdict is Verdict.SLOWER

    @property
    def slower_directions(self) -> list[str]:
        overalls = self.overall_by_direction.items()
        return [direction for direction, overall in overalls if overall and overall.verdict is Verdict.SLOWER]

    @property
    def passed(self) -> bool:
        slower = self.slower_overall or self.slower_directions or self.judged(Verdict.SLOWER)
        return not (self.failed or self.missing or slower or self.inconclusive)


class _Match(NamedTuple):
    """A time of the base, and the new one that is judged against it."""

    subject: str
    was: Row
    now: Row
    races: Pair  # that the two were timed in
    tolerance: float

    @property
    def races_key(self) -> tuple[Problem, Context, Context]:
        return self.now.problem, self.was.context, self.now.context

    @property
    def one_measurement(self) -> bool:
        return replace(self.was, rank=None) == replace(self.now, rank=None)


def compare(base: Iterable[Row], new: Iterable[Row], rule: Rule, *, force: bool = False) -> list[Comparison]:
    """A comparison for each setup that both runs hold.

    With `force`, two runs of unlike setups are compared, with no correction.
    """
    before, after = (grouped(rows, lambda row: Setup.of(row.context)) for rows in (base, new))
    shared = [setup for setup in before if setup in after]
    if not any(timed(before[setup]) for setup in shared or before):
        raise InputError("the base has no time of a convbench kernel to compare with")
    if not after:
        raise InputError("the new run has no results")
    if shared:
        first, *others = (_compare(before[setup], after[setup], rule) for setup in shared)
        # A setup may be left out of the new run, but no problem.
        covered = {row.problem for setup in shared for row in (*before[setup], *after[setup])}
        absent = dict.fromkeys(row.problem for rows in before.values() for row in rows if row.problem not in covered)
        lone_setups = [setup for setup in (*before, *after) if setup not in shared]
        return [replace(first, missing=[*first.missing, *absent.items()], lone_setups=lone_setups), *others]
    pairable = len(before) == len(after) == 1
    if force and pairable:
        return [_compare(before.popitem()[1], after.popitem()[1], rule)]
    raise InputError(
        f"the runs were not measured alike: the base on {_listed(before)}, the new one on {_listed(after)}. "
        + ("Pass --force to compare them anyway" if pairable else "Compare files that hold one setup each")
    )


def _listed(setups: Iterable[Setup]) -> str:
    return " and ".join(repr(str(setup)) for setup in setups)


def _compare(base_rows: Sequence[Row], new_rows: Sequence[Row], rule: Rule) -> Comparison:
    base, new = merged_outcomes(base_rows), merged_outcomes(new_rows)
    before, after = ({each.problem: each for each in run} for run in (base, new))
    pairs: list[tuple[MergedOutcome, MergedOutcome]] = []
    missing: list[tuple[Problem, Outcome | None]] = []
    for problem, was in before.items():
        now = after.get(problem)
        if now is None or (was.winner and not now.winner):
            missing.append((problem, now))
        elif was.winner:
            pairs.append((was, now))
    matches = [match for pair in pairs for match in _matches(*pair, rule)]
    if max(row.context.date for row in new_rows) != max(row.context.date for row in base_rows):
        # Where the new file is the base after one more sweep, what that did not measure would dilute every median.
        matches = [match for match in matches if not match.one_measurement]
    races = {match.races_key: match.races for match in matches}
    moved = dict(zip(races, drifts([*races.values()], rule), strict=True)) if base[0].setup == new[0].setup else {}
    judgements = [_judge(match, moved.get(match.races_key, Drift()), rule) for match in matches]
    leading = {each.problem: each for each in reversed(judgements)}  # the best time, if that was measured anew
    judged = sum(each.verdict is not Verdict.NOISY for each in leading.values())
    untimed = [
        problem for problem, now in after.items() if now.winner and problem in before and not before[problem].winner
    ]
    comparable = len(leading) + len(untimed)
    failed = [row for outcome in new for row in outcome.failed]
    undisturbed = [each for each in judgements if each.subject == BEST and not each.disturbed]
    directions = by_direction(undisturbed, lambda each: each.problem)
    return Comparison(
        base_setup=base[0].setup,
        new_setup=new[0].setup,
        cudnn_changed=any(was.context.cudnn != now.context.cudnn for was, now in races.values()),
        judgements=judgements,
        overall=_overall(undisturbed, rule),
        overall_by_direction={direction: _overall(group, rule) for direction, group in directions.items()},
        failed=[row for row in failed if row.algorithm != BASELINE],
        cudnn_failed=[row for row in failed if row.algorithm == BASELINE],
        missing=missing,
        unmatched=[now for problem, now in after.items() if problem not in before or not before[problem].winner],
        dropped=[(now, algorithm) for was, now in pairs for algorithm in was.best if algorithm not in now.best],
        carried_over=len(pairs) - len(leading),
        comparable_problems=comparable,
        judged_problems=judged,
        inconclusive=judged < rule.least_judged_share * comparable,
    )


def _matches(base: MergedOutcome, new: MergedOutcome, rule: Rule) -> Iterator[_Match]:
    """The best time, then each algorithm's. One that won both runs is not judged again."""

    def match(subject: str, was: Row, now: Row, factor: float) -> _Match:
        return _Match(subject, was, now, (base.races[was.context], new.races[now.context]), factor * rule.tolerance)

    assert base.winner
    assert new.winner
    yield match(BEST, base.winner, new.winner, 1.0)
    for algorithm, was in base.best.items():
        now = new.best.get(algorithm)
        if now is None or (was is base.winner and now is new.winner):
            continue
        distant = time_of(was) > rule.distant_ratio * time_of(base.winner)
        factor = 1.0 if was is base.winner else rule.distant_factor if distant else rule.loser_factor
        yield match(algorithm, was, now, factor)


def _judge(match: _Match, drift: Drift, rule: Rule) -> Judgement:
    subject, was, now, races, tolerance = match
    disturbed = any(race.disturbed for race in races)
    base_us, new_us = time_of(was), time_of(now)
    change = drift.change(base_us, new_us, rule.race_weight)
    margin = max(tolerance, (rule.allowance_us + abs(drift.shift_us)) / base_us)
    scatter = rule.spread_weight * hypot(was.spread or 0.0, now.spread or 0.0)
    found, reason = verdict(change, margin), ""
    if disturbed:
        margin += rule.disturbed_drift
        if not drift.disturbed_scale or change <= max(margin, scatter):
            reason = "disturbed"
    elif scatter > max(margin, abs(change)):
        reason = "wide spread"
    elif found is not Verdict.SAME:
        alone = (drift.change(base_us, new_us, race_weight) for race_weight in (0.0, 1.0))
        if abs(change) <= margin + drift.excess_shift_us / base_us:
            reason = "launch cost moved"
        elif not drift.controlled and abs(change) <= margin + rule.unseen_drift:
            reason = "no cuDNN control"
        elif any(verdict(each, rule.agreement_factor * margin) is not found for each in alone):
            reason = "cuDNN moved"
    found = Verdict.NOISY if reason else found
    return Judgement(
        now.problem, subject, now.algorithm, base_us, new_us, change, margin, found, reason, drift, disturbed
    )


def _overall(best: Sequence[Judgement], rule: Rule) -> Overall | None:
    large = [each for each in best if each.base_us >= rule.large_us]
    controlled = [each for each in large if each.drift.controlled]
    sample, unseen = (controlled, 0.0) if len(controlled) >= rule.least_overall else (large, rule.unseen_drift)
    if len(sample) < rule.least_overall:
        return None
    change, margin = median(each.change for each in sample), rule.overall_factor * rule.tolerance
    found = Verdict.NOISY if margin < abs(change) <= margin + unseen else verdict(change, margin)
    return Overall(len(sample), change, margin, found)
