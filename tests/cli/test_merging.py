"""What `sweep` keeps of a results file, and how `report`, `compare` and `tune` read a file of several sweeps."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from threading import Barrier

import pytest
from click.testing import CliRunner
from paths import ROOT
from rows import LATER, in_context, problem, race, row
from table_rows import only

from convbench.algorithms import ALGORITHMS
from convbench.analysis.merging import merged_outcomes, updated
from convbench.cli import main
from convbench.cli.sweep import command as sweep_command
from convbench.formats.results import read_results, write_results
from convbench.measurement import Status

A, B = problem("a"), problem("b", batch=1)
TIMES_US = {"tma": 10.0, "im2col": 20.0, "direct": 300.0, "cudnn": 15.0}
FULL = race(A, TIMES_US) + race(B, TIMES_US)
DEFAULT = Path("results/net.csv")


def later(layer, times_us, **fields):
    return in_context(race(layer, times_us, **fields), date=LATER)


def out_of_memory(layer):
    return in_context([row(layer, "tma", status=Status.SKIPPED, note="needs 90 GiB")], date=LATER)


def figures(rows):
    return [(each.algorithm, each.time_us, each.rank, each.speedup) for each in rows]


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Runs the command beside a full results file, with the given rows in place of a GPU's."""
    monkeypatch.chdir(tmp_path)
    write_results(Path("net.csv"), FULL)
    write_results(DEFAULT, FULL)

    def invoke(rows, *options):
        monkeypatch.setattr("convbench.cli.measuring.measured", lambda *_: nullcontext(rows))
        return run("sweep", "net.csv", *options)

    return invoke


def test_a_filtered_sweep_replaces_only_what_it_measured(sweep):
    before = read_results(DEFAULT)
    result = sweep(later(A, {"direct": 18.0, "cudnn": 36.0}), "-p", "a", "-a", "direct")
    after = read_results(DEFAULT)
    assert (result.exit_code, result.stderr) == (0, f"wrote {DEFAULT}, which keeps 7 rows of earlier sweeps\n")
    assert after[5:] == before[4:]
    assert figures(after[:5]) == [
        ("tma", 10, 1, 1.5),
        ("direct", 18, 2, 2),
        ("im2col", 20, 3, 0.75),
        ("cudnn", 36, None, 1),
        ("cudnn", 15, None, 1),
    ]
    assert "1.50x, geometric mean of 2 problems" in run("report", DEFAULT).stdout


def test_a_full_sweep_leaves_nothing_of_the_one_before(sweep):
    fresh = later(A, {"im2col": 40.0, "cudnn": 20.0}) + later(B, {"tma": 40.0, "cudnn": 20.0})
    sweep(later(A, {"direct": 18.0, "cudnn": 36.0}), "-a", "direct")
    sweep(fresh)
    assert figures(read_results(DEFAULT)) == figures(fresh)


@pytest.mark.parametrize("other", [{"device": "NVIDIA H200"}, {"cache": "warm"}, {"dependent_launch": False}])
def test_another_setup_is_added_beside_the_first(sweep, other):
    sweep(in_context(later(A, {"tma": 5.0, "cudnn": 15.0}), **other))
    assert read_results(DEFAULT)[: len(FULL)] == read_results(Path("net.csv"))
    assert [each.speedup for each in merged_outcomes(read_results(DEFAULT))] == [1.5, 1.5, 3]
    assert run("compare", "net.csv", DEFAULT).exit_code == 0


def test_a_named_output_holds_that_sweep_alone(sweep):
    write_results(Path("x.csv"), FULL)
    sweep(later(A, {"direct": 18.0}), "-a", "direct", "-o", "x.csv")
    assert figures(read_results(Path("x.csv"))) == [("direct", 18, 1, None)]


