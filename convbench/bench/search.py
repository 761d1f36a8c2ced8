"""One problem on one GPU: check every entrant, screen the right ones, and race the best beside cuDNN."""

from math import inf
from typing import NamedTuple

import cupy as cp

from convbench.algorithms.case import Case
from convbench.bench.baseline import Baseline
from convbench.bench.buffers import Buffers
from convbench.bench.cudnn_plans import Run
from convbench.bench.job import Announce, Job, Label, Report, Result, Step
from convbench.bench.timer import Graph, Timer, Timing
from convbench.bench.validation import Validator, Verdict, patience_s
from convbench.cuda.driver import describe
from convbench.cuda.launcher import Launcher
from convbench.measurement import BASELINE, Status

FINALISTS, FINALISTS_WITHIN = 5, 1.06
FAR_BEHIND = 2.5  # times the best: such an algorithm is timed, but only by its best candidate and in fewer replays
UNSCREENED_US = 500  # from here on the check's own launch is a good enough screening
ROUNDS, SLOW_ROUNDS = 7, 3
SLOW_US = 20_000  # for a launch: all that take so long get the fewer replays
RACE_ATTEMPTS = 3


class Contender(NamedTuple):
    label: Label
    run: Run
    screened_us: float
    error: float


class Search:
    def __init__(self, job: Job, announce: Announce) -> None:
        self.job, self.announce, self.ordinal = job, announce, cp.cuda.Device().id
        self.results: list[Result] = []
        case, options = Case(job.problem, describe(self.ordinal)), job.options
        barred = {result.label for result in job.settled}
        announce(Step((), 6 * patience_s(job.problem)))
        buffers = Buffers(case, options.cache, job.workspace_bytes)
        self.validator = Validator(case, buffers, announce, barred)
        self.timer = Timer(case, buffers, options.cache, options.dependent_launch)
        self.baseline = Baseline(case, options.cache, buffers.sets[0], self.timer, announce, barred)

    def passes(self, label: Label, run: Run, workspace_bytes: int = 0) -> Verdict | None:
        """Checks what `run` computes. If that is wrong, it becomes a result."""
        verdict = self.validator.check(run, workspace_bytes, leniently=label.algorithm == BASELINE)
        if not verdict.fault:
            return verdict
        if label.algorithm == BASELINE:
            self.results.append(Result(label, Status.SKIPPED, f"this plan is wrong: {verdict.fault}"))
        else:
            error = verdict.error if verdict.error < inf else None
            self.results.append(Result(label, Status.WRONG, verdict.fault, error=error))
        return None

    def screen_entrants(self) -> list[Contender]:
        """The right ones, fastest first."""
        job, contenders = self.job, []
        for label, plan, estimate_us in job.entrants:
            self.announce(Step((label,), 5 + 1e-4 * estimate_us))
            launcher = Launcher(plan, self.ordinal, job.options.dependent_launch, job.cubins.__getitem__)
            if verdict := self.passes(label, launcher, plan.workspace_bytes):
                long = min(verdict.time_us, estimate_us) > UNSCREENED_US
                screened_us = verdict.time_us if long else self.timer.screen(launcher)
                contenders.append(Contender(label, launcher, screened_us, verdict.error))
        return sorted(contenders, key=lambda contender: contender.screened_us)

    def cudnn_contenders(self) -> list[Contender]:
        plans = self.baseline.finalists(lambda label, run: self.passes(label, run) is not None)
        self.results += self.baseline.remarks
        return [Contender(label, run, rough_us, 0) for label, (run, rough_us) in plans.items()]

    def captured(self, contenders: list[Contender], briefly: bool) -> dict[Label, Graph]:
        """What is timed is checked too: launches back to back can go wrong where a single one does not."""
        graphs = {}
        for label, run, screened_us, _ in contenders:
            self.announce(Step((label,), patience_s(self.job.problem) + 1e-5 * screened_us))
            graph = self.timer.for_race(run, screened_us, briefly)
            if self.passes(label, graph.launch):
                graphs[label] = graph
        return graphs

    def race(self, close: list[Contender], behind: list[Contender]) -> tuple[dict[Label, Timing], float, bool]:
        """Their timings, an empty kernel's, and whether the GPU was disturbed in every attempt."""
        timer, fast, slow = self.timer, self.captured(close, briefly=False), self.captured(behind, briefly=True)
        rounds = SLOW_ROUNDS if any(contender.screened_us > SLOW_US for contender in close) else ROUNDS
        control = timer.control()
        for _ in range(RACE_ATTEMPTS):
            self.announce(Step((*fast, *slow), 10 * patience_s(self.job.problem)))
            disturbed = timer.disturbed()
            slow_us = timer.replay(list(slow.values()), SLOW_ROUNDS)
            *fast_us, control_us = (times[1:] for times in timer.replay([*fast.values(), control], 1 + rounds))
            if not (disturbed := disturbed or timer.disturbed()):
                break
        timings = dict(zip((*fast, *slow), map(Timing.of, fast_us + slow_us), strict=True))
        return timings, Timing.of(control_us).time_us, disturbed

    def run(self) -> Report:
        close, behind = finalists(self.screen_entrants())
        errors = {contender.label: contender.error for contender in close + behind}
        timings, launch_us, disturbed = self.race(close + self.cudnn_contenders(), behind)
        theirs = {label: timing.time_us for label, timing in timings.items() if label.algorithm == BASELINE}
        if not disturbed:
            self.baseline.remember(theirs)
        for label, timing in timings.items():
            if label not in theirs or label == min(theirs, key=theirs.__getitem__):
                self.results.append(Result(label, Status.OK, self.validator.note, *timing, errors.get(label)))
        return Report(self.results, launch_us, disturbed)


def finalists(screened: list[Contender]) -> tuple[list[Contender], list[Contender]]:
    """Of contenders sorted by time: the best few and each algorithm's best, as those close to the best and the rest."""
    best_us = screened[0].screened_us if screened else inf
    few = [each for each in screened[:FINALISTS] if each.screened_us < FINALISTS_WITHIN * best_us]
    firsts = {contender.label.algorithm: contender for contender in reversed(screened)}.values()
    chosen = [contender for contender in screened if contender in (*screened[:2], *few, *firsts)]
    close = [contender for contender in chosen if contender.screened_us < FAR_BEHIND * best_us]
    return close, chosen[len(close) :]
