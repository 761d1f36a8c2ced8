"""What a switched model must do on any device: the tests of `accelerate` run it on the CPU and on a GPU."""

import copy
import pickle
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

from convbench.torch.report import Times  # noqa: E402

HAS_TORCHSCRIPT = hasattr(torch.jit, "script")  # the newest releases of PyTorch have none
needs_torchscript = pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this PyTorch has no TorchScript")

WIN = [Times(10.0, 20.0), Times(4.0, 12.0)]
CLOSE = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float32: 1e-4}


def agree(actual, expected):
    assert actual.stride() == expected.stride()
    largest = expected.abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(actual, expected, rtol=0, atol=CLOSE[expected.dtype] * largest)


def tiny(device="cpu", dtype=torch.float16):
    """A model, its untouched twin, and an input."""
    torch.manual_seed(0)
    layers = nn.Conv2d(8, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.Tanh(), nn.Conv2d(16, 8, 2, 1, "same")
    model = nn.Sequential(*layers).eval().to(device, dtype, memory_format=torch.channels_last)
    x = torch.randn(2, 8, 9, 10).to(device, dtype, memory_format=torch.channels_last)
    return SimpleNamespace(model=model, twin=copy.deepcopy(model), x=x)


def gradients(model, x, parameters=None):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(model(x).float().square().sum(), [x, *(parameters or model).parameters()])


class OnAnyDevice:
    """`tuned` is `tiny` with both of its layers switched. `switch` is an `accelerate` under which all layers win."""

    @pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
    @pytest.mark.usefixtures("fresh_backend")
    def test_other_batches_and_sizes_and_the_gradients_run_on_convbench(self, tuned, switch, ran, layout):
        layers = (
            nn.Conv2d(8, 16, 3, 2, (1, 2), padding_mode="circular"),
            nn.ConvTranspose2d(16, 8, 3, 2, 1, 1, groups=2),
        )
        model = nn.Sequential(*layers).to(tuned.x.device, torch.float16, memory_format=layout)
        twin, x = copy.deepcopy(model), tuned.x.contiguous(memory_format=layout)
        report = switch(model, x)
        assert [each.problem.direction for each in report.gradients] == ["wgrad", "dgrad", "wgrad"]
        for shape in (x.shape, (3, 8, 9, 10), (1, 8, 16, 7)):
            x = torch.randn(shape).to(x.device, x.dtype, memory_format=layout)
            ran.clear()
            agree(model(x), twin(x))
            for actual, expected in zip(gradients(model, x), gradients(twin, x), strict=True):
                agree(actual.contiguous(), expected.contiguous())
            assert len(ran) == 2 + 2 + 3

    @pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
    def test_outputs_agree(self, tuned, ran, mode):
        with mode():
            agree(tuned.model(tuned.x), tuned.twin(tuned.x))
        assert len(ran) == 2

    def test_gradients_agree(self, tuned, ran):
        for actual, expected in zip(gradients(tuned.model, tuned.x), gradients(tuned.twin, tuned.x), strict=True):
            agree(actual.contiguous(), expected.contiguous())
        assert len(ran) == 2

    def test_state_dicts_load_and_new_weights_count(self, tuned, ran):
        state = {name: -value if "weight" in name else value for name, value in tuned.twin.state_dict().items()}
        assert list(tuned.model.state_dict()) == list(state)
        before = tuned.model(tuned.x)
        for model in (tuned.model, tuned.twin):
            model.load_state_dict(state)
        agree(tuned.model(tuned.x), tuned.twin(tuned.x))
        assert not torch.equal(tuned.model(tuned.x), before)
        assert len(ran) == 6

    @pytest.mark.parametrize("copied", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
    def test_copies_stay_switched_and_are_their_own(self, tuned, ran, copied):
        tuned.model(tuned.x)
        other = copied(tuned.model)
        tuned.model[0].padding = (0, 0)
        agree(other(tuned.x), tuned.twin(tuned.x))
        assert len(ran) == 4

    @pytest.mark.parametrize(
        "change",
        [
            lambda model, x: x[:, :, 1:],
            lambda model, x: x[:0],
            lambda model, x: x.contiguous(),
            lambda model, x: (model.float(), x.float())[1],
            lambda model, x: (model.to(memory_format=torch.contiguous_format), x)[1],
            lambda model, x: (setattr(model, "stride", (2, 2)), x)[1],
            lambda model, x: torch.cat([x.new_zeros(1), x.flatten()]).as_strided(x.shape, x.stride(), 1),
            lambda model, x: x._neg_view(),
            lambda model, x: (setattr(model, "bias", nn.Parameter(x.new_ones(16))), x)[1],
        ],
    )
    def test_calls_that_were_not_tuned_go_to_pytorch(self, tuned, ran, change):
        tuned.model(tuned.x)
        ran.clear()
        actual, expected = (model[0](change(model[0], tuned.x)) for model in (tuned.model, tuned.twin))
        agree(actual, expected)
        assert not ran

    def test_a_model_moved_away_and_back_is_switched_again(self, tuned, ran):
        agree(tuned.model.float().cpu()(tuned.x.float().cpu()), tuned.twin.float().cpu()(tuned.x.float().cpu()))
        assert not ran
        tuned.model.to(tuned.x.device, tuned.x.dtype)(tuned.x)
        assert len(ran) == 2

    def test_compiles_whole_with_gradients(self, tuned, ran):
        torch.compiler.reset()
        compiled = torch.compile(tuned.model, backend="aot_eager", fullgraph=True)
        both = gradients(compiled, tuned.x, tuned.model), gradients(tuned.twin, tuned.x)
        for actual, expected in zip(*both, strict=True):
            agree(actual.contiguous(), expected.contiguous())
        assert len(ran) == 2
