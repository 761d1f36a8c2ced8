"""`convbench.torch.problems`, which needs no GPU."""

import copy
import random
import subprocess
import sys
from collections import deque

import numpy as np
import pytest
from torch_cases import HAS_TORCHSCRIPT, needs_torchscript

from convbench import Problem
from convbench.errors import InputError
from convbench.formats.sweep_file import read_sweep, write_sweep

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from convbench.torch import problems  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:.*torch.jit")


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def expected(size=(8, 9), **fields):
    shape = {"dtype": "tf32", "batch": 2, "in_channels": 4, "out_channels": 6, "kernel": 3, "bias": True}
    return Problem(size=size, **shape | {"layout": "channels_first"} | fields)


def transposed(size=(8, 9), **fields):
    return expected(size, transposed=True, **fields)


@pytest.mark.parametrize(
    ("layer", "shape", "problem"),
    [
        (nn.Conv1d(4, 6, 3, 2, 1, 2), (2, 4, 20), expected((20,), stride=2, padding=1, dilation=2)),
        (nn.Conv2d(4, 6, (1, 3), groups=2, bias=False), (2, 4, 8, 9), expected(kernel=(1, 3), groups=2, bias=False)),
        (nn.Conv3d(4, 6, 3, (1, 2, 3)), (2, 4, 5, 6, 7), expected((5, 6, 7), stride=(1, 2, 3))),
        (nn.Conv2d(4, 6, 3, padding="valid"), (4, 8, 9), expected(batch=1)),
        (nn.Conv2d(4, 6, (4, 3), padding="same"), (2, 4, 8, 9), expected(kernel=(4, 3), padding=1, padding_end=(2, 1))),
        (nn.Conv2d(4, 6, 3, padding=(1, 2), padding_mode="reflect"), (2, 4, 8, 9), expected((10, 13))),
        (nn.Conv2d(4, 6, 3, device="meta"), (2, 4, 8, 9), expected()),
        (
            nn.ConvTranspose1d(4, 6, 3, 2, 1, 1),
            (4, 20),
            transposed((20,), batch=1, stride=2, padding=1, output_padding=1),
        ),
        (nn.ConvTranspose2d(4, 6, 3, groups=2, dilation=3), (2, 4, 8, 9), transposed(groups=2, dilation=3)),
        (
            nn.ConvTranspose3d(4, 6, 3, (1, 2, 3), device="meta"),
            (2, 4, 5, 6, 7),
            transposed((5, 6, 7), stride=(1, 2, 3)),
        ),
    ],
)
def test_a_layer_as_it_is_called(layer, shape, problem):
    x = torch.zeros(shape, device=layer.weight.device)
    assert problems(layer, x).problems == [problem]
    assert layer(x).shape[-problem.rank :] == problem.out_size


@pytest.mark.parametrize(
    ("channels", "layout", "found"),
    [(4, torch.channels_last, "channels_last"), (1, torch.contiguous_format, "channels_first")],
)
def test_the_layout_is_that_of_the_tensors(channels, layout, found):
    layer, x = (each.to(memory_format=layout) for each in (nn.Conv2d(channels, 6, 3), torch.zeros(2, channels, 8, 9)))
    assert problems(layer, x).problems == [expected(in_channels=channels, layout=found)]


def test_functional_calls_and_operators():
    w, bias = torch.zeros(6, 4, 3, 3), torch.zeros(6)

    def forward(x):
        F.conv2d(x, w, bias, [2], dilation=1)
        torch.conv2d(input=x, weight=w, bias=bias, stride=2)
        torch.ops.aten.conv2d.default(x, w, bias, [2, 2])
        torch.convolution(x, w, None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1)

    found = problems(Calls(forward), torch.zeros(2, 4, 8, 9))
    assert [(each, each.count) for each in found.problems] == [
        (expected(stride=2), 3),
        (expected(padding=1, bias=False), 1),
    ]


