"""The imports and names that the user docs show. Users' programs depend on them."""

import inspect
from dataclasses import fields

import pytest
from paths import DATA
from rows import make

import convbench
from convbench.analysis.ranking import rank
from convbench.analysis.rule import Rule
from convbench.errors import InputError, NoGpuError
from convbench.formats.results import read_results
from convbench.formats.sweep_file import read_sweep, write_sweep
from convbench.library import tables
from convbench.library.table import read_table
from convbench.library.tables import register


def test_the_library_takes_its_arguments_by_name():
    options = {"stride": 1, "padding": 0, "padding_end": None, "dilation": 1, "groups": 1, "tf32": False, "out": None}
    call = inspect.signature(convbench.conv).bind(x="x", w="w")
    call.apply_defaults()
    assert call.args == ("x", "w", None)
    assert call.kwargs.items() >= options.items()
    assert inspect.signature(convbench.matmul).bind(a="a", b="b").args == ("a", "b")


def test_a_layers_options_suit_its_gradients_too():
    def defaults(function):
        return {name: each.default for name, each in inspect.signature(function).parameters.items()}

    layer = {"stride": 1, "padding": 0, "padding_end": None, "dilation": 1, "groups": 1, "tf32": False, "out": None}
    assert defaults(convbench.conv_transpose) == defaults(convbench.conv) | {"output_padding": 0}
    for function, first in ((convbench.conv_dgrad, ["dy", "w", "size"]), (convbench.conv_wgrad, ["x", "dy", "kernel"])):
        assert list(defaults(function))[:3] == first
        assert defaults(function).items() >= (layer | {"transposed": False, "output_padding": 0}).items()


def test_errors_and_the_rule():
    assert issubclass(InputError, ValueError)
    assert issubclass(NoGpuError, Exception)
    assert fields(Rule)


def test_results_become_a_table_that_the_selector_uses(monkeypatch):
    monkeypatch.setattr(tables, "_registered", [])
    rows = read_results(DATA / "resnet_run_a.csv")
    winner = next(row for row in rows if row.rank == 1)
    assert all([winner.problem.name, winner.problem.batch, winner.algorithm, winner.time_us])
    assert convbench.select(winner.problem, device="h100", table=rank(rows).table).source == "exact"

    register(read_table(str(DATA / "table_0.1.0.json")))
    problem = convbench.Problem(batch=32, in_channels=64, out_channels=64, size=(56, 56), kernel=3, padding=1)
    selection = convbench.select(problem, device="h100")
    assert (selection.candidate.algorithm, selection.source) == ("tma", "exact")
    assert "measured" in selection.reason


def test_a_models_problems_become_a_sweep_file(tmp_path):
    torch = pytest.importorskip("torch")
    import convbench.torch

    found = convbench.torch.problems(torch.nn.Conv2d(8, 16, 3, bias=False).half(), torch.ones(1, 8, 10, 12).half())
    write_sweep(tmp_path / "sweep.yaml", found.problems)
    assert read_sweep(tmp_path / "sweep.yaml") == [make(layout="channels_first")]
    assert (found.skipped, list(found.skipped_lines())) == ([], [])


def test_accelerate_and_its_report():
    torch = pytest.importorskip("torch")
    from convbench.torch import Layer, Report, accelerate, restore
    from convbench.torch.report import Times

    inspect.signature(accelerate).bind(model="model", example="x", retune=True, progress=print)
    inspect.signature(restore).bind(model="model")
    assert callable(torch.ops.convbench.conv)
    times = {"pytorch": Times(device_us=10.0, host_us=5.0), "convbench": Times(device_us=4.0, host_us=5.0)}
    report = Report(layers=[Layer(problem=make(), reason="", **times)], skipped=[])
    assert (report.layers[0].switched, report.saving_us) == (True, 6.0)


def test_the_compile_backend_and_its_report():
    torch = pytest.importorskip("torch")
    from convbench.torch import CompileReport, Decision, compile_report

    assert "convbench" in torch.compiler.list_backends()
    assert isinstance(compile_report(), CompileReport)
    left = Decision(layer="conv", problem=make(), kernel="", fused=(), reason="slower")
    assert (CompileReport(decisions=[left]).left, CompileReport(decisions=[left]).taken) == ([left], [])
