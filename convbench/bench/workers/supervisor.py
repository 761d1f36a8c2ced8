"""One GPU and its worker process. A job always comes back as rows, whatever its kernels do to the worker."""

import os
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from math import inf
from multiprocessing import Pipe
from typing import Any

from convbench.bench.job import Job, Label, Report, Result, Step, Versions
from convbench.cuda.compiler import kernel_hash, nvrtc_version
from convbench.device import Device
from convbench.errors import NoGpuError
from convbench.measurement import BASELINE, Context, Row, Status, is_plugin

WORKER_MODULE = "convbench.bench.workers.worker"
START_PATIENCE_S = 120
# CuPy fails on a full disk or a read-only home, where a sweep must go on. It compiles only a few casts here.
NO_CUPY_CACHE = {"CUPY_CACHE_IN_MEMORY": "1", "CUPY_CACHE_DIR": os.sep}


class WorkerLost(Exception):
    def __init__(self, status: Status, cause: str) -> None:
        super().__init__(status, cause)
        self.status, self.cause = status, cause

    def __str__(self) -> str:
        return self.cause


class Worker:
    def __init__(self, ordinal: int, module: str) -> None:
        self.connection, theirs = Pipe()
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | NO_CUPY_CACHE
        environment.pop("NVIDIA_TF32_OVERRIDE", None)  # a problem says itself whether it is tf32, for cuDNN too
        with theirs:
            # A session of its own keeps Ctrl-C from it, and its prints must not mix with results.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(ordinal), str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env=environment,
            )

    def exchange(self, patience_s: float, message: Any = None) -> Any:
        """Send the message, if any, and take the next one."""
        try:
            if message is not None:
                self.connection.send(message)
            if not self.connection.poll(patience_s):
                raise WorkerLost(Status.HUNG, f"no answer in {patience_s:.0f} s")
            answer = self.connection.recv()
        except (EOFError, OSError):
            raise WorkerLost(Status.CRASHED, f"the worker ended with status {self._process.wait()}") from None
        if isinstance(answer, str):
            raise WorkerLost(Status.CRASHED, answer)
        return answer

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()


class Supervisor:
    def __init__(self, ordinal: int, device: Device, module: str = WORKER_MODULE) -> None:
        self.ordinal, self.device, self._module = ordinal, device, module
        self._worker, self._closed = self._start_worker(), False
        self._versions: Versions | None = None

    def _start_worker(self) -> Worker:
        return Worker(self.ordinal, self._module)

    @property
    def versions(self) -> Versions:
        """Waits for the worker to start."""
        if self._versions is None:
            try:
                self._versions = self._worker.exchange(START_PATIENCE_S)
            except WorkerLost as lost:
                raise NoGpuError(f"no usable GPU: a worker cannot start on device {self.ordinal}: {lost}") from lost
        return self._versions

    def identity(self) -> str:
        """Its device, libraries and kernels. Waits for the worker to start."""
        return repr((self.device.name, self.versions, nvrtc_version(), kernel_hash()))

    def close(self) -> None:
        """May be called from another thread, whose `measure` then raises."""
        self._closed = True
        self._worker.stop()

    def measure(self, job: Job) -> list[Row]:
        """After a loss a new worker starts the job again, without what was to blame.

        A loss that no one candidate explains is blamed only if it comes again: first on any plug-ins, and then on all.
        """
        retried = False
        while True:
            versions, step = self.versions, Step((), START_PATIENCE_S)
            try:
                answer = self._worker.exchange(step.patience_s, job)
                while isinstance(answer, Step):
                    step = answer
                    answer = self._worker.exchange(step.patience_s)
                return self._rows(job, answer, versions)
            except WorkerLost as lost:
                if self._closed:
                    raise
                self._worker.stop()
                self._worker, self._versions = self._start_worker(), None
                suspects = step.suspects or tuple(entrant.label for entrant in job.entrants)
                plugins = tuple(label for label in suspects if is_plugin(label.algorithm))
                if len(step.suspects) == 1:
                    job = _without(job, suspects, lost)
                elif not retried:
                    retried = True
                elif plugins:
                    job = _without(job, plugins, lost)
                else:
                    return self._rows(_without(job, suspects, lost), Report([]), versions)

    def _rows(self, job: Job, report: Report, versions: Versions) -> list[Row]:
        date = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        options = job.options
        context = Context(self.device.name, options.cache, options.dependent_launch, *versions, kernel_hash(), date)
        results = sorted(
            [*report.results, *job.settled], key=lambda r: (r.label.algorithm == BASELINE, r.time_us or inf)
        )
        baseline_us = next((r.time_us for r in results if r.label.algorithm == BASELINE), None)
        return [
            Row(
                job.problem,
                context,
                *result.label,
                result.status,
                time_us=result.time_us,
                spread=result.spread,
                rank=place if result.time_us and result.label.algorithm != BASELINE else None,
                speedup=baseline_us / result.time_us if baseline_us and result.time_us else None,
                floor_us=self.device.floor_us(job.problem),
                error=result.error,
                launch_us=report.launch_us,
                disturbed=report.disturbed,
                note=result.note,
            )
            for place, result in enumerate(results, 1)
        ]


def _without(job: Job, labels: tuple[Label, ...], lost: WorkerLost) -> Job:
    """What befalls one of cuDNN's plans is noted, but is no finding."""
    blamed = (
        Result(label, Status.SKIPPED, f"this plan {lost.status}: {lost}")
        if label.algorithm == BASELINE
        else Result(label, lost.status, str(lost))
        for label in labels
    )
    entrants = tuple(entrant for entrant in job.entrants if entrant.label not in labels)
    return replace(job, entrants=entrants, settled=(*job.settled, *blamed))
