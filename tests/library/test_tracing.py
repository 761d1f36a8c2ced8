"""The library's calls under PyTorch's tracers, transforms and modes: the right value, or an error."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from torch_cases import HAS_TORCHSCRIPT

import convbench
from convbench.errors import InputError

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.testing._internal.two_tensor import TwoTensor  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")


def into_a_slice(x, w):
    buffer = x.new_zeros(2, 6, 12)
    convbench.conv(x, w, padding=1, out=buffer[..., 8:])
    return buffer


def into_a_pair(x, w):
    dw, dbias = torch.zeros_like(x[:, :3, :]), torch.zeros_like(x[0, 0, :2], dtype=torch.float32)
    convbench.conv_wgrad(x, x[:, 1:5, :2] * w[0, 0, 0], 3, bias=True, out=(dw, dbias))
    return dw + dbias.sum()


FUNCTIONS = {
    "conv": lambda x, w: convbench.conv(x, w, w[:, 0, 0], stride=2, padding=[2], padding_end=1, dilation=(2,)),
    "same": lambda x, w: convbench.conv(x, w, stride=4, padding="same"),
    "out": into_a_slice,
    "fused": lambda x, w: convbench.conv(
        x, w, padding=1, scale=w[:, 1, 1].float(), activation="leaky_relu", negative_slope=0.5, residual=x[..., :4]
    ),
    "transpose": lambda x, w: convbench.conv_transpose(
        x[..., :4], w, x[0, 0].repeat(2), stride=3, padding=1, output_padding=2, groups=2, activation="relu"
    ),
    "dgrad": lambda x, w: convbench.conv_dgrad(x[..., :4], w, 11, stride=2, padding="same", groups=2),
    "wgrad": lambda x, w: convbench.conv_wgrad(x[:, :2], w[:2], w[:, :2].shape[1:-1], groups=4, transposed=True),
    "pair": into_a_pair,
    "matmul": lambda x, w: convbench.matmul(x, w[0].T),
}


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, w):
        return self.function(x, w)


TRACERS = {
    "make_fx": lambda f, *example: make_fx(f)(*example),
    "make_fx symbolic": lambda f, *example: make_fx(f, tracing_mode="symbolic")(*example),
    "make_fx pre-dispatch": lambda f, *example: make_fx(f, pre_dispatch=True)(*example),
    "export": lambda f, *example: torch.export.export(Calls(f), example).module(),
    "strict export": lambda f, *example: torch.export.export(Calls(f), example, strict=True).module(),
    "compile": lambda f, *_: torch.compile(f, backend="aot_eager", fullgraph=True),
    "functionalize": lambda f, *_: torch.func.functionalize(f),
    "vmap": lambda f, *_: lambda x, w: torch.vmap(f, (0, None))(torch.stack([-x, x]), w)[1],
    "subclass": lambda f, *_: lambda x, w: f(TwoTensor(-x, x), w).b,
}
if HAS_TORCHSCRIPT:
    TRACERS["jit"] = lambda f, *example: torch.jit.trace(f, example, check_trace=False)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, launches):
    if request.param == "cpu":
        request.getfixturevalue("torch_kit")
    elif not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    yield request.param
    torch.compiler.reset()


def integers(device, *shape):
    return torch.randint(-3, 4, shape).to(device, torch.float16)


@pytest.fixture(params=FUNCTIONS)
def case(request, device):
    """The function has been called on its tensors, so that the library remembers them."""
    torch.manual_seed(0)
    function, x, w = FUNCTIONS[request.param], integers(device, 2, 6, 8), integers(device, 4, 3, 8)
    return SimpleNamespace(function=function, x=x, w=w, y=function(x, w))


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_computes_on_new_values(case, device, tracer):
    traced = TRACERS[tracer](case.function, case.x, case.w)
    x, w = integers(device, *case.x.shape), integers(device, *case.w.shape)
    assert torch.equal(traced(x, w), case.function(x, w))


@pytest.mark.parametrize("name", ["conv", "transpose"])
def test_an_export_keeps_its_extents_free(device, name):
    function, x, w = FUNCTIONS[name], integers(device, 2, 16, 8), integers(device, 4, 3, 8)
    free = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    exported = torch.export.export(Calls(function), (x, w), dynamic_shapes=(free, None)).module()
    x = integers(device, 3, 21, 8)
    assert torch.equal(exported(x, w), function(x, w))


def test_fake_tensors_give_the_shape_and_launch_nothing(case, launches):
    launches.clear()
    with torch._subclasses.FakeTensorMode() as mode:
        y = case.function(mode.from_tensor(case.x), mode.from_tensor(case.w))
    assert (y.shape, y.stride(), y.dtype, launches) == (case.y.shape, case.y.stride(), case.y.dtype, [])


def test_modes_see_the_call(case):
    class Dispatch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return func(*args, **kwargs or {})

    class Function(torch.overrides.TorchFunctionMode):
        __torch_function__ = Dispatch.__torch_dispatch__

    for mode in (Dispatch, Function):
        seen = []
        with mode():
            y = case.function(case.x, case.w)
        assert torch.equal(y, case.y)
        assert sum(name.startswith("convbench.") for name in seen) == 1


@pytest.mark.parametrize("traced", [False, True])
def test_tangents_and_the_derivatives_of_torch_func_are_refused(case, traced):
    function, x, w = make_fx(case.function)(case.x, case.w) if traced else case.function, case.x, case.w
    with forward_ad.dual_level():
        assert torch.equal(function(x, w), case.y)
        with pytest.raises(InputError, match="has a tangent"):
            function(forward_ad.make_dual(x, x), w)
    with pytest.raises(InputError, match="has a tangent"):
        torch.func.jvp(lambda w: function(x, w), (w,), (w,))
    with pytest.raises(InputError, match="requires grad"):
        torch.func.grad(lambda x: function(x, w).sum())(x)


@pytest.mark.parametrize("inner", [lambda f: f, torch.func.functionalize])
def test_a_call_on_constants_works_inside_a_derivative(case, inner):
    def scaled(scale):
        return scale * inner(case.function)(case.x, case.w)

    one = case.x.new_ones(())
    assert torch.equal(torch.func.jvp(scaled, (one,), (one,))[1], case.y)
    assert torch.func.grad(lambda scale: scaled(scale).flatten()[-1])(one) == case.y.flatten()[-1]


def test_bad_input_is_refused_while_tracing(device):
    x, w = integers(device, 2, 6, 8), integers(device, 4, 3, 8)
    with pytest.raises(InputError, match="out: expected the shape"):
        make_fx(lambda x: convbench.conv(x[:1], w, out=x.new_empty(2, 4, 4)))(x)
    with pytest.raises(InputError, match="has 4 channels"):
        make_fx(lambda x: convbench.conv(x[..., :4], w))(x)


def test_a_first_call_loads_no_adapter_and_may_be_compiled():
    code = """
import sys, torch, convbench
from convbench.library.arrays import arrays_for
arrays_for(torch.Tensor)
assert not {"convbench.torch", "convbench.library.torch_operators", "torch._dynamo"} & set(sys.modules)
x = torch.ones(2, 6, 8, device="meta")
assert torch.compile(lambda x: convbench.conv(x, x), backend="eager", fullgraph=True)(x).shape == (2, 1, 2)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert not done.returncode, done.stderr