def test_transposed_calls():
    layer = nn.ConvTranspose2d(4, 6, 3, stride=2)
    w, bias = layer.weight, layer.bias

    def forward(x):
        layer(x, output_size=(17, 20))
        F.conv_transpose2d(x, w, bias, 2, 0, (0, 1))
        torch.conv_transpose2d(input=x, weight=w, bias=bias, stride=[2], output_padding=(0, 1))
        torch.ops.aten.conv_transpose2d.input(x, w, bias, [2, 2], [0, 0], [0, 1])
        torch.convolution(x, w, bias, [2, 2], [0, 0], [1, 1], True, [0, 1], 1)

    [found] = problems(Calls(forward), torch.zeros(2, 4, 8, 9)).problems
    assert (found, found.count, found.out_size) == (transposed(stride=2, output_padding=(0, 1)), 5, (17, 20))


def test_a_transposed_layer_takes_in_what_follows_it():
    model = nn.Sequential(nn.ConvTranspose2d(4, 6, 3, bias=False), nn.BatchNorm2d(6), nn.ReLU()).eval()
    assert problems(model, torch.zeros(2, 4, 8, 9), fuse=True).problems == [transposed(activation="relu")]


def test_repeats_merge_under_the_first_name_and_make_a_sweep_file(tmp_path):
    shared = nn.Conv2d(4, 4, 1)
    model = nn.Sequential(nn.Sequential(nn.ReLU(), shared), shared, nn.Conv2d(4, 4, 1), nn.Conv2d(4, 6, 3))
    write_sweep(tmp_path / "sweep.yaml", problems(model, torch.zeros(2, 4, 8, 9)).problems)
    assert [(each.name, each.count) for each in read_sweep(tmp_path / "sweep.yaml")] == [("0.1", 3), ("3", 1)]


def test_the_dtype_follows_autocast_and_the_tf32_flag():
    def dtype():
        return problems(nn.Conv2d(4, 6, 3), torch.zeros(2, 4, 8, 9)).problems[0].dtype

    with torch.autocast("cpu", torch.bfloat16):
        assert dtype() == "bf16"
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert dtype() == "f32"
    with torch.inference_mode():
        assert dtype() == "tf32"


def test_tf32_is_named_only_where_pytorch_may_use_it(monkeypatch):
    def dtype(groups=1):
        return problems(nn.Conv2d(4, 4, 3, groups=groups), torch.zeros(2, 4, 8, 9)).problems[0].dtype

    assert [dtype(groups) for groups in (1, 2, 4)] == ["tf32", "tf32", "f32"]
    assert problems(nn.ConvTranspose2d(4, 4, 3, groups=4), torch.zeros(2, 4, 8, 9)).problems[0].dtype == "tf32"
    with torch.backends.cudnn.flags(enabled=False, allow_tf32=True):
        assert dtype() == "f32"
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert dtype() == "f32"


@needs_torchscript
def test_a_scripted_module_is_listed():
    found = problems(nn.Sequential(torch.jit.script(nn.Sequential(nn.Conv2d(4, 4, 1)))), torch.zeros(2, 4, 8, 9))
    assert not found.problems
    assert [(each.where, each.reason) for each in found.skipped] == [("0", "TorchScript hides its calls")]


def test_what_cannot_be_expressed_is_listed():
    model = nn.Sequential(
        nn.Identity(),
        Calls(lambda x: F.conv2d(x.double(), torch.zeros(4, 4, 1, 1).double()).float()),
        Calls(lambda x: torch.conv_tbc(x[0], torch.zeros(1, 9, 9), torch.zeros(9)).expand(2, -1, -1, -1)[:0]),
        nn.Conv2d(4, 4, 1),
    )
    found = problems(model, torch.zeros(2, 4, 8, 9))
    assert not found.problems
    assert sorted((each.where, each.reason.split(":")[0]) for each in found.skipped) == [
        ("1", "float64"),
        ("2", "the operator conv_tbc"),
        ("3", "batch"),
    ]


