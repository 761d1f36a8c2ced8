"""One problem on one GPU: check every entrant, screen the right ones, and race the best beside cuDNN."""

from math import inf
from typing import NamedTuple

import cupy as cp

from convbench.algorithms.case import Case
from convbench.bench.baseline import Baseline
from convbench.bench.buffers import Buffers
from convbench.bench.cudnn_plans import Run
from convbench.bench.job import Announce, Job, Label, Report, Result, Step
from convbench.bench.timer import Timer, Timing
from convbench.bench.validation import Validator, patience_s
from convbench.cuda.driver import describe
from convbench.cuda.launcher import Launcher
from convbench.measurement import BASELINE, Status

FINALISTS, FINALISTS_WITHIN = 5, 1.06
FAR_BEHIND = 2.5  # times the best: such an algorithm is timed, but only by its best candidate and in fewer replays
UNSCREENED_US = 500  # from here on the check's own launch is a good enough screening
ROUNDS, SLOW_ROUNDS = 7, 3
RACE_ATTEMPTS = 3
# cuDNN's plans may round more (Winograd, FFT, sums in 16 bits). One is only left out for an error beyond all that.
BASELINE_ERROR = 1e4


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
        workspace_bytes = max((entrant.plan.workspace_bytes for entrant in job.entrants), default=0)
        buffers = Buffers(case, options.cache, workspace_bytes)
        self.validator = Validator(case, buffers, announce, barred)
        self.timer = Timer(case, buffers, options.cache, options.dependent_launch)
        self.baseline = Baseline(case, options.cache, buffers.sets[0], self.timer, announce, barred)

    def screen_entrants(self) -> list[Contender]:
        """The right ones, fastest first."""
        job, contenders = self.job, []
        for label, plan, estimate_us in job.entrants:
            self.announce(Step((label,), 5 + 1e-4 * estimate_us))
            launcher = Launcher(plan, self.ordinal, job.options.dependent_launch, job.cubins.__getitem__)
            error, fault, time_us = self.validator.check(launcher, plan.workspace_bytes)
            if fault:
                self.results.append(Result(label, Status.WRONG, fault, error=error if error < inf else None))
            else:
                screened_us = time_us if time_us > UNSCREENED_US else self.timer.screen(launcher)
                contenders.append(Contender(label, launcher, screened_us, error))
        return sorted(contenders, key=lambda contender: contender.screened_us)

    def cudnn_contenders(self) -> list[Contender]:
        contenders = []
        for name, run in self.baseline.finalists().items():
            label = Label(BASELINE, name)
            self.announce(Step((label,), patience_s(self.job.problem)))
            error, fault, time_us = self.validator.check(run)
            if error < BASELINE_ERROR:
                contenders.append(Contender(label, run, time_us, error))
            else:
                self.results.append(Result(label, Status.SKIPPED, f"this plan is wrong: {fault}"))
        return contenders

    def race(self, close: list[Contender], behind: list[Contender]) -> tuple[dict[Label, Timing], float, bool]:
        """Their timings, an empty kernel's, and whether the GPU was disturbed in every attempt."""
        timer, graphs = self.timer, {}
        patience = 10 * patience_s(self.job.problem)
        for contender in close + behind:
            self.announce(Step((contender.label,), patience))
            label, run, screened_us, _ = contender
            graphs[label] = timer.rotation(run) if contender in close else timer.excerpt(run, screened_us)
        fast, slow = ([graphs[contender.label] for contender in group] for group in (close, behind))
        control = timer.control()
        for _ in range(RACE_ATTEMPTS):
            self.announce(Step(tuple(graphs), patience))
            disturbed = timer.disturbed()
            slow_us = timer.replay(slow, SLOW_ROUNDS)
            *fast_us, control_us = (times[1:] for times in timer.replay([*fast, control], 1 + ROUNDS))
            if not (disturbed := disturbed or timer.disturbed()):
                break
        return (
            dict(zip(graphs, map(Timing.of, fast_us + slow_us), strict=True)),
            Timing.of(control_us).time_us,
            disturbed,
        )

    def run(self) -> Report:
        close, behind = finalists(self.screen_entrants())
        close += self.cudnn_contenders()
        timings, launch_us, disturbed = self.race(close, behind)
        theirs = {label.config: timing.time_us for label, timing in timings.items() if label.algorithm == BASELINE}
        if not disturbed:
            self.baseline.remember(theirs)
        for label, _, _, error in close + behind:
            if label.algorithm != BASELINE or label.config == min(theirs, key=theirs.__getitem__):
                self.results.append(Result(label, Status.OK, self.validator.note, *timings[label], error))
        return Report(self.results, launch_us, disturbed)


def finalists(screened: list[Contender]) -> tuple[list[Contender], list[Contender]]:
    """Of contenders sorted by time: the best few and each algorithm's best, as those close to the best and the rest."""
    best_us = screened[0].screened_us if screened else inf
    firsts = {contender.label.algorithm: contender for contender in reversed(screened)}.values()
    chosen = [
        contender
        for place, contender in enumerate(screened)
        if place < 2
        or (place < FINALISTS and contender.screened_us < FINALISTS_WITHIN * best_us)
        or contender in firsts
    ]
    close = [contender for contender in chosen if contender.screened_us < FAR_BEHIND * best_us]
    return close, chosen[len(close) :]
