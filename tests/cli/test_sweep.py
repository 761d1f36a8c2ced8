"""`sweep`, and the other commands that measure, with no GPU. A stand-in worker plays the GPU's part."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from paths import DATA, ROOT
from processes import running, until
from stand_in_worker import events

from convbench import Problem
from convbench.cli import main
from convbench.formats.results import read_results
from convbench.measurement import Status

# The real command line, with stand-ins for the GPUs.
WITH_STAND_INS = """
import sys
from convbench.bench import sweep
from convbench.device import H100
real = sweep.Supervisor
sweep.describe, sweep.Supervisor = lambda _: H100, lambda *arguments: real(*arguments, "stand_in_worker")
from convbench.cli import main
main()
"""
LAYER = Problem(in_channels=8, out_channels=8, size=[8], kernel=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    return tmp_path


def sweep_file(*names):
    lines = (
        f"- {{name: {name}, in_channels: 8, out_channels: 8, size: [{8 + i}], kernel: 1}}"
        for i, name in enumerate(names)
    )
    Path("net.yaml").write_text("\n".join(["problems:", *lines]))
    return "net.yaml"


def start(*arguments):
    command = [sys.executable, "-c", WITH_STAND_INS, "sweep", "-a", "direct", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(*arguments):
    process = start(*arguments)
    return *process.communicate(), process.returncode


def begun():
    return [event.problem for event in events(".") if event.what == "begin"]


def interrupted(signal_number, *arguments):
    """Stops a sweep during its problem named `hold`, which follows one named `first`."""
    process = start(*arguments)
    until(lambda: "hold" in begun(), patience_s=60)
    assert any("first" in line for line in process.stderr)  # a problem is stored before it is announced
    process.send_signal(signal_number)
    _, errors = process.communicate()
    until(lambda: not any(running(event.pid) for event in events(".")), patience_s=60)
    Path("events").unlink()
    Path("release").touch()
    return errors, process.returncode


def test_a_sweep_prints_and_writes_its_ranking_and_the_next_times_afresh():
    table, progress, status = finish(sweep_file("first", "second"))
    assert status == 0
    assert "[2/2] second" in progress
    assert "2.00x, geometric mean of 2 problems" in table
    rows = [row for row in read_results(Path("results/net.csv")) if row.problem.name == "first"]
    assert [row.rank for row in rows] == [*range(1, len(rows)), None]
    assert (rows[0].algorithm, rows[0].speedup, rows[-1].algorithm) == ("direct", 2, "cudnn")
    assert finish("net.yaml", "-p", "sec*")[2] == 0
    assert begun() == ["first", "second", "second"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_sweep_leaves_no_worker_and_measures_only_what_is_left(signal_number):
    errors, status = interrupted(signal_number, sweep_file("first", "hold", "last"))
    assert status != 0
    assert "Traceback" not in errors
    assert not Path("results").exists()
    assert finish("net.yaml")[2] == 0
    assert begun() == ["hold", "last"]
    assert list(dict.fromkeys(row.problem.name for row in read_results(Path("results/net.csv")))) == [
        "first",
        "hold",
        "last",
    ]


def test_a_sweep_with_other_options_does_not_resume():
    interrupted(signal.SIGKILL, sweep_file("first", "hold"))
    assert finish("net.yaml", "--cache", "warm")[2] == 0
    assert begun() == ["first", "hold"]


def test_results_that_cannot_be_written_are_kept_for_the_rerun(folder, monkeypatch):
    monkeypatch.setenv("CONVBENCH_CACHE", str(folder / "cache"))  # this sweep never ends, so its problem stays stored
    _, errors, status = finish(sweep_file("first"), "-o", "/dev/full")
    assert status == 2
    assert "No space left" in errors
    assert "from the interrupted sweep" in finish("net.yaml", "-o", "/dev/full")[1]
    assert begun() == ["first"]


def test_a_problem_that_kills_every_worker_is_a_finding_and_the_sweep_goes_on():
    table, _, status = finish(sweep_file("die", "fine"))
    assert status == 1
    assert "status 9" in table
    statuses = {(row.problem.name, row.status) for row in read_results(Path("results/net.csv"))}
    assert statuses == {("die", Status.CRASHED), ("fine", Status.OK)}


def test_a_problem_that_the_chosen_algorithms_refuse_is_a_finding_with_the_reason():
    Path("net.yaml").write_text("problems: [{in_channels: 8, out_channels: 8, size: [8], kernel: 1, groups: 2}]")
    command = [sys.executable, "-c", WITH_STAND_INS, "sweep", "-a", "tma", "net.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "tma refuses: it takes groups of 16 input channels and up" in result.stdout


def test_a_sweep_of_a_training_step_tells_the_directions_apart():
    Path("net.yaml").write_text(
        "- {name: a, in_channels: 8, out_channels: 8, size: [8], kernel: 1, direction: [forward, dgrad, wgrad]}"
    )
    table, progress, status = finish("net.yaml", "-p", "a", "-d", "dgrad", "-d", "wgrad")
    assert status == 0
    assert progress.splitlines()[:2] == ["[1/2] a (dgrad)", "[2/2] a (wgrad)"]
    assert [line.split()[:3] for line in table.splitlines() if line[1:].startswith("grad")] == [
        ["dgrad", "1", "2.00x"],
        ["wgrad", "1", "2.00x"],
    ]
    assert finish("net.yaml", "-d", "forward")[2] == 0
    winners = [row.problem.direction for row in read_results(Path("results/net.csv")) if row.rank == 1]
    assert winners == ["dgrad", "wgrad", "forward"]


def test_a_sweep_into_a_file_of_format_1_keeps_its_rows():
    old = DATA / "results_format_1.csv"
    Path("results").mkdir()
    Path("results/net.csv").write_bytes(old.read_bytes())
    assert finish(sweep_file("first"))[2] == 0
    assert [row for row in read_results(Path("results/net.csv")) if row.problem != LAYER] == read_results(old)


def test_a_sweep_whose_reader_has_left_still_writes_its_results():
    process = start(sweep_file("first", "second"), "-o", "x.csv")
    process.stdout.close()
    process.stderr.close()
    assert process.wait() == 0
    assert {row.problem.name for row in read_results(Path("x.csv"))} == {"first", "second"}


def test_several_gpus_share_the_problems():
    assert finish(sweep_file(*(f"slow {i}" for i in range(4))), "--devices", "0,1")[2] == 0
    assert sorted(begun()) == [f"slow {i}" for i in range(4)]
    assert {event.ordinal for event in events(".") if event.what == "begin"} == {0, 1}


@pytest.mark.parametrize("command", [["sweep"], ["run"], ["tune", "--export", "table.json"]])
def test_with_no_gpu_measuring_exits_3_with_one_line_and_no_time(command):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    arguments = [sys.executable, "-m", "convbench", *command, sweep_file("first")]
    result = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (3, "", 1)
    assert "no usable GPU" in result.stderr
    assert "convbench plan" in result.stderr
    assert "\n## Without a GPU\n" in (ROOT / "README.md").read_text()
    assert '"Without a GPU" in the README' in result.stderr
    assert [path.name for path in Path().iterdir()] == ["net.yaml"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["bad.yaml"], ["bad.yaml", "stem", "groups"]),
        (["net.yaml", "-p", "absent"], ["absent"]),
        (["net.yaml", "-o", "net.yaml"], ["overwrite"]),
        (["net.yaml", "-o", "bad.yaml"], ["names a sweep file"]),
        (["net.yaml", "-o", "."], ["is a directory"]),
        (["net.yaml", "-o", "net.yaml/out.csv"], ["cannot be written"]),
        (["net.yaml", "-o", "x" * 300 + ".csv"], ["cannot be written", "too long"]),
        (["net.yaml", "-o", "loop/out.csv"], ["cannot be written", "symbolic links"]),
        (["net.yaml", "--devices", "0,0"], ["distinct"]),
    ],
)
def test_unusable_input_exits_2_before_any_gpu_work(arguments, words):
    sweep_file("first")
    Path("loop").symlink_to("loop")
    Path("bad.yaml").write_text(
        "problems: [{name: stem, in_channels: 3, out_channels: 8, size: 9x9, kernel: 3, groups: 2}]"
    )
    result = CliRunner().invoke(main, ["sweep", *arguments])
    assert result.exit_code == 2
    assert all(word in result.stderr for word in words)


@pytest.mark.parametrize(
    "command",
    [
        "sweep net.yaml -o",
        "tune net.yaml --export",
        "report a.csv --html",
        "compare a.csv b.csv --markdown",
        "import - -o",
    ],
)
def test_an_output_that_names_a_new_folder_is_refused(command):
    result = CliRunner().invoke(main, [*command.split(), "new/"])
    assert result.exit_code == 2
    assert "new/ names a folder" in result.stderr
    assert not Path("new").exists()
