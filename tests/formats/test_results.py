import csv
import io
import math
import re
from dataclasses import replace

import pytest
from paths import DATA

from convbench.errors import InputError
from convbench.formats.results import COLUMNS, read_results, write_results
from convbench.formats.sweep_file import read_sweep
from convbench.measurement import Context, Row, Status
from convbench.problem import AXIS_FIELDS, Problem

FORMAT_1 = DATA / "results_format_1.csv"
CONTEXT = Context("NVIDIA H100 80GB HBM3", "cold", True, "580.10", "9.19.0", "12e45678", "2027-01-02T07:10:10Z")
SQUARE = Problem(name="square", count=3, in_channels=64, out_channels=64, size=(56, 56), kernel=3, padding=1)
LINE = Problem(in_channels=4, out_channels=8, size=[512], kernel=4, padding="same", bias=True)
ROWS = [
    Row(SQUARE, CONTEXT, "tma", "tma tile=128", Status.OK, 15.125, 0.0123, 1, 1.702, 10.27, 2e-05, 1.012),
    Row(SQUARE, CONTEXT, "cudnn", "engine 4", Status.OK, 1234.567, disturbed=True),
    Row(LINE, CONTEXT, "direct", "direct rows=2", Status.WRONG, error=math.inf, note='y[0, 1] is "nan"; bad'),
]


def plain_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def path(tmp_path):
    write_results(tmp_path / "results.csv", ROWS)
    return tmp_path / "results.csv"


def save_again(path, *, cell=str, columns=COLUMNS, first_row=(), encoding="utf-8", line_end="\r\n", **dialect):
    rows = plain_rows(path)
    rows[0].update(first_row)
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([columns, *([cell(row.get(c, "x")) for c in columns] for row in rows)])
    path.write_bytes(text.getvalue().replace("\r\n", line_end).encode(encoding))  # csv refuses a delimiter in its own


def test_rows_read_back_and_share_their_objects(path):
    rows = read_results(path)
    assert rows == ROWS
    assert [(row.problem.name, row.problem.count) for row in rows[1:]] == [("square", 3), (LINE.summary, 1)]
    assert rows[0].problem is rows[1].problem
    assert rows[0].context is rows[2].context


def test_the_file_is_plain_csv(path):
    write_results(path, [replace(ROWS[0], time_us=15.12549), ROWS[2]])
    assert path.read_bytes().startswith(b"name,count,dtype,")
    assert b"\r" not in path.read_bytes()
    square, line = plain_rows(path)
    assert square.items() >= {"size": "56x56", "time_us": "15.125", "bias": "false", "cudnn": "9.19.0"}.items()
    assert line.items() >= {"size": "512", "padding_end": "2", "time_us": "", "status": "wrong", "format": "2"}.items()


def test_format_1_stays_readable():
    rows = read_results(FORMAT_1)
    assert rows
    for row, cells in zip(rows, plain_rows(FORMAT_1), strict=True):
        assert cells["format"] == "1"
        assert (row.algorithm, row.config, row.status) == (cells["algorithm"], cells["config"], cells["status"])
        assert (row.problem.name, row.context.date) == (cells["name"].removeprefix("'"), cells["date"])
        for column in ("time_us", "spread", "rank", "speedup", "floor_us", "error", "launch_us"):
            assert getattr(row, column) == (float(cells[column]) if cells[column] else None)
        for field in cells.keys() & AXIS_FIELDS:
            assert getattr(row.problem, field) == tuple(map(int, cells[field].split("x")))


AT_RISK = [
    "=cmd()",
    "+1",
    "-x",
    "@sum",
    "\t=1",
    "NA",
    "007",
    "1e5",
    "0.10",
    "3/4",
    "dec1",
    "TRUE",
    "#N/A",
    "end ",
    "'=1",
]
HARMLESS = ["layer1.0.conv1", "65536_channels", "'quoted'", "a,b;c", 'say "x"', "a\rb\r\nc\nd", "层 é", "decoder1", "'"]


@pytest.mark.parametrize("text", AT_RISK + HARMLESS)
def test_text_stays_text(path, text):
    write_results(path, [replace(ROWS[0], problem=replace(SQUARE, name=text), note=text, config=text)])
    (cells,), (row,) = plain_rows(path), read_results(path)
    assert cells["name"] == cells["note"] == cells["config"] == ("'" + text if text in AT_RISK else text)
    assert row.problem.name == row.note == row.config == text


