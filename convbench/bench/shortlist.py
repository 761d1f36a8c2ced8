"""From a problem to a job: prune the candidates by their estimates, and compile the rest side by side."""

import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from math import inf

from convbench.algorithms import Candidate, candidates, ranked
from convbench.bench.job import Entrant, Job, Label, Options, Result, too_slow
from convbench.cuda import compiler
from convbench.device import Device
from convbench.errors import InputError, PluginError
from convbench.measurement import Status
from convbench.plan.case import Case, Refusal
from convbench.plan.launch import Binary
from convbench.plugin.loading import NO_PLUGINS, Plugins
from convbench.problem import Problem

# How many of a kernel's candidates are screened, by how far its best estimate is behind the best of all.
QUOTAS = ((1.4, 24), (2.5, 6))
ANY = "any candidate"  # in place of a config, where there is none
LEAST_QUOTA = 3  # for the best kernel of an algorithm, however far behind


def shortlist(case: Case, algorithms: tuple[str, ...]) -> list[tuple[float, Candidate]]:
    """(estimate, candidate), each kernel's best first."""
    kernels = list(ranked(case, algorithms).values())
    chosen: list[tuple[float, Candidate]] = []
    for estimates in kernels:
        best_us, best = estimates[0]
        represented = any(candidate.algorithm == best.algorithm for _, candidate in chosen)
        quotas = (quota for behind, quota in QUOTAS if best_us <= behind * kernels[0][0][0])
        chosen += estimates[: next(quotas, 0 if represented else LEAST_QUOTA)] if case.skips_slow else estimates
    return chosen


def _refusals(case: Case, algorithms: tuple[str, ...]) -> Iterator[Result]:
    for algorithm in algorithms:
        try:
            candidates(case, algorithm)
        except Refusal as refusal:
            yield Result(Label(algorithm, ANY), Status.SKIPPED, f"{algorithm} refuses: {refusal}")


def _unplanned(label: Label, note: str, error: Refusal | PluginError) -> Result:
    return Result(label, Status.SKIPPED if isinstance(error, Refusal) else Status.BUILD_FAILED, note)


def _entered(case: Case, candidate: Candidate, estimate_us: float) -> Entrant | Result:
    label = Label(candidate.algorithm, str(candidate))
    try:
        return Entrant(label, candidate.plan(case), estimate_us)
    except (Refusal, PluginError) as error:
        return _unplanned(label, str(error), error)


def _own_entries(case: Case, algorithms: tuple[str, ...]) -> Iterator[Entrant | Result]:
    chosen = shortlist(case, algorithms)
    if not chosen:
        yield from _refusals(case, algorithms)
    for estimate_us, candidate in chosen:
        if too_slow(estimate_us, chosen[0][0]):
            label = Label(candidate.algorithm, str(candidate))
            yield Result(label, Status.SKIPPED, "by its estimate, too slow to time")
        else:
            yield _entered(case, candidate, estimate_us)


def _plugin_entries(case: Case, plugins: Plugins) -> Iterator[Entrant | Result]:
    """A plug-in has no estimate, so all its candidates are screened."""
    for algorithm in plugins.algorithms:
        try:
            yield from (_entered(case, each, inf) for each in candidates(case, algorithm, plugins.kernels))
        except (Refusal, PluginError) as error:
            note = f"{algorithm} refuses: {error}" if isinstance(error, Refusal) else str(error)
            yield _unplanned(Label(algorithm, ANY), note, error)


class Builder:
    """Compiles on all but one of the cores; that one is the worker's."""

    def __init__(self, plugins: Plugins = NO_PLUGINS) -> None:
        self.plugins = plugins
        self._pool = ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) - 1), "nvrtc")
        self._build = lru_cache(maxsize=4096)(lambda binary: self._pool.submit(compiler.build, binary))

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def order(self, problem: Problem, device: Device, options: Options) -> "Order":
        """Starts the builds, and returns at once."""
        case = Case(problem, device, exhaustive=options.exhaustive)
        entries = [*_own_entries(case, options.algorithms), *_plugin_entries(case, self.plugins)]
        entrants = [each for each in entries if isinstance(each, Entrant)]
        settled = [each for each in entries if isinstance(each, Result)]
        builds = {launch.binary: self._build(launch.binary) for entrant in entrants for launch in entrant.plan.launches}
        return Order(Job(problem, options, tuple(entrants), {}, tuple(settled)), builds)


class Order:
    """A job whose kernels are being compiled."""

    def __init__(self, job: Job, builds: dict[Binary, Future[bytes]]) -> None:
        self._job, self._builds = job, builds

    def collect(self) -> Job:
        job = self._job
        entrants, cubins, settled = [], dict[Binary, bytes](), list(job.settled)
        for entrant in job.entrants:
            try:
                cubins |= {launch.binary: self._builds[launch.binary].result() for launch in entrant.plan.launches}
                entrants.append(entrant)
            except (compiler.BuildError, InputError) as error:  # the latter for a source that cannot be read
                status = Status.SKIPPED if isinstance(error, compiler.SpillError) else Status.BUILD_FAILED
                settled.append(Result(entrant.label, status, " ".join(str(error).split())[:500]))
        return Job(job.problem, job.options, tuple(entrants), cubins, tuple(settled))
