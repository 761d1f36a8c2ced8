"""`convbench.torch.problems` with `fuse=True`, which needs no GPU."""

import copy
import gc
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from torch_cases import needs_torchscript

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from convbench.torch import problems  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

SHAPE = (2, 4, 6, 6)


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Each call collects garbage, which is slow if it has to look through all of PyTorch."""
    gc.freeze()
    yield
    gc.unfreeze()


class Block(nn.Module):
    """Runs `function(self, x)`. Both convolutions keep the shape of x."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.conv, self.other = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.Conv2d(4, 4, 1, bias=False)
        self.norm = nn.BatchNorm2d(4)
        self.eval()

    def forward(self, x):
        return self.function(self, x)


def epilogues(model, x):
    found = problems(model, x, fuse=True).problems
    return [f"{'bias' if each.bias else ''} {each.variant.removesuffix('channels_first')}".strip() for each in found]


@pytest.fixture(params=["cpu", "meta", "inference", "autocast", pytest.param("cuda", marks=pytest.mark.gpu)])
def after(request):
    """The epilogues of a `Block` that hands `function` its convolution's output, x and itself."""
    device = request.param if request.param in ("meta", "cuda") else "cpu"
    dtype = torch.bfloat16 if request.param == "autocast" else torch.float32
    modes = {"inference": torch.inference_mode, "autocast": lambda: torch.autocast("cpu", dtype)}

    def run(function):
        model = Block(lambda block, x: function(block.conv(x), x, block)).to(device)
        with modes.get(request.param, nullcontext)():
            return epilogues(model, torch.ones(SHAPE, dtype=dtype, device=device))

    return run


ACTIVATIONS = {
    "relu": [nn.ReLU(), nn.ReLU(inplace=True), torch.relu, torch.Tensor.relu_, torch.ops.aten.relu.default],
    "relu6": [nn.ReLU6(), F.relu6, lambda y: F.relu6(y, inplace=True), lambda y: F.hardtanh_(y, 0, 6)],
    "leaky_relu": [nn.LeakyReLU(0.2), F.leaky_relu_],
    "silu": [nn.SiLU(), nn.SiLU(inplace=True)],
    "gelu": [nn.GELU()],
    "gelu_tanh": [nn.GELU("tanh")],
    "hardswish": [nn.Hardswish(), nn.Hardswish(inplace=True)],
    "sigmoid": [nn.Sigmoid(), torch.sigmoid_, torch.special.expit],
    "tanh": [nn.Tanh(), torch.tanh_],
    "": [nn.Hardtanh(), nn.ELU(), nn.Softmax(1)],
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_in_each_spelling(after, name):
    for activation in ACTIVATIONS[name]:
        assert after(lambda y, x, block, activation=activation: activation(y)) == [name], activation


def idle(y):
    y = F.dropout(F.dropout2d(nn.Identity()(y), training=False), training=False, inplace=True)
    return F.dropout(y, training=False).contiguous().to(y.dtype).view(y.shape).detach()


def written_through_a_view(y, x, block):
    y[:, 0] = 0
    return y.relu()


def read_through_an_earlier_view(y, x, block):
    total = x.clone()
    view = total[0]
    total += y
    return total.relu(), view.sum()


def stored(y, x, block):
    block.features = y
    return y.relu()


CASES = {
    "whole": (lambda y, x, m: F.relu(m.norm(y) + x), "bias relu residual_before"),
    "in place": (lambda y, x, m: m.norm(y).add_(x).relu_(), "bias relu residual_before"),
    "into the residual": (lambda y, x, m: x.clone().add_(y).relu(), "relu residual_before"),
    "residual last": (lambda y, x, m: x + F.silu(m.norm(y)), "bias silu residual_after"),
    "no activation": (lambda y, x, m: torch.add(x, other=y), "residual_before"),
    "identities": (lambda y, x, m: idle(idle(m.norm(idle(y))) + x).relu(), "bias relu residual_before"),
    "norm after activation": (lambda y, x, m: m.norm(y.relu()), "relu"),
    "norm after add": (lambda y, x, m: m.norm(y + x).relu(), "residual_before"),
    "two activations": (lambda y, x, m: (y.relu() + x).tanh(), "relu residual_after"),
    "two adds": (lambda y, x, m: (y + x + x).relu(), "residual_before"),
    "training norm": (lambda y, x, m: m.norm.train()(y).relu(), ""),
    "no statistics": (lambda y, x, m: nn.BatchNorm2d(4, affine=False, track_running_stats=False).eval()(y), ""),
    "training dropout": (lambda y, x, m: F.dropout(y, inplace=True).relu(), ""),
    "broadcast": (lambda y, x, m: (y + x[:1]).relu(), ""),
    "expanded": (lambda y, x, m: y + x[:1].expand_as(y), ""),
    "number": (lambda y, x, m: y + 1, ""),
    "alpha": (lambda y, x, m: y.add(x, alpha=2), ""),
    "other dtype": (lambda y, x, m: y.add_(x.half()), ""),
    "added to itself": (lambda y, x, m: y + y, ""),
    "transposed": (lambda y, x, m: y.mT + x, ""),
    "sliced": (lambda y, x, m: y[:1].relu(), ""),
    "copied": (lambda y, x, m: y.contiguous(memory_format=torch.channels_last).relu(), ""),
    "read before": (lambda y, x, m: (y.sum(), y.relu_()), ""),
    "read after": (lambda y, x, m: torch.cat([y.relu(), y]), ""),
    "read after overwriting": (lambda y, x, m: torch.cat([y.relu_(), y]), "relu"),
    "norm read twice": (lambda y, x, m: (z := m.norm(y)) * z.sigmoid(), "bias"),
    "returned": (lambda y, x, m: SimpleNamespace(last=y.relu(), features={"view": y[0]}), ""),
    "stored": (stored, ""),
    "written through a view": (written_through_a_view, ""),
    "read through an earlier view": (read_through_an_earlier_view, "residual_before"),
}


@pytest.mark.parametrize("case", CASES)
def test_what_follows_a_convolution(after, case):
    function, epilogue = CASES[case]
    assert after(function) == [epilogue]


def test_one_of_two_convolutions_takes_their_sum(after):
    assert after(lambda y, x, m: (m.norm(y) + m.other(x)).relu()) == ["bias", "relu residual_before"]
    assert after(lambda y, x, m: m.other(x).add_(y).relu()) == ["", "relu residual_before"]
    assert after(lambda y, x, m: (m.other(x) + x + y).relu()) == ["relu residual_before", "residual_before"]


@pytest.mark.parametrize("read", [torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.data_ptr, repr])
def test_readers_that_call_no_operator(read):
    def function(block, x):
        y = block.conv(x)
        read(y)
        return y.relu_()

    assert epilogues(Block(function), torch.ones(SHAPE)) == [""]


@needs_torchscript
def test_torchscript_is_a_reader_and_its_convolutions_stay_skipped():
    model = Block(lambda block, x: (block.other(y := block.conv(x)), y.relu()))
    model.other = torch.jit.script(model.other)
    assert epilogues(model, torch.ones(SHAPE)) == [""]
    assert [each.where for each in problems(model, torch.ones(SHAPE), fuse=True).skipped] == ["other"]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse, torch.nested.as_nested_tensor])
