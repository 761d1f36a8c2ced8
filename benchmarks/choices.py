"""What convbench loses by not timing everything. Needs a GPU.

    python benchmarks/choices.py selector results/h100/*.csv
    python benchmarks/choices.py selector --shipped benchmarks/assorted/h100.csv
    python benchmarks/choices.py pruning configs/resnet.yaml --every 8

Each races a choice against the best, in one process under the sweep's timer, and prints the ratio of their times.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path
from statistics import geometric_mean

import click
import cupy as cp

from convbench.algorithms import ALGORITHMS, Candidate
from convbench.analysis.replay import held_out
from convbench.bench.buffers import Buffers
from convbench.bench.shortlist import shortlist
from convbench.bench.timing.race import FINALISTS, ROUNDS
from convbench.bench.timing.timer import Timer, Timing
from convbench.cuda import compiler
from convbench.cuda.driver import describe
from convbench.cuda.launcher import Launcher
from convbench.formats.results import read_results
from convbench.formats.sweep_file import read_sweeps
from convbench.library.selector import Basis, launched
from convbench.library.table import Table
from convbench.plan.case import Case

Contest = tuple[Case, Sequence[Candidate], Sequence[Candidate]]  # those chosen, and those that hold the best


def builds(case: Case, candidate: Candidate) -> bool:
    return compiler.builds(candidate.plan(case))


def choice(case: Case, table: Table | None) -> Candidate:
    selection = launched(case, table)
    assert selection.source != Basis.EXACT, case.problem
    return selection.candidate


def loss(case: Case, chosen: Sequence[Candidate], others: Sequence[Candidate]) -> float:
    """The time of the best chosen candidate over that of the best of all."""
    plans = {candidate: candidate.plan(case) for candidate in (*chosen, *others)}
    buffers = Buffers(case, "cold", max(plan.workspace_bytes for plan in plans.values()))
    timer = Timer(case, buffers, "cold", dependent_launch=True)
    runs = {candidate: Launcher(plan, 0).run for candidate, plan in plans.items()}
    screened = {candidate: timer.screen(run) for candidate, run in runs.items()}
    finalists = list({each for side in (chosen, others) for each in sorted(side, key=screened.get)[:FINALISTS]})
    replays = timer.replay([timer.rotation(runs[candidate]) for candidate in finalists], 1 + ROUNDS)
    times = {candidate: Timing.of(each[1:]).time_us for candidate, each in zip(finalists, replays, strict=True)}
    return min(time for candidate, time in times.items() if candidate in chosen) / min(times.values())


def report(contests: Sequence[Contest]) -> None:
    entrants = [(case, each) for case, *sides in contests for side in sides for each in side]
    with ThreadPoolExecutor() as pool:
        clean = dict(zip(entrants, pool.map(builds, *zip(*entrants, strict=True)), strict=True))
    losses = {}
    with cp.cuda.Stream(non_blocking=True):
        for case, *sides in contests:
            losses[case.problem] = loss(case, *([each for each in side if clean[case, each]] for side in sides))
    for problem in sorted(losses, key=losses.get)[-8:]:
        print(f"{losses[problem]:.3f}  {problem.summary}")
    print(f"{geometric_mean(losses.values()):.3f}  geometric mean of {len(losses)} problems")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("files", nargs=-1, required=True, type=Path)
@click.option("--shipped", is_flag=True, help="Select from the default tables, which must not hold these problems.")
def selector(files: Sequence[Path], shipped: bool) -> None:
    """Leave out one results file at a time, and every shape in it; select for its problems from the rest."""
    device, contests = describe(0), []
    for file in held_out([read_results(path) for path in files], device):
        table = None if shipped else file.others
        cases = [Case(entry.problem, device) for entry in file.entries]
        with ThreadPoolExecutor() as pool:  # a choice compiles
            for case, chosen, entry in zip(cases, pool.map(choice, cases, repeat(table)), file.entries, strict=True):
                contests.append((case, [chosen], [next(iter(entry.times_us))]))
    if not contests:
        raise click.UsageError(f"the files have no times for {device.name} with a cold cache and dependent launch")
    report(contests)


@main.command()
@click.argument("files", nargs=-1, required=True, type=Path)
@click.option("--every", default=1, help="Take every n-th problem.")
def pruning(files: Sequence[Path], every: int) -> None:
    """The sweep's shortlist against every candidate."""
    contests = []
    for problem in read_sweeps(files)[::every]:
        cases = Case(problem, describe(0)), Case(problem, describe(0), exhaustive=True)
        pruned, everything = ([candidate for _, candidate in shortlist(case, ALGORITHMS)] for case in cases)
        contests.append((cases[0], pruned, everything))
    report(contests)


if __name__ == "__main__":
    main()
