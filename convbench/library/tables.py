"""The tables that this process consults: registered ones, the user's, then the one that ships with the package."""

import os
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from convbench.device import H100, Device
from convbench.errors import InputError
from convbench.library.table import Table, read_table

SHIPPED = Path(__file__).with_name("h100.json")

on_change: list[Callable[[], None]] = []  # called when choices made so far may no longer be the best


class Source(NamedTuple):
    """The entries that a table holds for one device."""

    table: Table
    device: Device
    title: str


_registered: list[Table] = []


def register(table: Table) -> None:
    """Put a table before all others, for the rest of this process. Shapes that were already called choose again."""
    if not isinstance(table, Table):
        raise InputError(f"table: expected a Table, such as read_table(path) gives; got {table!r}")
    _registered.insert(0, table)
    for forget in on_change:
        forget()


@cache
def shipped_table() -> Table:
    return read_table(SHIPPED)


@lru_cache(maxsize=4)
def _read_user_table(path: str) -> Table:
    try:
        return read_table(Path(path).expanduser())
    except InputError as error:
        raise InputError(f"CONVBENCH_TABLE: {error}") from error


def user_table() -> Table | None:
    """The table that CONVBENCH_TABLE names. It is read once."""
    path = os.environ.get("CONVBENCH_TABLE")
    return _read_user_table(path) if path else None


def sources(device: Device, only: Table | None = None) -> tuple[Source, ...]:
    """In the order to consult them. The shipped table serves all of Hopper; any other, only the devices it names."""
    if only:
        return (Source(only, device, "the given table"),)
    found = [Source(table, device, "a registered table") for table in _registered]
    if table := user_table():
        found.append(Source(table, device, "CONVBENCH_TABLE"))
    if device.arch == H100.arch:
        shipped = shipped_table()
        found.append(Source(shipped, device if device.name in shipped.devices else H100, "the shipped table"))
    return tuple(found)
