"""The tuner on a real GPU, with planted faults."""

import gzip
import json
import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from paths import DATA

from convbench import Problem, select
from convbench.bench.job import Entrant, Job, Label, Options
from convbench.bench.shortlist import Builder, Order
from convbench.bench.workers.supervisor import Supervisor
from convbench.cli import main
from convbench.cuda.driver import describe
from convbench.cuda.launcher import Launcher
from convbench.formats.results import read_results
from convbench.formats.sweep_file import write_sweep
from convbench.plan.case import Case
from convbench.plan.launch import Binary, Launch, Plan, W, X, Y

pytestmark = pytest.mark.gpu

LINE = Problem(dtype="f32", in_channels=8, out_channels=8, size=[4098], kernel=3)
FAULTS = {
    "NONE": ("ok", ""),
    "TRAP": ("crashed", ""),
    "SPIN": ("hung", ""),
    "NOTHING": ("wrong", "is nan"),
    "PAST_THE_END": ("wrong", "past the end"),
    "DROPPED_TAP": ("wrong", "y[0, 4095, 7]"),
    "BORDER": ("wrong", "y[0, 4095, 0]"),
    "READS_BESIDE": ("wrong", "y[0, 0, 7] is nan"),
}


def planted(problem, device, options):
    from cuda.core import Program, ProgramOptions

    source, entrants, cubins = (DATA / "faulty.cu").read_text(), [], {}
    for fault in FAULTS:
        binary = Binary.of("faulty.cu", device.arch, "f32", FAULT=fault)
        program = Program(source, "c++", ProgramOptions(arch=binary.arch, define_macro=("FAULT", fault)))
        cubins[binary] = bytes(program.compile("cubin").code)
        entrants.append(Entrant(Label("direct", fault), Plan((Launch(binary, 4096, 8, 0, (X, W, Y)),)), 1))
    return Job(problem, options, tuple(entrants), cubins)


def test_planted_faults_are_reported_and_not_ranked_and_the_rest_is_timed(tmp_path, monkeypatch):
    monkeypatch.setattr(Order, "collect", lambda order: planted(LINE, describe(0), Options()))
    write_sweep(tmp_path / "line.yaml", [LINE])
    result = CliRunner().invoke(main, ["sweep", str(tmp_path / "line.yaml"), "-o", str(tmp_path / "out.csv")])
    assert result.exit_code == 1
    rows = read_results(tmp_path / "out.csv")
    ours = {row.config: row for row in rows if row.algorithm == "direct"}
    assert {fault: row.status for fault, row in ours.items()} == {
        fault: status for fault, (status, _) in FAULTS.items()
    }
    assert all(words in ours[fault].note and fault in result.stdout for fault, (_, words) in list(FAULTS.items())[1:])
    assert [row.config for row in rows if row.rank] == ["NONE"]
    assert ours["NONE"].speedup > 0


@pytest.fixture(scope="module")
def measure(tmp_path_factory):
    """`measure(problem)` gives its rows. The cache is the module's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONVBENCH_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        with closing(Supervisor(0, describe(0))) as supervisor, closing(Builder()) as builder:

            def rows(problem, **options):
                return supervisor.measure(builder.order(problem, supervisor.device, Options(**options)).collect())

            rows.cache = folder
            yield rows


@pytest.mark.parametrize("dtype", ["bf16", "tf32"])
def test_bias_and_uneven_padding_are_timed_beside_cudnn(measure, dtype):
    shape = {"batch": 8, "in_channels": 32, "out_channels": 64, "size": [17, 20], "kernel": [3, 2], "padding": "same"}
    rows = measure(Problem(dtype=dtype, bias=True, **shape), algorithms=("im2col",))
    assert not any(row.status.failed for row in rows)
    (baseline,) = (row for row in rows if row.algorithm == "cudnn" and row.status == "ok")
    assert baseline.config.startswith("fused ") or baseline.config.endswith(" then elementwise")
    assert rows[0].speedup == pytest.approx(baseline.time_us / rows[0].time_us)
    assert rows[0].error <= 1


@pytest.mark.parametrize(("activation", "residual"), [("relu", "before"), ("silu", "after"), ("hardswish", "none")])
def test_an_epilogue_is_validated_and_timed_beside_cudnn(measure, activation, residual):
    shape = {"batch": 8, "in_channels": 32, "out_channels": 64, "size": [17, 20], "kernel": 3, "bias": True}
    rows = measure(Problem(activation=activation, residual=residual, **shape), algorithms=("im2col",))
    assert not any(row.status.failed for row in rows)
    assert rows[0].speedup > 0
    assert rows[0].error <= 1


STRIDED = Problem(batch=4, in_channels=32, out_channels=64, size=[17, 20], kernel=3, stride=2, padding=1, bias=True)
UPSAMPLER = replace(STRIDED, transposed=True, output_padding=1)


@pytest.mark.parametrize(
    "problem",
    [
        replace(STRIDED, direction="dgrad"),
        replace(STRIDED, direction="wgrad", dtype="bf16"),
        replace(UPSAMPLER, activation="relu", residual="before"),
        replace(UPSAMPLER, direction="dgrad", dtype="tf32"),
        replace(UPSAMPLER, direction="wgrad", dtype="f32"),
        replace(STRIDED, layout="channels_first", activation="hardswish", residual="after"),
        replace(STRIDED, layout="channels_first", direction="wgrad"),
        replace(UPSAMPLER, layout="channels_first", direction="dgrad", dtype="bf16"),
    ],
    ids=lambda problem: problem.summary,
)
def test_each_direction_is_validated_against_cudnn_and_timed_beside_it(measure, problem):
    rows = measure(problem, algorithms=("direct",))
    assert not any(row.status.failed for row in rows)
    assert rows[0].error <= 1
    assert not rows[0].note  # cuDNN in fp32 and the fp64 sums agree
    (baseline,) = (row for row in rows if row.algorithm == "cudnn" and row.status == "ok")
    assert baseline.config.endswith(" then bias gradient") == (problem.direction == "wgrad")
    assert rows[0].speedup == pytest.approx(baseline.time_us / rows[0].time_us)


def test_a_layer_that_cudnn_cannot_express_is_still_validated_and_timed(measure):
    problem = replace(UPSAMPLER, stride=1, dilation=3, padding=0, padding_end=0, output_padding=2)
    rows = measure(problem, algorithms=("direct",))
    assert not any(row.status.failed for row in rows)
    assert (rows[0].rank, rows[0].speedup) == (1, None)
    assert "fp64" in rows[0].note
    assert "cuDNN has none" in rows[-1].note


def test_cudnns_best_plans_are_remembered(measure):
    before = set(measure.cache.glob("cudnn/*"))
    problem = replace(LINE, dtype="f16")
    measure(problem, algorithms=("direct",))
    (entry,) = set(measure.cache.glob("cudnn/*")) - before
    last = json.loads(gzip.decompress(entry.read_bytes()))[-1]
    entry.write_bytes(gzip.compress(json.dumps([last]).encode()))
    assert measure(problem, algorithms=("direct",))[-1].config == last


def test_a_problem_that_does_not_fit_says_what_it_needs_and_the_next_one_runs(measure):
    rows = measure(Problem(batch=40000, in_channels=64, out_channels=64, size=[256, 256], kernel=1))
    assert {row.status for row in rows} == {"skipped"}
    assert any("out of memory: measuring needs 629." in row.note for row in rows)
    assert measure(LINE, algorithms=("direct",), cache="warm", dependent_launch=False)[0].rank == 1


HOG = """
import cupy
spin = cupy.RawKernel('extern "C" __global__ void spin() { for (auto t = clock64(); clock64() - t < 2e7;); }', "spin")
spin((1,), (1,), ())
print(flush=True)
while True:
    spin((1,), (1,), ())
