"""Table entries for a model's problems: from the tables in use, else from an earlier run, else from a sweep."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from convbench.analysis.ranking import rank
from convbench.bench.job import Options
from convbench.bench.sweep import Progress, sweep
from convbench.bench.workers.in_process import pool_beside_this_process
from convbench.cache import cache_folder
from convbench.cuda.compiler import kernel_hash
from convbench.cuda.driver import describe
from convbench.device import Device
from convbench.errors import InputError
from convbench.library import tables
from convbench.library.neighbours import index_of
from convbench.library.selector import Basis, choices
from convbench.library.table import Entry, Table, read_table, write_table
from convbench.plan.case import Case
from convbench.problem import Problem
from convbench.torch.eager.route import Tuning
from convbench.torch.eager.tensors import ARRAYS


def _entries(device: Device, first_to_last: Iterable[Table]) -> dict[Problem, Entry]:
    """Those measured on this very kind of device."""
    return {entry.problem: entry for table in [*first_to_last][::-1] for entry in table.devices.get(device.name, ())}


def _exact(problem: Problem, device: Device, only: Table | None = None) -> Table | None:
    """If the selector's choice is exact, a table of the one entry that it comes from. `only` is as for `select`."""
    case = Case(problem, device)
    for selection, _ in islice(choices(case, only), 1):
        if selection.source is Basis.EXACT:
            same_shape = index_of(tables.sources(device, only)).same_shape(problem)
            entry, source = next(each for each in same_shape if selection.candidate in each.entry.times_us)
            return Table({source.device.name: [entry]})
    return None


def adopt(tuning: Tuning, torch_device: Any) -> bool:
    """Put a pickled layer's table to use, if the layer was timed on this kind of GPU."""
    device = describe(ARRAYS.ordinal("the layer", torch_device))
    in_use = _entries(device, (source.table for source in tables.sources(device)))
    if missing := [entry for problem, entry in _entries(device, [tuning.table]).items() if problem not in in_use]:
        tables.register(Table({device.name: missing}))
    return tuning.gpu == device.name


def tune(
    problems: Sequence[Problem],
    ordinal: int,
    retune: bool = False,
    progress: Progress = lambda *_: None,
    borrows: bool = True,
    sweeps: bool = True,
) -> dict[Problem, Tuning]:
    """The entry that the library goes by from now on, for each problem that has a valid candidate.

    With `borrows`, an entry will do that the shipped table has from another Hopper GPU. Without `sweeps`, only
    the problems that a table or an earlier run knows get one.
    """
    device = describe(ordinal)
    path, stored = cache_folder() / "tables" / f"{kernel_hash()}.json", Table({})
    with suppress(InputError):  # as anywhere in the cache, what cannot be read is a miss
        stored = read_table(path)

    in_use: dict[Problem, Table] = {}
    new: dict[Problem, Table] = {}
    for problem in () if retune else problems:
        if (table := _exact(problem, device)) and (borrows or device.name in table.devices):
            in_use[problem] = table
        elif table := _exact(problem, device, stored):
            new[problem] = table
        if table:
            progress(problem, True)
    missing = [problem for problem in problems if problem not in in_use and problem not in new]
    if missing and sweeps:
        with sweep(missing, Options(), pool_beside_this_process(ordinal), __name__, progress) as results:
            measured = _entries(device, [rank(row for rows in results.values() for row in rows).table])
            new |= {problem: Table({device.name: [entry]}) for problem, entry in measured.items()}
            remembered = _entries(device, [stored]) | measured
            with suppress(InputError):
                write_table(path, Table({**stored.devices, device.name: [*remembered.values()]}))
    if new:
        tables.register(Table({device.name: [*_entries(device, new.values()).values()]}))
    return {problem: Tuning(device.name, table) for problem, table in (in_use | new).items()}
