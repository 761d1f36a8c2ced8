"""Table entries for a model's problems: from the tables in use, else from an earlier run, else from a sweep."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from convbench.algorithms import offers
from convbench.algorithms.case import Case
from convbench.analysis.ranking import rank
from convbench.bench.job import Options
from convbench.bench.sweep import Progress, local_crew, sweep
from convbench.cache import cache_folder
from convbench.cuda.compiler import kernel_hash
from convbench.cuda.driver import describe
from convbench.device import Device
from convbench.errors import InputError
from convbench.library import tables
from convbench.library.table import Entry, Table, read_table, write_table
from convbench.problem import Problem
from convbench.torch.tensors import ARRAYS


def _entries(device: Device, first_to_last: Iterable[Table]) -> dict[Problem, Entry]:
    """Those measured on this very kind of device."""
    return {entry.problem: entry for table in [*first_to_last][::-1] for entry in table.devices.get(device.name, ())}


def _in_use(device: Device) -> dict[Problem, Entry]:
    return _entries(device, (source.table for source in tables.sources(device)))


def adopt(table: Table, torch_device: Any) -> bool:
    """Put a pickled layer's table to use, if it was measured on this kind of GPU."""
    device = describe(ARRAYS.ordinal("the layer", torch_device))
    in_use = _in_use(device)
    if missing := [entry for problem, entry in _entries(device, [table]).items() if problem not in in_use]:
        tables.register(Table({device.name: missing}))
    return device.name in table.devices


def tune(problems: Sequence[Problem], ordinal: int, retune: bool, progress: Progress) -> Table:
    """The entries that the library goes by from now on. A problem with no valid candidate has none."""
    device = describe(ordinal)
    path, stored = cache_folder() / "tables" / f"{kernel_hash()}.json", Table({})
    with suppress(InputError):  # as anywhere in the cache, what cannot be read is a miss
        stored = read_table(path)
    in_use, remembered = _in_use(device), _entries(device, [stored])

    def usable(problem: Problem) -> Entry | None:
        case = Case(problem, device)
        entries = (each[problem] for each in (in_use, remembered) if problem in each)
        return next((entry for entry in entries if any(offers(case, each) for each in entry.times_us)), None)

    found = {} if retune else {problem: entry for problem in problems if (entry := usable(problem))}
    for problem in found:
        progress(problem, True)
    if missing := [problem for problem in problems if problem not in found]:
        with sweep(missing, Options(), local_crew([ordinal]), __name__, progress) as results:
            measured = _entries(device, [rank(row for rows in results.values() for row in rows).table])
            found |= measured
            with suppress(InputError):
                write_table(path, Table({**stored.devices, device.name: [*(remembered | measured).values()]}))
    table = Table({device.name: [*found.values()]})
    if any(in_use.get(problem) is not entry for problem, entry in found.items()):
        tables.register(table)
    return table
