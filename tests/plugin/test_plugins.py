"""`--plugin`: the example, what a plug-in can get wrong, and results that name one. A stand-in plays the GPU."""

import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from paths import ROOT

from convbench import Problem
from convbench.algorithms import candidates
from convbench.bench import sweep
from convbench.bench.job import Options
from convbench.bench.shortlist import Builder
from convbench.cli import main
from convbench.cuda import compiler
from convbench.device import H100
from convbench.formats.results import read_results
from convbench.library.table import read_table
from convbench.measurement import Status
from convbench.plan.case import Case
from convbench.plugin.loading import load_plugins

LAYERS = """problems:
- {name: plain, in_channels: 8, out_channels: 24, size: [9, 13], kernel: 3, padding: 1, stride: 2, batch: 3}
- {name: biased, in_channels: 8, out_channels: 8, size: [8, 8], kernel: 1, bias: true}
"""
LAYER = Problem(in_channels=8, out_channels=24, size=[9, 13], kernel=3)
PLUGIN = "--plugin", "my_kernel.py"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("my_kernel.py", "my_kernel.cu"):
        shutil.copy(ROOT / "examples" / name, name)
    Path("net.yaml").write_text(LAYERS)


@pytest.fixture
def stand_in(monkeypatch):
    real = sweep.Supervisor
    monkeypatch.setattr(sweep, "describe", lambda _: H100)
    monkeypatch.setattr(sweep, "Supervisor", lambda *arguments: real(*arguments, "stand_in_worker"))


def command(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def change(name, old, new):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


def one_config():
    change("my_kernel.py", "for threads in (64, 128) for pixels in (4, 8)", "for threads, pixels in [(64, 4)]")


def job(problem=LAYER):
    builder = Builder(load_plugins([Path("my_kernel.py")]))
    return builder.order(problem, H100, Options(algorithms=())).collect()


def test_the_example_is_short():
    assert sum(len(Path(name).read_text().splitlines()) for name in ("my_kernel.py", "my_kernel.cu")) < 80


def test_plan_lists_its_candidates_and_refusals_beside_ours():
    text = command("plan", "net.yaml", "-a", "direct", "--list", "--device", "h100", *PLUGIN).stdout
    assert ", plugin:my_kernel 4\n" in text
    assert "    my_kernel threads=128 pixels=8\n" in text
    assert "plugin:my_kernel refuses: it does not take bias: true" in text
    assert "my_kernel" not in command("plan", "net.yaml").stdout


def test_its_results_are_ranked_and_then_read_without_it(stand_in):
    one_config()
    swept = command("sweep", "net.yaml", "-a", "tiling2d", *PLUGIN)
    assert swept.exit_code == 0
    rows = {row.problem.name: row for row in read_results(Path("results/net.csv")) if "plugin" in row.algorithm}
    assert (rows["plain"].algorithm, rows["plain"].config) == ("plugin:my_kernel", "my_kernel threads=64 pixels=4")
    assert rows["plain"].rank > 1
    assert rows["biased"].status is Status.SKIPPED

    Path("my_kernel.py").write_text("raise SystemExit('was loaded')")
    for shown in (swept.stdout, command("report", "results/net.csv", "--html", "page.html").stdout):
        assert "my_kernel threads=64 pixels=4" in shown.partition("Speed-up of plugin:my_kernel")[2]
    assert "Speed-up of plugin:my_kernel" in Path("page.html").read_text()
    assert "passed over 2 rows of plug-ins" in command("tune", "results/net.csv", "--export", "table.json").stderr
    entries = read_table(Path("table.json")).devices[H100.name]
    assert {each.kernel for entry in entries for each in entry.ranked} == {"tiling2d"}

    Path("slower.csv").write_text(Path("results/net.csv").read_text().replace(",500.000,", ",900.000,"))
    compared = command("compare", "results/net.csv", "slower.csv")
    assert (compared.exit_code, "plugin:my_kernel" in compared.stdout) == (1, True)


def test_a_sweep_replaces_a_plugins_rows_only_if_it_runs_the_plugin(stand_in):
    def configs():
        return [row.config for row in read_results(Path("results/net.csv")) if "plugin" in row.algorithm]

    one_config()
    command("sweep", "net.yaml", "-p", "plain", "-a", "plugin", *PLUGIN)
    command("sweep", "net.yaml", "-p", "plain", "-a", "tiling2d")
    assert configs() == ["my_kernel threads=64 pixels=4"]
    change("my_kernel.py", "(64, 4)", "(32, 4)")
    command("sweep", "net.yaml", "-p", "plain", "-a", "plugin", *PLUGIN)
    assert configs() == ["my_kernel threads=32 pixels=4"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("KERNELS = [", "kernels = [", "must set KERNELS"),
        ("import Path", "import Paths", "my_kernel.py, line 4: ImportError"),
        ("def plan(", "def plan((", "SyntaxError"),
        ('Path(__file__).with_name("my_kernel.cu")', '"my_kernel.cu"', "no absolute path"),
        ("my_kernel.cu", "absent.cu", "there is no file"),
        ('["f16"]', '"f16"', "takes a list of any of"),
        ('"dtype"', '"dtypes"', "supports takes dtype, bias"),
        ("KERNELS = [", "KERNELS = 2 * [", "already has a kernel my_kernel"),
        ("p.rank", "p.rnak", "my_kernel.py, line 19: AttributeError"),
        ('Pointer("w")', 'Pointer("weights")', "this call has only x, w, y"),
        ("Plan([convolve])", "Plan([convolve], 8 / 2)", "whole numbers of bytes"),
        ('Pointer("w")', 'Pointer("w", __import__("http").HTTPStatus.OK)', "plain numbers and texts"),
        ("(4, 8)", "(0.5,)", "of whole numbers"),
    ],
)
def test_a_faulty_file_is_one_line_that_names_the_cause(old, new, words):
    change("my_kernel.py", old, new)
    result = command("plan", "net.yaml", *PLUGIN)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert words in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["plan", "--plugin", "my_kernel.cu"], "a plug-in is a .py file"),
        (["plan", "--plugin", "absent.py"], "cannot be read"),
        (["plan", "-a", "plugin"], "needs --plugin"),
        (["sweep", *PLUGIN, "--scheduler", "unused"], "this machine's GPUs"),
        (["sweep", *PLUGIN, "-o", "my_kernel.py"], "would overwrite an input"),
        (["run", "-p", "plain", "-c", "my_kernel threads=64 pixels=4"], "there is no kernel 'my_kernel'"),
    ],
)
def test_options_that_do_not_go_together_are_refused(arguments, words):
    result = command(*arguments, "net.yaml")
    assert result.exit_code == 2
    assert words in result.stderr