"""


def test_timings_beside_another_busy_process_are_marked(measure):
    measure(LINE, algorithms=("direct",))
    with subprocess.Popen([sys.executable, "-c", HOG], stdout=subprocess.PIPE) as hog:
        try:
            hog.stdout.readline()
            assert all(row.disturbed for row in measure(LINE, algorithms=("direct",)))
        finally:
            hog.kill()


def test_run_checks_and_times_one_candidate():
    result = CliRunner().invoke(main, ["run", "resnet", "-p", "f16 n1 64-64 56x56 k3x3 p1x1"])
    assert result.exit_code == 0, result.output
    assert " us, floor " in result.stdout
    assert re.search(r"\d+ registers a thread.*\n +[1-9] blocks? an SM, \d\.\d\d waves", result.stdout)


@pytest.mark.parametrize(
    ("direction", "transposed"), [("forward", False), ("dgrad", False), ("wgrad", False), ("wgrad", True)]
)
def test_all_that_is_written_is_checked_slab_by_slab_or_in_fp64(monkeypatch, direction, transposed):
    from convbench.bench.buffers import Buffers
    from convbench.bench.reference import expected
    from convbench.bench.reference.slabs import parts
    from convbench.bench.reference.validation import Validator

    shape = {"batch": 2, "in_channels": 16, "out_channels": 24, "size": [5, 21, 12], "kernel": 3, "padding": 2}
    problem = Problem(direction=direction, transposed=transposed, stride=[1, 2, 1], bias=True, **shape)
    case = Case(problem, describe(0))
    launcher = Launcher(select(problem).candidate.plan(case), 0)
    monkeypatch.setattr(expected, "parts", lambda whole: parts(whole, 30000))
    for free_bytes, plans_tried in ((0, 2), (1 << 40, 2), (1 << 40, 0)):  # parts computed anew, kept, and in fp64
        monkeypatch.setattr(expected, "free_bytes", lambda free_bytes=free_bytes: free_bytes)
        monkeypatch.setattr(expected, "PLANS_TRIED", plans_tried)
        buffers = Buffers(case, "warm", launcher.workspace_bytes)
        validator = Validator(case, buffers, lambda _: None, ())

        def fault_if(array, index, validator=validator):
            def spoilt(addresses, stream):
                launcher.run(addresses, stream)
                array[index] = 1000

            return validator.check(spoilt).fault

        assert not validator.check(launcher.run).fault
        assert bool(validator.note) == (plans_tried == 0)
        for role, _, extents, _ in (operand for operand in problem.operands if operand.written):
            copies = buffers.operands[role]
            for index in (0, copies.first.size // 2, copies.first.size - 1):
                place = ", ".join(map(str, np.unravel_index(index, extents)))
                assert fault_if(copies.first, index).startswith(f"{role}[{place}] is 1000, not ")
            assert fault_if(copies.guarded, 0) == f"it writes before the start of {role}"
            assert fault_if(copies.guarded, -1) == f"it writes past the end of {role}"
