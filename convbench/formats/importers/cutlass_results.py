"""What cutlass_profiler prints and saves: a block of text, or a CSV row, for each problem and kernel."""

import re
from typing import NamedTuple

_KIND = re.compile(r"\bOperationKind:\s*(\w+)")
_ARGUMENTS = re.compile(r"\bArguments:\s*(--.*)")
_HEADER = re.compile(r"([,;\t|])[ \"]*OperationKind\b|^\"?OperationKind\"?([,;\t|])", re.IGNORECASE)
_CONVOLUTIONS = {"conv2d", "conv3d"}
_REQUIRED_COLUMNS = ("conv_kind", *"nhwckrs", "activation")  # always saved, so a default would be a guess


class ProfilerRow(NamedTuple):
    arguments: str  # of the command that would run its problem
    fault: str = ""


class ResultsReader:
    """Takes a text's lines in order, since a result depends on the lines that introduce it."""

    def __init__(self) -> None:
        self.after_command = False
        self._kind = ""
        self._delimiter = ""
        self._columns: list[str] = []

    def read(self, line: str, open_ended: bool) -> ProfilerRow | None:
        """The result that the line holds, if any. `open_ended` says that the text stops in it, with no line end."""
        if kind := _KIND.search(line):
            self._kind = kind[1]
        elif header := _HEADER.search(line):
            self._delimiter = header[1] or header[2]
            self._columns = self._cells(line.rstrip(self._delimiter))
        elif arguments := _ARGUMENTS.search(line):
            return self._block(arguments[1], open_ended)
        elif self._columns:
            return self._row(self._cells(line))
        return None

    def _block(self, arguments: str, open_ended: bool) -> ProfilerRow | None:
        """Other programs print their arguments too. With no kind, only an excerpt that stands alone is taken."""
        kind, self._kind = self._kind, ""
        if not kind and (self.after_command or not arguments.startswith("--conv_kind")):
            return None
        # The profiler prints the whole shape before the flag that has the dtype and the layout.
        last_flag = "--Filter" if "--conv_kind=dgrad" in arguments else "--Activation"
        if open_ended and not re.search(rf"{last_flag}=\w+:\w", arguments):
            return ProfilerRow("", f"cut off: the text ends before this result's {last_flag}")
        return ProfilerRow(f"--operation={kind} {arguments}" if kind else arguments)

    def _cells(self, line: str) -> list[str]:
        return ["".join(cell.lower().split()).strip('"') for cell in line.split(self._delimiter)]

    def _row(self, cells: list[str]) -> ProfilerRow | None:
        width = len(self._columns)
        if len(cells) < width or any(cells[width:]):
            is_row = not _CONVOLUTIONS.isdisjoint(cells)
            return ProfilerRow("", f"expected {width} cells, as in the header; got {len(cells)}") if is_row else None
        if not any(cells):
            return None
        flags = dict(zip(self._columns, cells, strict=False))
        flags["operation"] = flags.pop("operationkind", "")  # the column of that name holds the kernel
        missing = [column for column in _REQUIRED_COLUMNS if column not in flags]
        if missing and flags["operation"] in _CONVOLUTIONS:
            return ProfilerRow("", f"the header lacks {', '.join(missing)}")
        # A comma in a cell is a spreadsheet's, and must not make a list of one number.
        return ProfilerRow(" ".join(f"--{name}={cell.replace(',', '.')}" for name, cell in flags.items()))