@pytest.mark.parametrize(
    ("name", "old", "new", "status", "words"),
    [
        ("my_kernel.py", 'Pointer("w")', 'Pointer("bias")', Status.BUILD_FAILED, "this call has only x, w, y"),
        ("my_kernel.py", 'Pointer("w")', '"w"', Status.BUILD_FAILED, "an argument is a number"),
        ("my_kernel.py", "Plan([convolve])", "convolve", Status.BUILD_FAILED, "must return Plan("),
        ("my_kernel.py", "p.rank", "p.rnak", Status.BUILD_FAILED, "AttributeError"),
        ("my_kernel.py", "block=config.threads", "block=(64, 32)", Status.SKIPPED, "at most 1024 threads"),
        ("my_kernel.cu", 'extern "C" ', "", Status.BUILD_FAILED, 'no extern "C" __global__ function my_kernel'),
        ("my_kernel.cu", "sums[PIXELS]", "sums[PIXEL]", Status.BUILD_FAILED, "my_kernel.cu(16): error"),
    ],
)
def test_in_a_sweep_a_fault_is_a_row(name, old, new, status, words):
    one_config()
    change(name, old, new)
    [result] = job().settled
    assert (result.label.algorithm, result.status) == ("plugin:my_kernel", status)
    assert words in result.note


def test_plan_shows_the_compilers_errors():
    change("my_kernel.cu", "sums[PIXELS]", "sums[PIXEL]")
    result = command("plan", "net.yaml", *PLUGIN)
    assert (result.exit_code, "my_kernel.cu(16): error" in result.stderr) == (1, True)


def test_a_second_source_that_is_not_utf_8_is_a_row_too():
    one_config()
    Path("second.cu").write_bytes(b"// 5 \xb5s")
    second = 'launch(SOURCE.with_name("second.cu"), case, grid=1, block=1, arguments=[])'
    change("my_kernel.py", "Plan([convolve])", f"Plan([convolve, {second}])")
    [result] = job().settled
    assert (result.status, "is not UTF-8" in result.note) == (Status.BUILD_FAILED, True)


