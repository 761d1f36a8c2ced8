"""`accelerate` on a GPU. One tiny model is tuned once."""

import copy
from types import SimpleNamespace

import pytest
from torch_cases import WIN, OnAnyDevice, agree, tiny, torch

from convbench.library import tables
from convbench.torch import accelerate
from convbench.torch.eager import timing
from convbench.torch.eager.switch import routes_of

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:Using padding='same'")]


def switched(model, x):
    """Whatever the timings say."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timing, "race", lambda *_: WIN)
        report = accelerate(model, x)
    assert all(layer.switched for layer in report.layers + report.gradients), str(report)
    return report


@pytest.fixture
def switch():
    return switched


@pytest.fixture(scope="module")
def original():
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "_registered", [])
        case = tiny("cuda")
        switched(case.model, case.x)
        yield case


@pytest.fixture
def tuned(original):
    return SimpleNamespace(**copy.deepcopy(vars(original)))


class TestOnTheGpu(OnAnyDevice):
    def test_layers_are_timed_both_ways(self, tuned):
        report = accelerate(tuned.model, tuned.x)
        assert [min(*layer.pytorch, *layer.convbench) > 0 for layer in report.layers] == [True, True], str(report)
        assert [bool(routes_of(tuned.model[i])) for i in (0, 3)] == [each.switched for each in report.layers]

    def test_gradients_are_timed_both_ways_in_training(self, tuned):
        report = accelerate(tuned.model.train(), tuned.x)
        assert [min(*each.pytorch, *each.convbench) > 0 for each in report.gradients] == [True] * 3, str(report)

    def test_a_graph_replays_on_new_values(self, tuned, ran):
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad():
            tuned.twin(tuned.x)
            with torch.cuda.graph(graph):
                y = tuned.model(tuned.x)
            tuned.x.normal_()
            graph.replay()
            agree(y, tuned.twin(tuned.x))
        assert len(ran) == 2

    def test_autocast_on_a_channels_first_model(self, tuned, ran):
        model, twin = (
            each.to(torch.float32, memory_format=torch.contiguous_format) for each in (tuned.model, tuned.twin)
        )
        x = tuned.x.float().contiguous()
        with torch.autocast("cuda", torch.float16):
            assert all(layer.convbench for layer in accelerate(model, x).layers)
            switched(model, x)
            ran.clear()
            agree(model(x), twin(x))
        assert len(ran) == 2

    def test_inductor_keeps_the_strides(self, tuned, ran):
        torch.compiler.reset()
        with torch.no_grad():
            actual = torch.compile(tuned.model[0], fullgraph=True)(tuned.x)
            agree(actual, tuned.twin[0](tuned.x))
        assert len(ran) == 1
