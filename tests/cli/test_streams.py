"""Commands write their files, and give their own exit status, whatever becomes of what they print."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from rows import problem, race

from convbench.cli import main
from convbench.formats.results import write_results

NAME = "\u5377\u79ef"
COMPARE = "compare a.csv a.csv --all --markdown out"
IMPORT = "import log -o out"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    write_results(Path("a.csv"), race(problem(NAME), {"tma": 10.0, "cudnn": 20.0}))
    layer = "MIOpenDriver convfp16 -n 1 -c 8 -H 8 -W 8 -k 8 -y 1 -x 1 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -g 1"
    Path("log").write_text(f"{layer} -F 1\n{layer} -F 2\n")


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def run(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE):
    return subprocess.run([sys.executable, "-m", "convbench", *command.split()], stdout=stdout, stderr=stderr)


@pytest.mark.parametrize("command", [COMPARE, IMPORT])
def test_a_reader_that_has_left_changes_nothing(command, unread_pipe):
    assert run(command, unread_pipe, unread_pipe).returncode == 0
    assert Path("out").stat().st_size


def test_a_full_disk_under_stdout_is_an_error_once_the_file_is_written():
    with Path("/dev/full").open("wb") as full:
        result = run(COMPARE, full)
    assert (result.returncode, result.stderr) == (2, b"Error: stdout: cannot be written: No space left on device\n")
    assert NAME in Path("out").read_text(encoding="utf-8")


def test_a_command_that_only_prints_stops_quietly(unread_pipe):
    result = run("plan a.csv --device h100", unread_pipe)
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.parametrize(
    ("command", "encoding"), [(COMPARE, "ascii"), ("report a.csv", "cp1252"), ("select a.csv --device h100", "latin-1")]
)
def test_a_name_outside_the_encoding_is_printed_as_escapes(monkeypatch, command, encoding):
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    result = run(command)
    assert (result.returncode, result.stderr) == (0, b"")
    assert rb"\u5377\u79ef" in result.stdout


def test_help_cuts_no_description_short_and_marks_what_needs_a_gpu():
    shown = CliRunner().invoke(main, ["--help"], terminal_width=50).stdout.partition("Commands:")[2]
    assert "..." not in shown
    assert " ".join(shown.split()).count("Needs a GPU") == len(["sweep", "tune", "run"])
