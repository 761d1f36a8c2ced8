"""Running a sweep from a command: the choice of GPUs, and progress on stderr."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from convbench.analysis.text import named_variant
from convbench.bench.job import Options
from convbench.bench.sweep import local_pool, sweep
from convbench.bench.workers.pool import Pool
from convbench.console import err, note, progress_bar
from convbench.cuda.driver import device_count
from convbench.errors import InputError
from convbench.measurement import Row
from convbench.plugin.loading import NO_PLUGINS, Plugins
from convbench.problem import Problem


def _ordinals(devices: str) -> list[int]:
    if devices.lower() == "all":
        return list(range(device_count()))
    words = [word.strip() for word in devices.split(",")]
    if not all(word.isdecimal() for word in words) or len(set(map(int, words))) < len(words):
        raise InputError(f"--devices takes `all` or distinct numbers such as 0,1; got {devices!r}")
    return list(map(int, words))


def _pool(devices: str | None, scheduler: str | None, plugins: Plugins) -> Pool:
    if scheduler:
        if devices:
            raise InputError("--devices is for this machine: with --scheduler, each Dask worker uses its own GPU")
        if plugins.kernels:
            raise InputError("--plugin is for this machine's GPUs: it is not sent to the workers of --scheduler")
        from convbench.bench.workers.cluster import ClusterPool

        return ClusterPool(scheduler)
    return local_pool(_ordinals(devices or "0"), plugins)


@contextmanager
def measured(
    problems: Sequence[Problem],
    options: Options,
    output: Path,
    devices: str | None = None,
    scheduler: str | None = None,
    plugins: Plugins = NO_PLUGINS,
) -> Iterator[list[Row]]:
    """The rows of a sweep. Write `output` inside the block: until that ends well, a rerun resumes."""
    pool = _pool(devices, scheduler, plugins)
    with ExitStack() as showing:
        count_done = showing.enter_context(progress_bar(len(problems)))

        def advance(problem: Problem, resumed: bool) -> None:
            done = count_done(problem)
            if resumed or not err.is_terminal:
                origin = " (from the interrupted sweep)" if resumed else ""
                note(f"[{done}/{len(problems)}] {named_variant(problem)}{origin}")

        with sweep(problems, options, pool, str(output.resolve()), advance) as results:
            showing.close()
            yield [row for rows in results.values() for row in rows]
