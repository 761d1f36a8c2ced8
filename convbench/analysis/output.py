"""Saving a report without losing the results that it was made from."""

from collections.abc import Iterable
from os.path import realpath
from pathlib import Path

from convbench.errors import InputError
from convbench.formats.text import write_text


def save_report(path: Path, content: str, sources: Iterable[Path]) -> None:
    # `report --html a.csv b.csv` lacks the page's name, and would replace a.csv.
    if path.suffix.lower() == ".csv" or realpath(path) in map(realpath, sources):
        raise InputError(f"{path}: names a results file; give the report a name of its own")
    write_text(path, content)
