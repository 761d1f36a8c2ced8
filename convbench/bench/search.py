"""One problem on one GPU: check every entrant, screen the right ones, and race the best beside cuDNN."""

from math import inf

import cupy as cp

from convbench.bench.baseline.plans import workspace
from convbench.bench.baseline.search import Baseline
from convbench.bench.buffers import Buffers, free_bytes, needed_bytes
from convbench.bench.job import Announce, Entrant, Job, Label, Report, Result, Step, patience_s, too_slow
from convbench.bench.reference.validation import Checked, Validator
from convbench.bench.timing.race import Contender, finalists, rounds_for, worth_screening
from convbench.bench.timing.timer import SLOW_US, Graph, Timer, Timing
from convbench.cuda.driver import describe
from convbench.cuda.launcher import Launcher, Run
from convbench.measurement import BASELINE, Status, is_plugin
from convbench.plan.case import Case

UNSCREENED_US = 500  # from here on the check's own launch is a good enough screening
RACE_ATTEMPTS = 3
SMALL_WORKSPACE_BYTES = 1 << 28  # is always tried, as the memory that measuring needs is known only roughly


class Search:
    def __init__(self, job: Job, announce: Announce) -> None:
        self.job, self.announce, self.ordinal = job, announce, cp.cuda.Device().id
        self.results: list[Result] = []
        self.case, options = Case(job.problem, describe(self.ordinal)), job.options
        self.barred = {result.label for result in job.settled}
        announce(Step((), 6 * patience_s(job.problem)))
        self.entrants = self.with_room(job.entrants)
        workspace()  # cuDNN's, before the reference takes what room is left
        workspace_bytes = max((entrant.plan.workspace_bytes for entrant in self.entrants), default=0)
        self.buffers = Buffers(self.case, options.cache, workspace_bytes)
        self.timer = Timer(self.case, self.buffers, options.cache, options.dependent_launch)
        self.validator = Validator(self.case, self.buffers, announce, self.barred)

    def with_room(self, entrants: tuple[Entrant, ...]) -> list[Entrant]:
        """Those whose workspace fits beside the operands. The others become results."""
        room_bytes = free_bytes() - needed_bytes(self.job.problem, self.case.device, self.job.options.cache)
        fitting = []
        for entrant in entrants:
            if entrant.plan.workspace_bytes <= max(room_bytes, SMALL_WORKSPACE_BYTES):
                fitting.append(entrant)
            else:
                note = f"out of memory: its workspace takes {entrant.plan.workspace_bytes / 2**30:.1f} GiB"
                self.results.append(Result(entrant.label, Status.SKIPPED, note))
        return fitting

    def passes(self, label: Label, run: Run, workspace_bytes: int = 0) -> Checked | None:
        """Checks what `run` computes. If that is wrong, it becomes a result."""
        checked = self.validator.check(run, workspace_bytes, leniently=label.algorithm == BASELINE)
        if not checked.fault:
            return checked
        if label.algorithm == BASELINE:
            self.results.append(Result(label, Status.SKIPPED, f"this plan is wrong: {checked.fault}"))
        else:
            error = checked.error if checked.error < inf else None
            self.results.append(Result(label, Status.WRONG, checked.fault, error=error))
        return None

    def screen_entrants(self) -> list[Contender]:
        """The right ones, fastest first."""
        job, contenders = self.job, list[Contender]()
        for label, plan, estimate_us in self.entrants:
            if not (job.options.exhaustive or estimate_us == inf or worth_screening(label.kernel, contenders)):
                continue
            self.announce(Step((label,), patience_s(job.problem) if estimate_us == inf else 5 + 1e-4 * estimate_us))
            run = Launcher(plan, self.ordinal, job.options.dependent_launch, job.cubins.__getitem__).run
            if is_plugin(label.algorithm):
                self.validator.require_inputs_kept(run)
            if not (checked := self.passes(label, run, plan.workspace_bytes)):
                continue
            if too_slow(checked.time_us, min((each.screened_us for each in contenders), default=inf)):
                self.results.append(Result(label, Status.SKIPPED, f"too slow to time: {checked.time_us / 1e6:.2f} s"))
                continue
            long = min(checked.time_us, estimate_us) > UNSCREENED_US
            contenders.append(Contender(label, run, checked.time_us if long else self.timer.screen(run), checked.error))
        return sorted(contenders, key=lambda contender: contender.screened_us)

    def cudnn_contenders(self, baseline: Baseline) -> list[Contender]:
        plans = baseline.finalists(lambda label, run: self.passes(label, run) is not None)
        self.results += baseline.remarks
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
        rounds = rounds_for(close, briefly=False)
        # The first replay only warms up, which slow launches need not.
        warm_up = 0 if any(contender.screened_us > 10 * SLOW_US for contender in close) else 1
        control = timer.control()
        for _ in range(RACE_ATTEMPTS):
            self.announce(Step((*fast, *slow), 10 * patience_s(self.job.problem)))
            disturbed = timer.disturbed()
            slow_us = timer.replay(list(slow.values()), rounds_for(behind, briefly=True))
            *fast_us, control_us = (
                times[warm_up:] for times in timer.replay([*fast.values(), control], warm_up + rounds)
            )
            if not (disturbed := disturbed or timer.disturbed()):
                break
        timings = dict(zip((*fast, *slow), map(Timing.of, fast_us + slow_us), strict=True))
        return timings, Timing.of(control_us).time_us, disturbed

    def run(self) -> Report:
        close, behind = finalists(self.screen_entrants())
        errors = {contender.label: contender.error for contender in close + behind}
        best_us = close[0].screened_us if close else 0
        cache, addresses = self.job.options.cache, self.buffers.sets[0]
        baseline = Baseline(self.case, cache, addresses, self.timer, self.announce, self.barred, best_us)
        timings, launch_us, disturbed = self.race(close + self.cudnn_contenders(baseline), behind)
        theirs = {label: timing.time_us for label, timing in timings.items() if label.algorithm == BASELINE}
        if not disturbed:
            baseline.remember(theirs)
        for label, timing in timings.items():
            if label not in theirs or label == min(theirs, key=theirs.__getitem__):
                self.results.append(Result(label, Status.OK, self.validator.note, *timing, errors.get(label)))
        return Report(self.results, launch_us, disturbed)
