"""`torch.compile(backend="convbench")` on a GPU, with the code that Inductor generates."""

import os
import random
import subprocess
import sys

import pytest
from compile_cases import (
    CHANNELS,
    CLOSE,
    EPILOGUES,
    Model,
    OnAnyDevice,
    agree,
    conv,
    functional,
    fused,
    nn,
    step,
    torch,
    usual,
)

from convbench import select
from convbench.cuda.driver import describe
from convbench.device import H100
from convbench.library.repertoire import MAX_BINARIES
from convbench.torch import compile_report

pytestmark = pytest.mark.gpu

BLOCK, _ = EPILOGUES["BatchNorm, residual, activation"]
DEPEND_ON_STRIDES = {
    "a view that is made again": lambda m, x: (
        (y := m.conv(x)).as_strided((2, 16, 45), (1440, 90, 2)).sin() + y.sin()[..., :45]
    ),
    "a branch": lambda m, x: torch.cond(x.sum() > 0, lambda y: m.other(y).sin(), torch.cos, (m.conv(x),)),
    "a cropped output": lambda m, x: m.conv(x)[..., :80],
}
PROGRAM = """
import sys, torch
from torch._dynamo.utils import counters
model = torch.nn.Sequential(torch.nn.Conv2d(64, 64, 3), torch.nn.ReLU()).cuda().half()
x = torch.randn(8, 64, 28, 28, device="cuda").half()
assert "convbench" not in sys.modules
with torch.no_grad():
    torch.testing.assert_close(torch.compile(model, backend="convbench")(x), model(x), rtol=0, atol=0.01)
from convbench.torch import compile_report
print(counters["inductor"]["fxgraph_cache_hit"], *compile_report().taken[0].fused)
"""


@pytest.fixture
def device(fresh_backend, launches):
    if not torch.cuda.is_available() or describe(0).name != H100.name:
        pytest.skip("needs PyTorch with CUDA, and the GPU of the shipped table")
    return "cuda"


class TestOnTheGpu(OnAnyDevice):
    @pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
    @torch.no_grad()
    def test_outputs_keep_their_strides_and_views_their_meaning(self, ready, launches, layout):
        def viewed(m, x):
            y = m.other(m.conv(x).sin())
            return y, y.cos()[:, 2:], y.sin().as_strided((4, 5), (7, 1)) + 1, y.exp().flatten(1)

        model, compiled, x = ready(usual(viewed).to(memory_format=layout))
        x = x.contiguous(memory_format=layout)
        actual, expected = compiled(x), model(x)
        agree(actual, expected)
        assert [each.stride() for each in actual] == [each.stride() for each in expected]
        assert launches[-1].case.is_dense

    def test_no_activation_is_copied_at_run_time_in_a_channels_first_model(self, ready, monkeypatch):
        copies = []
        monkeypatch.setattr("convbench.library.arrays.torch.TorchArrays.copy", lambda *given: copies.append(given))
        model = usual(lambda m, x: m.conv(functional.avg_pool2d(m.norm(m.other(x)).tanh(), 2)).sin())
        model, compiled, x = ready(model, training=True)
        actual, expected = step(compiled, x), step(model, x)
        assert not copies
        agree(actual, expected, 3 * CLOSE[torch.float16])
        assert actual[0].stride() == expected[0].stride()

    @pytest.mark.parametrize("function", DEPEND_ON_STRIDES.values(), ids=DEPEND_ON_STRIDES)
    def test_what_depends_on_strides_sees_those_of_eager_mode(self, ready, function):
        model, compiled, x = ready(Model(function, conv=conv(nn.Conv1d), other=conv(nn.Conv1d)), (90,))
        agree(step(compiled, x), step(model, x))
        with torch.no_grad():
            assert compiled(x).stride() == model(x).stride()
        assert compile_report().taken

    @torch.no_grad()
    def test_the_cpp_wrapper(self, ready):
        model, compiled, x = ready(usual(BLOCK), options={"cpp_wrapper": True})
        agree(compiled(x), model(x))

    @pytest.mark.parametrize("training", [False, True])
    def test_reduce_overhead_replays_graphs(self, ready, ran, training):
        model, compiled, x = ready(usual(lambda m, x: m.other(m.conv(x).tanh())), mode="reduce-overhead")
        run = step if training else torch.no_grad()(lambda model, x: model(x))
        for _ in range(5):
            ran.clear()
            torch.compiler.cudagraph_mark_step_begin()
            agree(run(compiled, x.normal_()), run(model, x))
        assert len(compile_report().taken) == (6 if training else 2)
        assert not ran

    @torch.no_grad()
    def test_a_frozen_graph_is_fused_too(self, ready):
        with torch._inductor.config.patch(freezing=True):
            model, compiled, x = ready(usual(BLOCK))
            agree(compiled(x), model(x))
        assert fused()[-1].endswith("bias residual relu")

    @torch.no_grad()
    def test_a_thousand_lengths_take_few_binaries(self, ready, launches):
        model, compiled, x = ready(Model(lambda m, x: m.conv(x).relu(), conv=conv(nn.Conv1d)), (300,), dynamic=True)
        compiled(x)
        with torch.compiler.set_stance("fail_on_recompile"), torch.backends.cudnn.flags(enabled=False):
            for length in random.Random(0).sample(range(2, 50_000), 1000):
                x = x.new_empty(2, CHANNELS, length).normal_()
                agree(compiled(x), model(x))
        assert len(launches) == 1001
        assert len({launch.binary for each in launches for launch in each.plan.launches}) <= MAX_BINARIES

    @torch.no_grad()
    def test_tune_sweeps_first(self, ready):
        model, compiled, x = ready(usual(lambda m, x: m.other(x)), options={"tune": True})
        agree(compiled(x), model(x))
        [taken] = compile_report().taken
        assert (select(taken.problem).source, str(select(taken.problem).candidate)) == ("exact", taken.kernel)


def test_a_program_needs_no_import_and_its_second_run_comes_from_the_cache(device, tmp_path):
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    runs = [subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True) for _ in range(2)]
    assert runs == ["0 bias relu\n", "1 bias relu\n"]
