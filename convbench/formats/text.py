"""Text files in and out, with failures that name the file."""

from pathlib import Path

from convbench.errors import InputError
from convbench.files import write_whole

CSV_SUFFIXES = (".csv", ".tsv")
SUFFIXES = {
    "results file": CSV_SUFFIXES,
    "sweep file": (".yaml", ".yml"),
    "table": (".json",),
    "model": (".onnx", ".pt", ".pth", ".safetensors"),
    "workbook": (".xlsx", ".xls", ".ods"),
}
ADVICE = dict.fromkeys(SUFFIXES["model"], "a model goes through `convbench import` first")
ADVICE |= dict.fromkeys(SUFFIXES["workbook"], 'save the sheet as "CSV UTF-8"')


def error_at(path: Path, line: int, cause: object, where: str = "") -> InputError:
    """An error that reads `sweep.yaml, line 3, problem 'stem': size: is required`."""
    return InputError(f"{path}, line {line}{', ' if where else ''}{where}: {cause}")


def read_text(path: Path, limit_mib: int) -> str:
    """The text of a UTF-8 file, with its line ends as they are."""
    path = Path(path)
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
        advice = ADVICE.get(path.suffix.lower(), "save the file as UTF-8")
        raise error_at(path, line, f"is not UTF-8 text; {advice}") from error


def write_text(path: Path, text: str) -> None:
    """Replace `path` with `text`, or raise and leave it as it was."""
    try:
        write_whole(Path(path), text.encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error


def format_fault(kind: str, number: int, newest: int) -> str:
    """Why a file with this format number cannot be read; empty if it can."""
    if number > newest:
        return f"{kind} format {number} is newer than format {newest}; upgrade convbench"
    return f"there is no {kind} format {number}" if number < 1 else ""