def test_each_plugin_has_its_own_helper_modules_and_prints_on_stderr():
    change(
        "my_kernel.py", "for threads in (64, 128) for pixels in (4, 8)", "for threads, pixels in print('hi') or TILES"
    )
    change("my_kernel.py", "import Path", "import Path\nfrom tiles import TILES")
    for name, count in (("one", 1), ("two", 2)):
        Path(name).mkdir()
        Path(name, "tiles.py").write_text(f"TILES = {[(64, 4), (64, 8)][:count]}")
        for suffix in ("py", "cu"):
            Path(name, f"{name}.{suffix}").write_text(
                Path(f"my_kernel.{suffix}").read_text().replace("my_kernel", name)
            )
    options = "-a", "plugin", "--plugin", "one/one.py", "--plugin", "two/two.py"
    _, row = command("plan", "net.yaml", "-p", "plain", "--format", "csv", *options).stdout.splitlines()
    assert row.endswith(",1,2")


def test_it_may_spill_and_include_its_own_headers_and_ours():
    one_config()
    Path("parts").mkdir()
    Path("parts/outer.cuh").write_text('#pragma once\n  #include "inner.cuh"\n#include "common/ptx.cuh"\n')
    Path("parts/inner.cuh").write_text('\ufeff#pragma once\r\n#include "outer.cuh"\r\nconstexpr int ROOM = 900;\r\n')
    change("my_kernel.cu", "using namespace given;", '#include "parts/outer.cuh"\nusing namespace given;')
    change("my_kernel.cu", "sums[PIXELS] = {};", "sums[ROOM] = {}; sums[width] = 1; await_previous_kernel();")
    assert job().settled == ()
    [entrant] = job().entrants
    [launch] = entrant.plan.launches
    assert (launch.grid_shape, launch.dependent) == ((3, 7, 1), False)
    assert str(Path("parts/inner.cuh").resolve()) in compiler.sources_of(launch.binary.source)


def test_it_gets_a_problem_as_it_is_with_no_launch_added():
    change("my_kernel.py", '{"dtype": ["f16"]}', '{"layout": ["channels_first"], "direction": ["dgrad"]}')
    change("my_kernel.py", 'Pointer("x"), Pointer("w"), Pointer("y")', 'Pointer("dy"), Pointer("w"), Pointer("dx")')
    problem = Problem(in_channels=8, out_channels=8, size=[9, 9], kernel=3, direction="dgrad", layout="NCHW")
    case, plugins = Case(problem, H100), load_plugins([Path("my_kernel.py")])
    plan = candidates(case, "plugin:my_kernel", plugins.kernels)[0].plan(case)
    assert (len(plan.launches), plan.roles) == (1, ("dy", "w", "dx"))


def test_a_sweep_does_not_resume_after_the_plugin_has_changed():
    before = load_plugins([Path("my_kernel.py")]).code_hash
    assert load_plugins([Path("my_kernel.py")]).code_hash == before
    Path("second_launch.cu").write_text("")
    assert load_plugins([Path("my_kernel.py")]).code_hash != before


@pytest.mark.gpu
def test_the_example_is_right_and_a_wrong_one_is_caught():
    assert command("sweep", "net.yaml", "-a", "direct", "-o", "right.csv", *PLUGIN).exit_code == 0
    assert any(row.algorithm == "plugin:my_kernel" and row.time_us for row in read_results(Path("right.csv")))
    ran = command("run", "net.yaml", "-p", "plain", *PLUGIN)
    assert (ran.exit_code, "my_kernel: 30 blocks of 64 threads" in ran.stdout) == (0, True)

    shutil.copytree(".", "wrong", ignore=shutil.ignore_patterns("wrong"))
    change("wrong/my_kernel.cu", "int tap = 0", "int tap = 1")
    assert (
        command("sweep", "net.yaml", "-a", "direct", "-o", "wrong.csv", "--plugin", "wrong/my_kernel.py").exit_code == 1
    )
    assert {row.algorithm for row in read_results(Path("wrong.csv")) if row.status is Status.WRONG} == {
        "plugin:my_kernel"
    }


@pytest.mark.gpu
def test_one_that_writes_to_an_input_fails_alone():
    one_config()
    change("my_kernel.cu", "  float sums", "  const_cast<half*>(x)[0] = 9;\n  float sums")
    command("sweep", "net.yaml", "-p", "plain", "-a", "direct", "-o", "out.csv", *PLUGIN)
    [failed] = [row for row in read_results(Path("out.csv")) if row.status.failed]
    assert (failed.algorithm, "it writes to x" in failed.note) == ("plugin:my_kernel", True)
