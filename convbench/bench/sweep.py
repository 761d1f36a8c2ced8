"""A sweep: many problems, each stored as it finishes, so that an interrupted sweep resumes."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from convbench.bench.job import Options
from convbench.bench.workers.pool import LocalPool, Pool
from convbench.bench.workers.supervisor import Supervisor
from convbench.cache import CacheEntry, digest
from convbench.cuda.driver import describe
from convbench.measurement import Context, Row, Status
from convbench.plugin.loading import NO_PLUGINS, Plugins
from convbench.problem import Problem

Progress = Callable[[Problem, bool], None]  # a problem is done; whether an interrupted sweep had done it


def local_pool(ordinals: Sequence[int], plugins: Plugins = NO_PLUGINS) -> Pool:
    devices = [describe(ordinal) for ordinal in ordinals]  # before any worker starts
    return LocalPool(list(map(Supervisor, ordinals, devices)), plugins)


def _encoded(rows: list[Row]) -> bytes:
    return json.dumps([asdict(row) | {"problem": None} for row in rows]).encode()


def _decoded(problem: Problem, stored: bytes) -> list[Row]:
    return [
        Row(**row | {"problem": problem, "context": Context(**row["context"]), "status": Status(row["status"])})
        for row in json.loads(stored)
    ]


@contextmanager
def sweep(
    problems: Sequence[Problem], options: Options, pool: Pool, purpose: object, progress: Progress = lambda *_: None
) -> Iterator[dict[Problem, list[Row]]]:
    """Measure distinct problems, close the pool, and give the rows in the problems' order.

    What was measured is forgotten once the `with` block ends well, so save it there. Until then a sweep with the same
    `purpose`, such as its output file, takes it over.
    """
    with closing(pool):
        method = [path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.rglob("*.py"))]
        key = digest(purpose, options, pool.identity(), method)
        journal = {p: CacheEntry("sweeps", key, p.key) for p in problems}
        measured = {}
        for problem, entry in journal.items():
            if stored := entry.read():
                measured[problem] = _decoded(problem, stored)
                progress(problem, True)
        for problem, rows in pool.measure([problem for problem in problems if problem not in measured], options):
            journal[problem].write(_encoded(rows))
            measured[problem] = rows
            progress(problem, False)
    yield {problem: measured[problem] for problem in problems}
    for entry in journal.values():
        entry.remove()
