"""The check of a command's output path. It comes before the work, so that neither that nor another file is lost."""

import os
from collections.abc import Iterable
from pathlib import Path

from convbench.errors import InputError
from convbench.files import nearest_existing
from convbench.formats.text import SUFFIXES


def check_output(path: Path, kind: str, sources: Iterable[Path]) -> None:
    """`report --html a.csv b.csv` lacks the page's name, and would replace a.csv."""
    try:
        overwrites = path.resolve() in map(Path.resolve, sources)
        existing = nearest_existing(path)
    except (OSError, RuntimeError) as error:  # a name that is too long, or a loop of links
        raise InputError(f"{path}: cannot be written: {error}") from error
    if overwrites:
        raise InputError(f"{path}: would overwrite an input; give the {kind} a name of its own")
    for other, suffixes in SUFFIXES.items():
        if other != kind and path.suffix.lower() in suffixes:
            raise InputError(f"{path}: names a {other}; give the {kind} a name of its own")
    if not os.access(existing, os.W_OK) or existing.is_dir() == (existing == path):
        raise InputError(f"{path}: cannot be written")