def test_examples_may_be_tuples_or_keywords_and_models_may_be_compiled():
    x, w, model = torch.zeros(2, 4, 8, 9), torch.zeros(6, 4, 3, 3), Calls(lambda x, w: F.conv2d(x, w))
    for each in (model, torch.compile(model, backend="eager")):
        assert problems(each, (x, w)).problems == problems(each, {"w": w, "x": x}).problems == [expected(bias=False)]


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_and_the_random_generator_do_not_change(fails):
    model = nn.Sequential(nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6), nn.Dropout(), nn.Linear(7 + fails, 2))
    x, statistics = torch.randn(2, 4, 8, 9), model[1].running_mean
    state, attributes, generator = copy.deepcopy(model.state_dict()), set(vars(model[0])), torch.get_rng_state()
    if fails:
        with pytest.raises(RuntimeError, match="shapes"):
            problems(model, x)
    else:
        problems(model, x)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert model[1].running_mean is statistics
    assert set(vars(model[0])) == attributes
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert torch.equal(torch.get_rng_state(), generator)


class Cache:
    def __init__(self):
        self.frames, self.steps = [torch.zeros(3)], np.zeros(1)


class Streaming(nn.Conv2d):
    """Changes all that it can reach."""

    def __init__(self):
        super().__init__(4, 6, 3)
        self.cache, self.recent, self.seen, self.total = Cache(), deque(), {"shapes": set()}, torch.zeros(2)
        self.generators = torch.Generator(), np.random.default_rng(0), random.Random(0)
        self.table = nn.Embedding(2, 50, max_norm=1)
        self.norm = torch.jit.script(nn.BatchNorm2d(4)) if HAS_TORCHSCRIPT else nn.BatchNorm2d(4)
        self.register_buffer("grown", torch.zeros(1))
        self.register_buffer("sparse", torch.eye(2).to_sparse())

    def forward(self, x, cache):
        x.add_(1).transpose_(2, 3)
        for each in (cache, self.cache):
            each.frames[0] += 1
            each.frames.append(x)
            each.steps += 1
        self.recent.append(self.norm(x))
        self.seen["shapes"].add(x.shape)
        self.total.data += 1
        self.grown.resize_(5).fill_(1)
        self.sparse *= 2
        self.weight.mul_(0)
        self.bias.data = self.bias + 1
        self.table(torch.tensor([0]))
        self.register_buffer("late", x)
        self.draws()
        return super().forward(x)

    def draws(self):
        own = torch.rand((), generator=self.generators[0]).item(), *(each.random() for each in self.generators[1:])
        return *own, random.random(), np.random.random()


def test_nothing_that_a_pass_changes_stays_changed():
    model, x, cache = Streaming(), torch.zeros(2, 4, 8, 9), Cache()
    state, global_states = copy.deepcopy(model.state_dict()), (random.getstate(), np.random.get_state())
    pending = (model.weight.sum() * x).sum() + model.weight.square().sum()
    assert problems(model, (x, cache)).problems == [expected((9, 8))]

    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(x, torch.zeros(2, 4, 8, 9))
    for each in (cache, model.cache):
        assert ([frame.tolist() for frame in each.frames], each.steps.tolist()) == ([[0, 0, 0]], [0])
    assert (list(model.recent), model.seen, model.total.tolist()) == ([], {"shapes": set()}, [0, 0])
    pending.backward()  # autograd takes what it saved for unchanged
    draws = model.draws()
    random.setstate(global_states[0])
    np.random.set_state(global_states[1])
    assert draws == Streaming().draws()


def test_an_inference_tensor_and_a_broadcast_one_get_their_values_back():
    with torch.inference_mode():
        x, nan = torch.zeros(2, 4, 8, 9), torch.tensor(float("nan")).expand(3)
        problems(Calls(lambda x, nan: x.add_(1)), (x, nan))
    assert not x.any()


def test_gradients_survive_in_the_same_autocast_region():
    layer, x = nn.Conv2d(4, 6, 3), torch.ones(2, 4, 8, 9)
    with torch.autocast("cpu", torch.bfloat16):
        problems(layer, x)
        layer(x).sum().backward()
    assert layer.weight.grad.all()


@pytest.mark.parametrize(("model", "message"), [(F.relu, "expected a torch.nn.Module"), (nn.LazyConv2d(6, 3), "lazy")])
def test_unusable_models(model, message):
    with pytest.raises(InputError, match=message):
        problems(model, torch.zeros(2, 4, 8, 9))


def test_a_missing_extra_gives_the_install_command():
    code = "import sys; sys.modules['torch'] = None; import convbench.torch"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "MissingExtraError: this needs the torch extra" in error
