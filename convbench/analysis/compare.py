"""Two runs side by side: which times changed, and what went missing or wrong."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import hypot
from statistics import median

from convbench.analysis.controls import Drift, Pair, drifts
from convbench.analysis.rule import Rule, Verdict, verdict
from convbench.analysis.summary import Outcome, Setup, by_setup, newest, summarise, time_of
from convbench.errors import InputError
from convbench.measurement import BASELINE, Row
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
    failed: list[Row]  # convbench's candidates in the new run
    cudnn_failed: list[Row]  # no finding: no commit can mend them
    missing: list[tuple[Problem, Outcome | None]]  # with the new run's outcome, where it has one that lost its winner
    unmatched: list[Outcome]  # of the new run: problems that the base has no time for
    dropped: list[tuple[Outcome, str]]  # algorithms that have a time in the base alone, with the new outcome

    def judged(self, wanted: Verdict) -> list[Judgement]:
        return [judgement for judgement in self.judgements if judgement.verdict is wanted]

    @property
    def slower_overall(self) -> bool:
        return self.overall is not None and self.overall.verdict is Verdict.SLOWER

    @property
    def passed(self) -> bool:
        return not (self.failed or self.missing or self.slower_overall or self.judged(Verdict.SLOWER))


def compare(base: Iterable[Row], new: Iterable[Row], rule: Rule, *, force: bool = False) -> list[Comparison]:
    """A comparison for each setup. With `force`, two runs of unlike setups are compared, with no correction."""
    before, after = by_setup(summarise(base)), by_setup(summarise(new))
    if not any(outcome.winner for outcomes in before.values() for outcome in outcomes):
        raise InputError("the base has no time of a convbench kernel to compare with")
    if not after:
        raise InputError("the new run has no results")
    if before.keys() == after.keys():
        return [_compare(before[setup], after[setup], rule) for setup in before]
    pairable = len(before) == len(after) == 1
    if force and pairable:
        return [_compare(before.popitem()[1], after.popitem()[1], rule)]
    raise InputError(
        f"the runs were not measured alike: the base on {_listed(before)}, the new one on {_listed(after)}. "
        + ("Pass --force to compare them anyway" if pairable else "Compare files that hold one setup each")
    )


def _listed(setups: Iterable[Setup]) -> str:
    return " and ".join(repr(str(setup)) for setup in setups)


def _compare(base: Sequence[Outcome], new: Sequence[Outcome], rule: Rule) -> Comparison:
    before, after = ({each.problem: each for each in newest(run, lambda each: each.problem)} for run in (base, new))
    pairs: list[Pair] = []
    missing: list[tuple[Problem, Outcome | None]] = []
    for problem, was in before.items():
        now = after.get(problem)
        if now is None or (was.winner and not now.winner):
            missing.append((problem, now))
        elif was.winner:
            pairs.append((was, now))
    moved = drifts(pairs, rule) if base[0].setup == new[0].setup else [Drift()] * len(pairs)
    judgements = [each for pair, drift in zip(pairs, moved, strict=True) for each in _judge_problem(*pair, drift, rule)]
    disturbed = {now.problem for was, now in pairs if was.disturbed or now.disturbed}
    failed = [row for outcome in new for row in outcome.failed]
    return Comparison(
        base_setup=base[0].setup,
        new_setup=new[0].setup,
        cudnn_changed=any(was.context.cudnn != now.context.cudnn for was, now in pairs),
        judgements=judgements,
        overall=_overall([each for each in judgements if each.subject == BEST and each.problem not in disturbed], rule),
        failed=[row for row in failed if row.algorithm != BASELINE],
        cudnn_failed=[row for row in failed if row.algorithm == BASELINE],
        missing=missing,
        unmatched=[now for problem, now in after.items() if problem not in before or not before[problem].winner],
        dropped=[(now, algorithm) for was, now in pairs for algorithm in was.best if algorithm not in now.best],
    )


def _judge_problem(base: Outcome, new: Outcome, drift: Drift, rule: Rule) -> Iterator[Judgement]:
    """The best time, then each algorithm's. One that won both runs is not judged again."""
    assert base.winner
    assert new.winner
    disturbed = base.disturbed or new.disturbed
    yield _judge(BEST, base.winner, new.winner, rule.tolerance, disturbed, drift, rule)
    for algorithm, was in base.best.items():
        now = new.best.get(algorithm)
        if now is None or (was is base.winner and now is new.winner):
            continue
        distant = time_of(was) > rule.distant_ratio * time_of(base.winner)
        factor = 1.0 if was is base.winner else rule.distant_factor if distant else rule.loser_factor
        yield _judge(algorithm, was, now, factor * rule.tolerance, disturbed, drift, rule)


def _judge(subject: str, was: Row, now: Row, tolerance: float, disturbed: bool, drift: Drift, rule: Rule) -> Judgement:
    base_us, new_us = time_of(was), time_of(now)
    change = drift.change(base_us, new_us, rule.race_weight)
    margin = max(tolerance, (rule.allowance_us + abs(drift.shift_us)) / base_us)
    scatter = rule.spread_weight * hypot(was.spread or 0.0, now.spread or 0.0)
    found, reason = verdict(change, margin), ""
    if disturbed:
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
    return Judgement(now.problem, subject, now.algorithm, base_us, new_us, change, margin, found, reason, drift)


def _overall(best: Sequence[Judgement], rule: Rule) -> Overall | None:
    large = [each for each in best if each.base_us >= rule.large_us]
    controlled = [each for each in large if each.drift.controlled]
    sample, unseen = (controlled, 0.0) if len(controlled) >= rule.least_overall else (large, rule.unseen_drift)
    if len(sample) < rule.least_overall:
        return None
    change, margin = median(each.change for each in sample), rule.overall_factor * rule.tolerance
    found = Verdict.NOISY if margin < abs(change) <= margin + unseen else verdict(change, margin)
    return Overall(len(sample), change, margin, found)
