"""`torch.compile(backend="convbench")` on the CPU, with a stand-in for the GPU."""

import pytest
from compile_cases import EPILOGUES, LAYERS, Model, OnAnyDevice, agree, fused, step, torch, usual
from interpreted_inductor import interpreted
from stand_in_launcher import host_device

from convbench import select
from convbench.device import KNOWN_DEVICES
from convbench.errors import InputError
from convbench.torch import compile_report
from convbench.torch.compile import decisions, layouts, operator, records
from convbench.torch.compile.backend import backend


@pytest.fixture
def device(monkeypatch, bench, fresh_backend):
    monkeypatch.setattr(decisions, "describe", host_device)
    with interpreted():
        yield "cpu"


class TestOnTheCpu(OnAnyDevice):
    @torch.no_grad()
    def test_a_gpu_with_no_measurements_is_left_to_pytorch(self, ready, ran, monkeypatch):
        monkeypatch.setattr(decisions, "describe", lambda _: KNOWN_DEVICES["h200"])
        model, compiled, x = ready(usual(lambda m, x: m.conv(x)))
        agree(compiled(x), model(x))
        assert [each.reason for each in compile_report().left] == ["no table has measurements of NVIDIA H200"]
        assert not ran

    @torch.no_grad()
    def test_tune_sweeps_first_and_only_once(self, ready, bench, launches):
        for _ in range(2):
            torch.compiler.reset()
            model, compiled, x = ready(usual(lambda m, x: m.conv(x).relu()), options={"tune": True})
            agree(compiled(x), model(x))
        [taken] = compile_report().taken
        selection = select(taken.problem, "h100")
        assert (selection.source, selection.candidate) == ("exact", launches[-1].candidate)
        assert bench.sweeps == 1

    @pytest.mark.parametrize("name", ["transposed", "depthwise, uneven padding"])
    @pytest.mark.filterwarnings("ignore:Using padding='same'")
    def test_a_size_with_no_binary_runs_on_pytorch(self, ready, ran, monkeypatch, name):
        monkeypatch.setattr(operator, "choice_for", lambda *_: None)
        layer, size = LAYERS[name]
        model, compiled, x = ready(Model(lambda m, x: m.conv(x).tanh(), conv=layer()), size)
        agree(step(compiled, x), step(model, x))
        model, compiled, x = ready(usual(EPILOGUES["residual after"][0]))
        with torch.no_grad():
            agree(compiled(x), model(x))
        assert fused()[-1] == "scale bias silu residual after"
        assert not ran

    def test_a_convolution_inside_a_branch_is_left(self, ready):
        def branching(m, x):
            return torch.cond(x.sum() > 0, lambda y: m.other(y).sin(), lambda y: y.cos(), (m.conv(x),))

        model, compiled, x = ready(usual(branching))
        with torch.no_grad():
            agree([compiled(x), compiled(-x)], [model(x), model(-x)])
        assert [each.reason for each in compile_report().decisions] == ["it is inside torch.cond or the like", ""]

    @pytest.mark.parametrize(("view", "restrided"), [(torch.clone, 1), (lambda y: y.as_strided((4, 5), (7, 1)), 0)])
    def test_saved_tensors_keep_their_strides_where_those_matter(self, ready, monkeypatch, view, restrided):
        calls = []
        monkeypatch.setattr(layouts, "save_channels_last", calls.append)
        _, compiled, x = ready(usual(lambda m, x: view(m.conv(x)).sin()))
        compiled(x)
        assert len(calls) == restrided

    @torch.no_grad()
    def test_the_programs_own_last_pass_still_runs(self, ready):
        seen = []
        options = {"post_grad_custom_post_pass": lambda graph: seen.extend(node.target for node in graph.nodes)}
        model, compiled, x = ready(usual(lambda m, x: m.conv(x)), options=options)
        agree(compiled(x), model(x))
        assert torch.ops.aten.convolution.default in seen
        assert fused() == ["bias"]

    @torch.no_grad()
    def test_decisions_are_stored_for_a_graph_that_comes_from_inductors_cache(self, ready):
        _, compiled, x = ready(usual(lambda m, x: m.norm(m.conv(x))))
        compiled(x)
        [(key, record)] = records.in_this_process.items()
        stored = records.Record(key)
        assert (stored.identity, stored.decisions) == (record.identity, record.decisions)
        assert stored.decisions[0].problem.name == "conv"
        torch.compiler.reset()
        assert not compile_report().decisions


def test_a_tensor_on_the_cpu_is_left(fresh_backend):
    model, x = usual(lambda m, x: m.conv(x)), torch.randn(1, 16, 4, 4)
    with interpreted(), torch.no_grad():
        agree(torch.compile(model, backend="convbench")(x), model(x))
    assert [each.reason for each in compile_report().left] == ["it is not on an NVIDIA GPU"]


def test_a_bad_option_is_named():
    with pytest.raises(InputError, match="tune: expected True or False, got 'yes'"):
        backend(None, [], options={"tune": "yes"})
    with pytest.raises(RuntimeError, match="tuen"):
        backend(None, [], options={"tuen": True})