@pytest.mark.parametrize("options", [[], ["-o", DEFAULT]])
@pytest.mark.parametrize("status", [Status.SKIPPED, Status.CRASHED])
def test_a_sweep_with_no_valid_time_leaves_the_old_file(sweep, options, status):
    before, rows = DEFAULT.read_bytes(), [row(A, status=status), row(A, "cudnn", 9.0)]
    result = sweep(rows, *options)
    assert (result.exit_code, DEFAULT.read_bytes()) == (1, before)
    assert "as it was" in result.stderr
    DEFAULT.write_text("")
    sweep(rows, *options)
    assert read_results(DEFAULT)[0].status is status


def test_a_problem_with_no_valid_time_keeps_its_old_ones(sweep):
    sweep(out_of_memory(A) + later(B, {"tma": 5.0}))
    assert [each.time_us for each in merged_outcomes(read_results(DEFAULT))] == [10, 5]


def test_a_candidate_that_fails_loses_its_old_time():
    stored = [row(A, "tma", 10.0, config="first", rank=1), row(A, "tma", 11.0, config="second", rank=2)]
    wrong = in_context([row(A, "tma", status=Status.WRONG, config="first")], date=LATER)
    assert figures(updated(stored, wrong, ALGORITHMS)) == [("tma", 11, 1, None), ("tma", None, None, None)]
    [outcome] = merged_outcomes(stored + wrong)
    assert (outcome.time_us, outcome.failed) == (11, tuple(wrong))


def test_a_renamed_problem_stays_one_problem():
    rows = updated(race(A, TIMES_US), later(replace(A, name="new", count=2), {"direct": 9.0}), ["direct"])
    assert {(each.problem.name, each.problem.count) for each in rows} == {("new", 2)}


def test_a_disturbed_sweep_of_the_winner_does_not_cost_it_its_rank():
    rows = updated(race(A, TIMES_US), later(A, {"tma": 50.0, "cudnn": 75.0}, disturbed=True), ["tma"])
    [outcome] = merged_outcomes(rows)
    assert (outcome.winner.algorithm, outcome.winner.rank, outcome.speedup, outcome.disturbed) == ("tma", 1, 1.5, True)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: "my notes",
        lambda text: text[:-30],
        lambda text: text.replace(",2\n", ",99\n"),
        lambda text: text.replace("\n", ",remark\n"),
    ],
    ids=["no results", "cut short", "newer format", "added column"],
)
def test_a_file_that_cannot_be_updated_is_refused_before_the_work(sweep, spoil):
    DEFAULT.write_text(text := spoil(DEFAULT.read_text()))
    result = sweep(FULL)
    assert (result.exit_code, result.stdout, DEFAULT.read_text()) == (2, "", text)
    assert "name another with -o" in result.stderr


@pytest.mark.usefixtures("sweep")
def test_sweeps_that_end_together_keep_each_others_rows(monkeypatch):
    devices, barrier = "0123", Barrier(4)

    def measured(problems, options, output, device, scheduler, plugins):
        barrier.wait(60)
        return nullcontext(in_context(FULL, device=f"GPU {device}"))

    monkeypatch.setattr("convbench.cli.measuring.measured", measured)
    with ThreadPoolExecutor(len(devices)) as pool:
        list(pool.map(lambda device: sweep_command(["net.csv", "--devices", device], standalone_mode=False), devices))
    assert len(read_results(DEFAULT)) == 5 * len(FULL)


@pytest.mark.parametrize("algorithm", ["tma", "direct"])
def test_real_results_read_the_same_after_one_algorithm_is_measured_again(sweep, algorithm):
    shutil.copy(ROOT / "results" / "h100" / "resnet.csv", "base.csv")
    shutil.copy("base.csv", DEFAULT)
    sweep(in_context(only(read_results(DEFAULT), algorithm), date=LATER), "-a", algorithm)
    assert run("report", DEFAULT).stdout == run("report", "base.csv").stdout
    assert run("compare", "base.csv", DEFAULT).exit_code == 0
    run("tune", "base.csv", "--export", "base.json")
    run("tune", DEFAULT, "--export", "new.json")
    base, new = (
        [line.partition('"date"')[0] for line in Path(name).read_text().splitlines()]
        for name in ("base.json", "new.json")
    )
    assert base == new
