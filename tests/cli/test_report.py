"""`convbench report`."""

import pytest
from click.testing import CliRunner
from pages import Page
from report_rows import DENSE, POINTWISE, ROWS
from rows import in_context, race

from convbench.cli import main
from convbench.formats.results import write_results


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_results(tmp_path / "a.csv", ROWS)
    return lambda *arguments: CliRunner().invoke(main, ["report", *arguments])


def test_report_sorts_by_time_lost_and_writes_the_same_page_each_time(report, tmp_path):
    result = report("a.csv", "--html", "out/first.html")
    report("a.csv", "--html", "out/second.html")
    table = [line.split() for line in result.stdout.splitlines()[4:7]]
    assert [(cells[0], cells[-1]) for cells in table] == [("dense", "18.0"), ("pointwise", "12.0"), ("huge", "-")]
    assert " ".join(table[0][1:5]) == DENSE.summary.split(maxsplit=2)[2]
    assert (result.exit_code, result.stderr) == (0, "Wrote out/first.html\n")
    assert (tmp_path / "out/first.html").read_bytes() == (tmp_path / "out/second.html").read_bytes()


def test_report_shows_the_newest_measurement_even_if_slower(report, tmp_path):
    write_results(tmp_path / "b.csv", in_context(race(DENSE, {"tma": 77.0}), date="2028-01-01T00:00:00Z"))
    result = report("b.csv", "a.csv")
    assert [line.split()[-7] for line in result.stdout.splitlines() if line.startswith("dense")] == ["77.0"]
    assert "Left out 1 measurement" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.csv"], "absent.csv"),
        (["empty.txt"], "no results in empty.txt"),
        (["--html", "a.csv", "copy.txt"], "names a results file"),
        (["copy.txt", "--html", "./copy.txt"], "would overwrite an input"),
        (["--html", "b.tsv", "a.csv"], "names a results file"),
        (["a.csv", "--html", "mine.yaml"], "names a sweep file"),
        (["a.csv", "--html", "a.csv/page.html"], "cannot be written"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(report, tmp_path, arguments, words):
    write_results(tmp_path / "empty.txt", [])
    write_results(tmp_path / "copy.txt", ROWS)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = report(*arguments)
    assert result.exit_code == 2
    assert words in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_floor_stored_for_a_device_of_unknown_ceilings_is_not_shown(report, tmp_path):
    rows = race(POINTWISE, {"tma": 20.0, "cudnn": 30.0}, floor_us=8.0) + race(DENSE, {"tma": 16.0}, floor_us=15.0)
    write_results(tmp_path / "b.csv", in_context(rows, device="NVIDIA L40S"))
    output = report("b.csv", "--html", "b.html").stdout
    table = [line.split() for line in output.splitlines()[4:6]]
    assert [(cells[0], cells[-4], cells[-1]) for cells in table] == [("dense", "-", "-"), ("pointwise", "-", "-")]
    assert "there is no floor" in output
    texts = [data for tag, data in Page((tmp_path / "b.html").read_text()).texts if tag != "style"]
    assert not [data for data in texts if "%" in data]
