"""`convbench.torch.problems` with `training=True`, which needs no GPU."""

import copy
import gc
from contextlib import nullcontext
from dataclasses import replace

import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from convbench.torch import problems  # noqa: E402

SHAPE = (2, 4, 6, 6)
FIRST, SECOND = ["a bias", "a wgrad bias"], ["b bias", "b dgrad", "b wgrad bias"]


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Each call collects garbage, which is slow if it has to look through all of PyTorch."""
    gc.freeze()
    yield
    gc.unfreeze()


class Net(nn.Module):
    """Runs `function(self, x)`. Every layer keeps the shape of x."""

    def __init__(self, function=lambda net, x: net.b(net.a(x))):
        super().__init__()
        self.function = function
        self.a, self.b, self.up = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 3, padding=1), nn.ConvTranspose2d(4, 4, 1)
        self.norm = nn.BatchNorm2d(4)
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        return self.function(self, x)


def step(model, x=None, **options):
    found = problems(model, torch.ones(SHAPE) if x is None else x, training=True, **options)
    listed = [
        " ".join(filter(None, [each.name, replace(each, layout="channels_last").variant, "bias" * each.bias]))
        for each in found.problems
    ]
    return listed + found.skipped_lines()


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("mode", [nullcontext, torch.no_grad, torch.inference_mode])
def test_the_first_layer_has_no_data_gradient(device, mode):
    model, x = Net().to(device), torch.ones(SHAPE, device=device)
    with mode():
        assert step(model, x) == FIRST + SECOND
    assert step(model, x.requires_grad_()) == ["a bias", "a dgrad", "a wgrad bias", *SECOND]


@pytest.mark.parametrize(
    ("frozen", "expected"),
    [
        (["b.bias"], [*FIRST, "b bias", "b dgrad", "b wgrad"]),
        (["b.weight"], [*FIRST, "b bias", "b dgrad"]),
        (["a.weight"], ["a bias", *SECOND]),
        (["a.weight", "a.bias"], ["a bias", "b bias", "b wgrad bias"]),
    ],
)
def test_what_is_frozen_gets_no_gradient(frozen, expected):
    model = Net()
    for name in frozen:
        model.get_parameter(name).requires_grad_(False)
    assert step(model) == expected


class BackwardCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.gradients = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.convolution_backward.default:
            _, _, w, *_, transposed, _, _, (of_x, of_w, of_bias) = args
            self.gradients += [(w.shape[-1], transposed, "dgrad", False)] * of_x
            self.gradients += [(w.shape[-1], transposed, "wgrad", of_bias)] * of_w
        return func(*args, **(kwargs or {}))


MODELS = {
    "shared": lambda net, x: net.b(net.b(net.b(x))),
    "transposed": lambda net, x: net.up(net.norm(net.a(x)).relu_()),
    "detached": lambda net, x: net.b(net.a(x).detach()),
    "unused": lambda net, x: [net.a(x), net.b(x)][1],
    "no gradient": lambda net, x: net.b(torch.no_grad()(net.a)(x)),
    "no batch axis": lambda net, x: net.b(net.a(x[0]).relu_()),
    "computed weight": lambda net, x: F.conv2d(x, net.b.weight * 2),
    "checkpoint": lambda net, x: checkpoint(net.b, net.a(x), use_reentrant=False),
}


@pytest.mark.parametrize("function", MODELS.values(), ids=MODELS)
def test_the_gradients_are_those_of_a_real_backward_pass(function):
    model, x = Net(function), torch.ones(SHAPE)
    listed = [
        (each.kernel[-1], each.transposed, each.direction, each.bias)
        for each in problems(model, x, training=True).problems
        for _ in range(each.count)
        if each.direction != "forward"
    ]
    loss = model(x).sum()
    with BackwardCalls() as calls:
        loss.backward()
    assert sorted(listed) == sorted(calls.gradients) != []


def test_a_loss_that_the_model_keeps_counts():
    assert step(Net(lambda net, x: setattr(net, "loss", net.a(x).sum()))) == FIRST


def test_gradients_that_cannot_be_seen_are_listed():
    assert step(Net(lambda net, x: checkpoint(net.b, net.a(x), use_reentrant=True))) == [
        *FIRST,
        "b bias",
        "skipped 1 (an autograd.Function, such as a reentrant checkpoint, hides its gradients): b",
    ]


def test_gradients_have_the_dtype_of_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        assert [each.dtype for each in problems(Net(), torch.ones(SHAPE), training=True).problems] == ["bf16"] * 5


@pytest.mark.parametrize(("activation", "forward"), [(F.relu, "a relu bias"), (F.gelu, "a bias")])
def test_a_value_that_the_backward_pass_reads_is_not_fused_away(activation, forward):
    assert step(Net(lambda net, x: activation(net.a(x))), fuse=True) == [forward, "a wgrad bias"]


@pytest.mark.parametrize("calls_backward", [False, True])
def test_the_model_and_its_gradients_do_not_change(calls_backward):
    def function(net, x):
        y = net.norm(net.b(net.a(x.requires_grad_())))
        net.total += y.square().mean()
        return net.total.backward() if calls_backward else y

    model, x = Net(function), torch.randn(SHAPE)
    model.a.weight.grad = gradient = torch.ones_like(model.a.weight)
    state = copy.deepcopy(model.state_dict())
    assert step(model, x) == ["a bias", "a dgrad", "a wgrad bias", *SECOND]
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert [name for name, each in model.named_parameters() if each.grad is not None] == ["a.weight"]
    assert model.a.weight.grad is gradient
    assert gradient.eq(1).all()
    assert (x.requires_grad, x.grad, model.total.requires_grad) == (False, None, False)
