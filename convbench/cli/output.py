"""The check of a command's output path. It comes before the work, so that neither that nor another file is lost."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from convbench.errors import InputError
from convbench.files import nearest_existing
from convbench.formats.text import SUFFIXES


class OutputFile(click.Path):
    def __init__(self) -> None:
        super().__init__(dir_okay=False, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).endswith((os.sep, f"{os.sep}.")):  # Path drops this, and would make a file of a new folder
            self.fail(f"{value} names a folder; add the name of the file", param, ctx)
        return super().convert(value, param, ctx)


def check_output(path: Path, kind: str, sources: Iterable[Path]) -> None:
    """`report --html a.csv b.csv` lacks the page's name, and would replace a.csv."""
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()  # `exists` and `resolve` pass over a name that is too long, and over a loop of links
        overwrites = path.resolve() in map(Path.resolve, sources)
        existing = nearest_existing(path)
    except (OSError, RuntimeError) as error:
        raise InputError(f"{path}: cannot be written: {error}") from error
    if overwrites:
        raise InputError(f"{path}: would overwrite an input; give the {kind} a name of its own")
    for other, suffixes in SUFFIXES.items():
        if other != kind and path.suffix.lower() in suffixes:
            raise InputError(f"{path}: names a {other}; give the {kind} a name of its own")
    if not os.access(existing, os.W_OK) or existing.is_dir() == (existing == path):
        raise InputError(f"{path}: cannot be written")


def _holds_other_content(path: Path, text: str) -> bool:
    try:
        return path.is_file() and path.read_bytes() not in (b"", text.encode())
    except OSError:  # what cannot be read is not known to be spare
        return True


def check_replaceable(path: Path, text: str) -> None:
    """For a command that has --force, and was not given it."""
    if _holds_other_content(path, text):
        raise InputError(f"{path}: exists, and holds something else; choose another name, or give --force")
