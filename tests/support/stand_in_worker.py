"""Speaks a worker's protocol with no GPU: `Supervisor(ordinal, device, module="stand_in_worker")`.

Every entrant is right and takes its estimated time, and cuDNN takes twice the best. Words change that. One in an
entrant's config strikes during that entrant's step, and one in the problem's name during a step with no suspect.

    die      the process ends with status 9
    fail     it sends its last word
    hang     it stays silent, after announcing a patience of PATIENCE_S
    slow     it takes SLOW_S longer
    hold     it waits until the file `release` exists in the log folder
    wrong    (entrants only) the result is wrong

Where STAND_IN_LOG names a folder, each process appends its events to `events` there: see `events`.
"""

import json
import os
import sys
import threading
import time
from math import inf
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from convbench.bench.job import Label, Report, Result, Step, Versions
from convbench.bench.workers.worker import _exit_with_parent
from convbench.measurement import BASELINE, Status

VERSIONS = Versions("580.0", "9.19.0")
PLAN = Label(BASELINE, "stand-in plan")
FATAL_WORKSPACE_BYTES = -1  # a job with such a plan ends the process, with no suspect
PLUGIN_US = 500.0  # it has no estimate
PATIENCE_S, SLOW_S, LONG_PATIENCE_S = 0.3, 0.3, 120


class Event(NamedTuple):
    what: str  # "ready", then "begin" and "end" for each job
    problem: str
    ordinal: int
    pid: int
    parent: int


def events(folder):
    """In the order in which they happened."""
    path = Path(folder) / "events"
    return [Event(*json.loads(line)) for line in path.read_text().splitlines()] if path.exists() else []


def log(what, problem=""):
    if folder := os.environ.get("STAND_IN_LOG"):
        with (Path(folder) / "events").open("a") as file:
            file.write(json.dumps(Event(what, problem, int(sys.argv[1]), os.getpid(), os.getppid())) + "\n")


def step(connection, suspects, text):
    words = text.split()
    connection.send(Step(suspects, PATIENCE_S if "hang" in words else LONG_PATIENCE_S))
    if "fail" in words:
        connection.send("CudaError: CUDA_ERROR_ILLEGAL_ADDRESS")
    if "die" in words or "fail" in words:
        os._exit(9)
    if "hang" in words:
        threading.Event().wait()
    if "slow" in words:
        time.sleep(SLOW_S)
    while "hold" in words and not (Path(os.environ["STAND_IN_LOG"]) / "release").exists():
        time.sleep(0.02)


def answer(connection, job):
    step(connection, (), job.problem.name)
    if any(entrant.plan.workspace_bytes == FATAL_WORKSPACE_BYTES for entrant in job.entrants):
        step(connection, (), "die")
    results = []
    for label, _, estimate_us in job.entrants:
        step(connection, (label,), label.config)
        if "wrong" in label.config.split():
            results.append(Result(label, Status.WRONG, "an element is out of bounds", error=50.0))
        else:
            results.append(Result(label, Status.OK, "", PLUGIN_US if estimate_us == inf else estimate_us, 0.01, 0.1))
    best_us = min((result.time_us for result in results if result.time_us), default=1.0)
    return Report([*results, Result(PLAN, Status.OK, "", 2 * best_us, 0.01, 0.1)], launch_us=1.0)


def main():
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(int(sys.argv[2]))
    log("ready")
    connection.send(VERSIONS)
    while connection.poll(None):
        try:
            job = connection.recv()
        except EOFError:
            return
        log("begin", job.problem.name)
        report = answer(connection, job)
        log("end", job.problem.name)
        connection.send(report)


if __name__ == "__main__":
    main()
