"""The commands on a training step, in which one name stands for three problems."""

import csv
import io
from pathlib import Path

import pytest
from click.testing import CliRunner
from pages import Page
from rows import problem, race, row

from convbench.cli import main
from convbench.formats.results import write_results
from convbench.formats.sweep_file import write_sweep
from convbench.measurement import Status

FORWARD, DGRAD, WGRAD = (problem("conv", stride=2, direction=each, count=2) for each in ("forward", "dgrad", "wgrad"))
UP = problem("up", stride=2, transposed=True)
TIMES_US = {FORWARD: 10.0, DGRAD: 20.0, WGRAD: 80.0, UP: 5.0}


def results(times_us):
    return [each for layer, time_us in times_us.items() for each in race(layer, {"tma": time_us, "cudnn": 40.0})]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sweep(Path("step.yaml"), TIMES_US)
    write_results(Path("step.csv"), results(TIMES_US))


def command(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        (["-p", "conv"], ["conv forward", "conv dgrad", "conv wgrad"]),
        (["-p", "conv", "-d", "forward"], ["conv forward"]),
        (["-d", "forward"], ["conv forward", "up forward"]),
        (["-d", "WGRAD", "--direction", "dgrad"], ["conv dgrad", "conv wgrad"]),
        (["-p", "conv (dgrad)"], ["conv dgrad"]),
        (["-p", "conv (f16 n32 wgrad)"], ["conv wgrad"]),
        (["-p", FORWARD.summary], ["conv forward"]),
        (["-p", "*transposed*"], ["up forward"]),
    ],
)
def test_problems_are_chosen_by_name_and_direction(options, chosen):
    table = command("plan", "step.yaml", "--format", "csv", "-a", "direct", "--device", "h100", *options).stdout
    assert [f"{each['name']} {each['direction']}" for each in csv.DictReader(io.StringIO(table))] == chosen


@pytest.mark.parametrize("name", ["plan", "select", "sweep", "run"])
def test_a_direction_that_is_absent_is_an_error(name):
    result = command(name, "step.yaml", "-p", "up", "-d", "wgrad")
    assert result.exit_code == 2
    assert "no problem of that name is wgrad, only forward" in result.stderr


@pytest.mark.parametrize(("options", "hint"), [(["-p", "conv"], "-d forward"), ([], f"-p '{FORWARD.summary}'")])
def test_run_says_how_to_choose_one_problem(options, hint):
    result = command("run", "step.yaml", *options)
    assert result.exit_code == 2
    assert f"choose one, as with {hint}" in result.stderr


def test_plan_says_what_each_direction_computes():
    text = command("plan", "step.yaml", "-a", "direct", "--device", "h100").stdout
    for ending in ("p1x1 -> 28x28", "dgrad -> dx 56x56 from dy 28x28", "wgrad -> dw from dy 28x28", "-> 111x111"):
        assert f"{ending}, floor" in text


def test_a_report_has_figures_by_direction():
    shown = lines(command("report", "step.csv", "--html", "step.html").stdout)
    names = {"conv", "conv (dgrad)", "conv (wgrad)", "up (transposed)"}
    assert {line.partition(" 64-64")[0] for line in shown[4:8]} == names
    assert [line.split(" 1 ")[0] for line in shown if line.startswith("dense")] == [
        f"dense 2D{each}" for each in ("", " dgrad", " wgrad", " transposed")
    ]
    start = shown.index("direction problems speed-up lowest total us cuDNN us total speed-up") + 1
    assert shown[start : start + 4] == [
        "forward 1 4.00x 4.00x 20.0 80.0 4.00x",
        "dgrad 1 2.00x 2.00x 40.0 80.0 2.00x",
        "wgrad 1 0.50x 0.50x 160 80.0 0.50x",
        "transposed 1 8.00x 8.00x 5.00 40.0 8.00x",
    ]
    cells = [data.strip() for tag, data in Page(Path("step.html").read_text()).texts if tag == "td"]
    assert " ".join(shown[start : start + 4]) in " ".join(filter(None, cells))
    assert names <= set(cells)


def test_a_direction_with_no_time_is_still_counted():
    write_results(Path("a.csv"), [*results({FORWARD: 10.0}), row(WGRAD, status=Status.WRONG)])
    shown = lines(command("report", "a.csv").stdout)
    assert {"wgrad 0 of 1 - - - - -", "conv (f16 n32 wgrad): tma tile=64: wrong"} <= set(shown)


def test_one_direction_gets_no_table_of_its_own():
    write_results(Path("a.csv"), results({DGRAD: 10.0}))
    assert "direction" not in command("report", "a.csv").stdout


def test_compare_names_the_direction_that_slowed():
    write_results(Path("new.csv"), results(TIMES_US | {DGRAD: 30.0}))
    result = command("compare", "step.csv", "new.csv", "--markdown", "verdict.md")
    assert result.exit_code == 1
    assert "conv (f16 n32 dgrad) best: tma 20.0 30.0 +50.0% 6.0%" in lines(result.stdout)
    assert "| `conv (f16 n32 dgrad)` |" in Path("verdict.md").read_text()


def test_a_small_slowdown_of_one_direction_does_not_hide_in_the_others():
    base = {problem(batch=n, direction=each): 50.0 for n in range(1, 9) for each in ("forward", "dgrad", "wgrad")}
    base[UP] = 50.0
    slowed = {layer: 52.0 for layer in base if layer.direction == "wgrad"}
    write_results(Path("base.csv"), results(base))
    write_results(Path("new.csv"), results(base | slowed))
    result = command("compare", "base.csv", "new.csv", "--markdown", "verdict.md")
    assert result.exit_code == 1
    for text in (result.stdout, Path("verdict.md").read_text()):
        for words in ("Overall: same", "Overall, dgrad: same", "Overall, wgrad: slower, median +4.0% on 8 problems"):
            assert words in text
        assert "overall verdict of their own: transposed\n" in text
        assert "Failed: wgrad slower overall\n" in text