def test_folding_stops_at_a_sparse_or_nested_tensor(convert):
    assert epilogues(Block(lambda block, x: convert(block.norm(block.conv(x))).relu()), torch.ones(SHAPE)) == ["bias"]


def test_a_hook_that_keeps_a_value_is_a_reader():
    model, kept = nn.Sequential(nn.Conv2d(4, 4, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU()).eval(), []
    model[1].register_forward_hook(lambda module, inputs, y: kept.append(y))
    assert epilogues(model, torch.ones(SHAPE)) == ["bias"]


def test_a_float32_residual_under_autocast_is_not_folded():
    with torch.autocast("cpu", torch.bfloat16):
        assert epilogues(Block(lambda block, x: block.norm(block.conv(x)) + x), torch.ones(SHAPE)) == ["bias"]


@pytest.mark.parametrize(
    ("layer", "norm", "shape", "epilogue"),
    [
        (nn.Conv1d, nn.BatchNorm1d, (2, 4, 4), "bias relu"),
        (nn.Conv3d, nn.BatchNorm3d, (2, 4, 4, 4, 4), "bias relu"),
        (nn.Conv1d, nn.BatchNorm1d, (4, 4), ""),  # with no batch, it normalises positions and not channels
    ],
)
def test_other_ranks(layer, norm, shape, epilogue):
    model = nn.Sequential(layer(4, 4, 1, bias=False), norm(4), nn.ReLU()).eval()
    assert epilogues(model, torch.ones(shape)) == [epilogue]


def test_it_is_off_by_default_and_repeats_merge_by_epilogue():
    model = nn.Sequential(*(each for _ in range(3) for each in (nn.Conv2d(4, 4, 1), nn.ReLU())))[:-1]

    def found(**options):
        return [
            (each.name, each.count, each.variant) for each in problems(model, torch.ones(SHAPE), **options).problems
        ]

    assert found() == [("0", 3, "channels_first")]
    assert found(fuse=True) == [("0", 2, "relu channels_first"), ("4", 1, "channels_first")]


def test_the_model_and_the_example_do_not_change():
    model, x = Block(lambda block, x: x.add_(block.norm(block.conv(x)))).train(), torch.ones(SHAPE)
    state = copy.deepcopy(model.state_dict())
    assert epilogues(model, x) == [""]
    torch.testing.assert_close((model.state_dict(), x), (state, torch.ones(SHAPE)), rtol=0, atol=0)
