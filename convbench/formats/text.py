"""Text files in and out, with failures that name the file."""

from pathlib import Path

from convbench.errors import InputError
from convbench.files import write_whole


def error_at(path: Path, line: int, cause: object, where: str = "") -> InputError:
    """An error that reads `sweep.yaml, line 3, problem 'stem': size: is required`."""
    return InputError(f"{path}, line {line}{', ' if where else ''}{where}: {cause}")


def read_text(path: Path, limit_mib: int) -> str:
    """The text of a UTF-8 file, with its line ends as they are."""
    try:
        with path.open("rb") as file:
            content = file.read((limit_mib << 20) + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    if len(content) > limit_mib << 20:
        raise InputError(f"{path}: is larger than the limit of {limit_mib} MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise error_at(path, line, "is not UTF-8 text; save the file as UTF-8") from error


def write_text(path: Path, text: str) -> None:
    """Replace `path` with `text`, or raise and leave it as it was."""
    try:
        write_whole(path, text.encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
