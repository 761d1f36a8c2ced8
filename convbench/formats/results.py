"""The results CSV: a row a problem and candidate. docs/results.md describes the columns."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cache
from operator import itemgetter
from pathlib import Path

from convbench.algorithms import ALGORITHMS
from convbench.formats.csv_table import MAX_CSV_MIB, CsvTable, Rows, csv_text
from convbench.formats.fields import FORMAT_2_FIELDS, parse_flag, parse_whole, problem_cells, problem_from_cells
from convbench.formats.spreadsheet import cell_text, text_cell
from convbench.formats.text import format_fault, read_text, write_text
from convbench.measurement import BASELINE, PLUGIN_PREFIX, Context, Row, Status
from convbench.problem import FIELDS, Problem, ProblemError

FORMAT = 2
OUTCOME_COLUMNS = (
    *("algorithm", "config", "status", "time_us", "spread", "rank", "speedup"),
    *("floor_us", "error", "launch_us", "disturbed", "note"),
)
CONTEXT_COLUMNS = ("device", "cache", "dependent_launch", "driver", "cudnn", "kernel_hash", "date", "format")
COLUMNS = (*FIELDS, *OUTCOME_COLUMNS, *CONTEXT_COLUMNS)
FORMAT_1_COLUMNS = tuple(column for column in COLUMNS if column not in FORMAT_2_FIELDS)

_FIGURE_FORMATS = {
    "time_us": ".3f",
    "spread": ".4f",
    "rank": "d",
    "speedup": ".3f",
    "floor_us": ".3f",
    "error": ".3g",
    "launch_us": ".3f",
}


def write_results(path: Path, rows: Iterable[Row]) -> None:
    """Replace `path` with `rows`, or raise `InputError` and leave it as it was."""
    write_text(path, csv_text([COLUMNS, *(itemgetter(*COLUMNS)(_cells(row)) for row in rows)]))


def _cells(row: Row) -> dict[str, str]:
    context = row.context
    return {
        **problem_cells(row.problem),
        **{
            column: "" if (figure := getattr(row, column)) is None else format(figure, spec)
            for column, spec in _FIGURE_FORMATS.items()
        },
        "algorithm": row.algorithm,
        "config": text_cell(row.config),
        "status": row.status,
        "disturbed": str(row.disturbed).lower(),
        "note": text_cell(row.note),
        "device": text_cell(context.device),
        "cache": context.cache,
        "dependent_launch": str(context.dependent_launch).lower(),
        "driver": _version_cell(context.driver),
        "cudnn": _version_cell(context.cudnn),
        "kernel_hash": text_cell(context.kernel_hash),
        "date": context.date,
        "format": str(FORMAT),
    }


def _version_cell(version: str) -> str:
    """580.65.06 and 9.19.0 are neither numbers nor dates, but a spreadsheet shortens 580.10."""
    return version if re.fullmatch(r"\d+\.\d+\.\d+", version) else text_cell(version)


def read_results(path: Path) -> list[Row]:
    """The rows of a results CSV, in file order. Rows share their `Problem` and `Context` objects."""
    return table_results(CsvTable(path, read_text(path, MAX_CSV_MIB)))


def read_results_to_rewrite(path: Path) -> list[Row]:
    """As `read_results`, but refuses a file with columns that writing its rows back would lose."""
    table = CsvTable(path, read_text(path, MAX_CSV_MIB))
    rows = []
    for part in table.parts():
        rows += part_results(table, part)
        if added := [column or "(unnamed)" for column in table.columns if column not in COLUMNS]:
            raise table.error(table.header_line, f"has columns that convbench does not write: {', '.join(added)}")
    return rows


def table_results(table: CsvTable) -> list[Row]:
    """The rows of a results CSV that is already open."""
    return [row for part in table.parts() for row in part_results(table, part)]


def part_results(table: CsvTable, part: Rows) -> list[Row]:
    rows = []
    parser = None
    for line, cells in part:
        try:
            parser = parser or _RowParser(table, cells)
            rows.append(parser.parse(cells))
        except ProblemError as error:
            raise table.error(line, error) from error
    table.positions(FORMAT_1_COLUMNS)  # a file with no rows is still held to the header
    return rows


class _RowParser:
    """Parses the rows under one header, each distinct problem and context once. Each row has its own format."""

    def __init__(self, table: CsvTable, first_row: Sequence[str]) -> None:
        if "format" in table.columns:  # before the other columns, which a newer format may have renamed
            _format(first_row[table.columns.index("format")])
        table.positions(FORMAT_1_COLUMNS)
        self._table = table
        self._problem_columns = [field for field in FIELDS if field in table.columns]
        self._problem_cells, self._outcome_cells, self._context_cells = (
            itemgetter(*table.positions(columns))
            for columns in (("format", *self._problem_columns), OUTCOME_COLUMNS, CONTEXT_COLUMNS)
        )
        self._problem, self._context, self._text = cache(self._parse_problem), cache(_context), cache(cell_text)
        self._decimal_mark = ""

    def parse(self, cells: Sequence[str]) -> Row:
        algorithm, config, status, time, spread, rank, speedup, floor, error, launch, disturbed, note = (
            self._outcome_cells(cells)
        )
        status = _status(status)
        context = self._context(*self._context_cells(cells))
        # Where the point groups thousands, a spreadsheet may read 15.125 and save 15125.
        if time.isdigit() and floor.isdigit() and min(len(time), len(floor)) > 3:
            raise ProblemError("time_us", f"{time} and floor_us {floor} have lost their decimal points")
        time_us = self._figure("time_us", time) if status is Status.OK else None
        if status is Status.OK and not time_us:
            raise ProblemError("time_us", f"a row whose status is ok needs a positive time, got {time!r}")
        return Row(
            self._problem(*self._problem_cells(cells)),
            context,
            _algorithm(algorithm),
            self._text(config),
            status,
            time_us,
            self._figure("spread", spread),
            parse_whole("rank", rank) if rank.strip() else None,
            self._figure("speedup", speedup),
            self._figure("floor_us", floor),
            self._figure("error", error),
            self._figure("launch_us", launch),
            parse_flag("disturbed", disturbed),
            self._text(note),
        )

    def _parse_problem(self, format_cell: str, *cells: str) -> Problem:
        format_1 = _format(format_cell) == 1
        required = FORMAT_1_COLUMNS if format_1 else COLUMNS
        self._table.positions(required)
        named = dict(zip(self._problem_columns, cells, strict=True))
        for field, cell in named.items():
            if field in required and field != "name" and not cell.strip():
                raise ProblemError(field, "is empty")  # a default would put the time under another problem
        problem = problem_from_cells(named)
        if format_1 and problem.variant:
            raise ProblemError(
                "format",
                f"format 1 holds only plain forward convolutions, and this row says {problem.variant}; "
                "if that is a column of your own, rename it",
            )
        return problem

    def _figure(self, column: str, cell: str) -> float | None:
        """A file keeps to one decimal mark, so that a thousands separator is never taken for one."""
        if not cell or cell.isspace():
            return None
        try:
            figure = float(cell.replace(",", "."))
        except ValueError:
            raise ProblemError(column, f"expected a number with no unit or digit grouping, got {cell!r}") from None
        mark = "," if "," in cell else "." if "." in cell else ""
        if mark and mark != self._decimal_mark:
            if self._decimal_mark:
                raise ProblemError(
                    column,
                    f"{cell!r} is ambiguous, as earlier figures have {self._decimal_mark!r} for a decimal mark; "
                    "use one mark and no digit grouping",
                )
            self._decimal_mark = mark
        if not 0 <= figure < math.inf and column != "error":  # a wrong output's error may be infinite or NaN
            raise ProblemError(column, f"must be finite and not negative, got {cell!r}")
        return figure


def _format(cell: str) -> int:
    number = parse_whole("format", cell)
    if fault := format_fault("results", number, FORMAT):
        raise ProblemError("format", fault)
    return number


def _choice(column: str, cell: str, choices: Sequence[str]) -> str:
    if (word := cell.strip().lower()) not in choices:
        raise ProblemError(column, f"expected one of {', '.join(choices)}; got {cell!r}")
    return word


@cache
def _algorithm(cell: str) -> str:
    if re.fullmatch(rf"{PLUGIN_PREFIX}\w+", word := cell.strip().lower(), re.ASCII):
        return word
    return _choice("algorithm", cell, (*ALGORITHMS, BASELINE, f"{PLUGIN_PREFIX}NAME"))


@cache
def _status(cell: str) -> Status:
    return Status(_choice("status", cell, list(Status)))


def _context(device: str, mode: str, dependent_launch: str, *rest: str) -> Context:
    driver, cudnn, kernel_hash, date, format_number = rest
    _format(format_number)
    if not device.strip():
        raise ProblemError("device", "is empty")
    return Context(
        cell_text(device).replace("\N{NO-BREAK SPACE}", " "),  # as pasted from a page, it would be another device
        _choice("cache", mode, ("cold", "warm")),
        parse_flag("dependent_launch", dependent_launch),
        cell_text(driver),
        cell_text(cudnn),
        cell_text(kernel_hash),
        _date(date),
    )


def _date(cell: str) -> str:
    """Only year-first dates are read: 01/02/2027 is January or February. With no zone, a time is in UTC."""
    try:
        moment = datetime.fromisoformat(cell.strip().upper().replace("/", "-"))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise ProblemError("date", f"expected a year-first date such as 2027-01-02T07:10:10Z, got {cell!r}") from None
    return f"{moment.replace(tzinfo=None).isoformat(timespec='seconds')}Z"