def test_a_huge_note_is_cut_so_that_the_file_stays_readable(path):
    write_results(path, [replace(ROWS[2], note="log " * 100_000)])
    assert len(read_results(path)[0].note) == 32_000


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "utf-8-sig"},
        {"line_end": "\r\n,,,\r\n\r\n"},
        {"quoting": csv.QUOTE_ALL, "delimiter": "\t"},
        {"columns": ["my remarks", *reversed(COLUMNS)]},
        {"cell": lambda text: text.upper() if text in ("true", "false", "ok", "tma", "cold", "f16") else text},
        {"delimiter": ";", "cell": lambda text: re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", text)},
        {"first_row": {"rank": "1.0", "error": "2.00E-05", "date": "2027/01/02 07:10:10"}},
        {"first_row": {"device": CONTEXT.device.replace(" ", "\xa0")}},
        {"first_row": {"date": "2027-01-02T08:10:10+01:00"}},
    ],
)
def test_saved_again_by_a_spreadsheet(path, options):
    save_again(path, **options)
    assert read_results(path) == ROWS


def test_two_files_joined(path):
    path.write_bytes(path.read_bytes() * 2)
    assert read_results(path) == ROWS * 2


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        *(({"time_us": time}, "line 2: time_us: ") for time in ("", "0", "-1", "nan", "inf", "3 us", "1,234.5")),
        ({"time_us": "1,234"}, "line 2: spread: '0.0123' is ambiguous"),
        ({"time_us": "15125", "floor_us": "10270"}, "line 2: time_us: .* lost their decimal points"),
        ({"date": "01/02/2027 07:10"}, "line 2: date: expected a year-first date"),
        ({"status": "fine"}, "line 2: status: expected one of ok, skipped"),
        ({"algorithm": "fft"}, "line 2: algorithm: expected one of tma"),
        ({"disturbed": "maybe"}, "line 2: disturbed: expected true or false"),
        ({"stride": ""}, "line 2: stride: is empty"),
        ({"activation": ""}, "line 2: activation: is empty"),
        ({"format": "1", "activation": "relu"}, "line 2: format: format 1 holds only plain .* says relu"),
        ({"groups": "3"}, "line 2: groups: 3 does not divide"),
    ],
)
def test_a_bad_cell_names_file_line_column_and_cause(path, cells, message):
    save_again(path, first_row=cells)
    with pytest.raises(InputError, match=f"results.csv, {message}"):
        read_results(path)


def test_a_newer_format_is_refused_before_its_columns_are_judged(path):
    save_again(path, columns=["name", "dtype", "time_ns", "format"], first_row={"format": "3"})
    with pytest.raises(InputError, match="results format 3 is newer than format 2"):
        read_results(path)


def test_a_missing_column_is_named(path):
    save_again(path, columns=[column.replace("time_us", "time_ms") for column in COLUMNS])
    with pytest.raises(InputError, match="line 1: the header lacks time_us; is 'time_ms'"):
        read_results(path)


def test_a_row_of_format_2_needs_the_columns_of_format_2(path):
    save_again(path, columns=[column for column in COLUMNS if column != "direction"])
    with pytest.raises(InputError, match="line 1: the header lacks direction"):
        read_results(path)


def test_a_file_cut_short_is_refused(path):
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="line 4: expected 40 cells"):
        read_results(path)


def test_no_rows(path):
    write_results(path, [])
    assert read_results(path) == []


def test_a_failed_write_names_the_file(path):
    with pytest.raises(InputError, match=r"inside\.csv: cannot be written"):
        write_results(path / "inside.csv", ROWS)


def test_results_as_a_sweep_file_give_each_problem_once(path, caplog):
    assert [(problem, problem.count) for problem in read_sweep(path)] == [(SQUARE, 3), (LINE, 1)]
    assert not caplog.messages


def test_flags_in_a_spreadsheets_own_language_are_read(path):
    save_again(path, cell=lambda text: {"true": "WAHR", "false": "FALSCH"}.get(text, text), delimiter=";")
    assert read_results(str(path)) == ROWS


def test_a_workbook_is_told_to_be_saved_as_csv(tmp_path):
    (tmp_path / "results.xlsx").write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_results(tmp_path / "results.xlsx")
