"""The library's calls under PyTorch's autograd, against PyTorch's own convolutions in fp64."""

from dataclasses import replace
from functools import partial

import pytest
from library_cases.calls import call_for, layer

import convbench
from convbench.errors import InputError
from convbench.problem_values import WORDS

torch = pytest.importorskip("torch")

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.nn import functional  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

SLOPE = 0.25
ACTIVATIONS = {name: getattr(functional, name, None) for name in WORDS["activation"]} | {
    "none": lambda z: z,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}

PLAIN = layer(dtype="f32", in_channels=8, out_channels=16, size=(7, 6), stride=2, groups=2)
TRANSPOSED = replace(PLAIN, size=(4, 3), transposed=True, output_padding=(1, 0))
LAYERS = (
    PLAIN,
    TRANSPOSED,
    layer(dtype="f32", in_channels=3, out_channels=5, size=(12,), stride=3, dilation=2, padding=0, padding_end=3),
    layer(dtype="f32", in_channels=4, out_channels=4, groups=4, size=(3, 4, 5), kernel=(1, 2, 3), padding="same"),
    layer(dtype="f32", in_channels=6, out_channels=3, groups=3, size=(5,), dilation=2, padding_end=0, transposed=True),
)


def summary(problem):
    return problem.summary


def pytorchs(problem, tensors, negative_slope=0.01):
    """The same layer from PyTorch's own operations, with shapes channels last."""
    p, x, w = problem, tensors["x"].movedim(-1, 1), tensors["w"].movedim(-1, 1)
    ends = [end for pair in zip(p.padding[::-1], p.padding_end[::-1], strict=True) for end in pair]
    x = x if p.transposed else functional.pad(x, ends)
    z = torch.convolution(x, w, None, p.stride, [0] * p.rank, p.dilation, p.transposed, p.output_padding, p.groups)
    z = functional.pad(z, [-end for end in ends]) if p.transposed else z
    z = z.movedim(1, -1) * tensors.get("scale", 1) + tensors.get("bias", 0)
    z = z + tensors["residual"] if p.residual == "before" else z
    y = functional.leaky_relu(z, negative_slope) if p.activation == "leaky_relu" else ACTIVATIONS[p.activation](z)
    return y + tensors["residual"] if p.residual == "after" else y


def ours(problem, tensors, **more):
    return call_for(problem, tensors, **more)[0]


def drawn(shape, dtype=torch.float32, device="cpu"):
    """Multiples of a half, so that the sums of a small layer are exact even in 16 bits."""
    return (torch.randint(-2, 3, shape) / 2).to(device, dtype)


def leaves(problem, scale=False, needed=None, device="cpu"):
    """A layer's inputs, by role. The scale and the bias are f32. All require grad, or else the `needed` ones."""
    torch.manual_seed(0)
    dtype = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}[problem.dtype]
    shapes = {each.role: each.shape for each in problem.operands if not each.written}
    shapes |= {"scale": (problem.out_channels,)} if scale else {}
    tensors = {role: drawn(shape, dtype if len(shape) > 1 else torch.float32, device) for role, shape in shapes.items()}
    if "bias" in tensors:
        tensors["bias"] += 1 / 16  # off the activations' corners
    return {role: each.requires_grad_(needed is None or role in needed) for role, each in tensors.items()}


def in_fp64(tensors):
    return {role: each.detach().cpu().double().requires_grad_(each.requires_grad) for role, each in tensors.items()}


def assert_close(actual, exact, dtype):
    """To a few roundings of the largest value, and what PyTorch's own activations lose in fp32."""
    bound = (4 * torch.finfo(dtype).eps + 1e-6) * max(1.0, exact.detach().abs().max().item())
    torch.testing.assert_close(actual.cpu().double(), exact, rtol=0, atol=bound)


def check(problem, tensors, function=None, dy=None, **more):
    """The output and all gradients are PyTorch's."""
    y, twins = (function or partial(ours, problem, **more))(tensors), in_fp64(tensors)
    exact = pytorchs(problem, twins, **more)
    dy = drawn(y.shape, y.dtype, y.device) if dy is None else dy
    assert y.dtype == tensors["x"].dtype
    assert_close(y, exact, y.dtype)
    y.backward(dy)
    exact.backward(dy.cpu().double())
    for role, tensor in tensors.items():
        if tensor.requires_grad:
            assert_close(tensor.grad, twins[role].grad, y.dtype)


def directions(launches):
    return " ".join(each.case.problem.direction for each in launches)


@pytest.fixture
def cpu(torch_kit):
    yield
    torch.compiler.reset()


@pytest.mark.usefixtures("cpu")
class TestOnStandIns:
    @pytest.mark.parametrize("problem", LAYERS, ids=summary)
    def test_a_layer_takes_three_launches(self, launches, problem):
        check(problem, leaves(problem))
        expected = [problem, replace(problem, direction="dgrad", bias=False), replace(problem, direction="wgrad")]
        assert [each.case.problem for each in launches] == expected

    @pytest.mark.parametrize("scale", ["none", "frozen", "trained"])
    @pytest.mark.parametrize("residual", WORDS["residual"])
    @pytest.mark.parametrize("activation", WORDS["activation"])
    def test_every_epilogue(self, activation, residual, scale):
        for base, dtype in ((PLAIN, "f32"), (TRANSPOSED, "f16")):
            problem = replace(base, dtype=dtype, activation=activation, residual=residual)
            needed = None if scale == "trained" else ("x", "w", "bias", "residual")
            check(problem, leaves(problem, scale != "none", needed), negative_slope=SLOPE)

    @pytest.mark.parametrize("slope", [0, -0.5])
    def test_a_slope_that_hides_the_sign(self, slope):
        problem = replace(PLAIN, activation="leaky_relu")
        check(problem, leaves(problem), negative_slope=slope)

    @pytest.mark.parametrize(
        ("activation", "residual", "needed", "fused"),
        [
            ("relu", "before", "x w bias residual", "relu before bias scale"),
            ("none", "after", "x w bias residual", "none after bias scale"),
            ("relu", "after", "x w bias residual", "relu none bias scale"),
            ("gelu", "before", "x w bias residual", "none before bias scale"),
            ("relu", "before", "scale", "none none"),
            ("gelu", "after", "", "gelu after bias scale"),
        ],
    )
    def test_the_kernel_fuses_up_to_what_the_backward_pass_needs(self, launches, activation, residual, needed, fused):
        problem = replace(PLAIN, activation=activation, residual=residual)
        ours(problem, leaves(problem, True, needed.split()))
        [launch] = launches
        terms = [role for role in ("bias", "scale") if hasattr(launch.tensors, role)]
        residual = launch.case.problem.residual
        assert [launch.case.problem.activation, residual, *terms] == fused.split()

    @pytest.mark.parametrize(
        ("needed", "launched", "saved"),
        [
            ("x", "forward dgrad", "w"),
            ("w", "forward wgrad", "x"),
            ("w bias", "forward wgrad", "x"),
            ("bias", "forward", ""),
            ("residual", "forward", ""),
        ],
    )
    def test_only_what_is_needed_is_saved_and_computed(self, launches, needed, launched, saved):
        problem, kept = replace(PLAIN, residual="before"), []
        tensors = leaves(problem, needed=needed.split())

        def watched(tensors):
            with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each):
                return ours(problem, tensors)

        check(problem, tensors, watched)
        assert directions(launches) == launched
        assert launches[-1].case.problem.bias == ("bias" in needed or launched == "forward")
        assert [each.shape for each in kept] == [tensors[role].shape for role in saved.split()]

    @pytest.mark.parametrize(
        "laid_out",
        [
            lambda dy: dy[0, 0, 0, 0].expand(dy.shape),
            lambda dy: dy[0, 0, 0].expand(dy.shape),
            lambda dy: dy.movedim(-1, 1).contiguous().movedim(1, -1),
            lambda dy: dy.transpose(1, 2).contiguous().transpose(1, 2),
            lambda dy: torch.cat([dy, dy], -1)[..., 3:19],
        ],
        ids=["as from sum", "one pixel", "channels first", "permuted", "slice"],
    )
    def test_dy_may_lie_in_any_way(self, laid_out):
        check(PLAIN, leaves(PLAIN), dy=laid_out(drawn(PLAIN.y_shape)))

    def test_a_sum_of_many_pixels_stays_f32_for_an_f32_bias(self):
        problem = replace(PLAIN, dtype="f16")
        for needed in (["bias"], ["w", "bias"]):
            tensors = leaves(problem, needed=needed)
            ours(problem, tensors).backward(torch.full(problem.y_shape, 4096, dtype=torch.float16))
            assert tensors["bias"].grad.tolist() == [4096 * problem.pixels] * problem.out_channels

    def test_terms_of_16_bits_get_gradients_of_16_bits(self):
        problem = replace(PLAIN, dtype="bf16")
        for scale in (False, True):
            tensors = {role: each.detach().bfloat16().requires_grad_() for role, each in leaves(problem, scale).items()}
            check(problem, tensors)

    def test_the_residual_may_be_x_and_the_output_may_change_in_place(self):
        problem = replace(PLAIN, out_channels=8, stride=1, residual="before")
        tensors = leaves(replace(problem, residual="none"))
        twins = in_fp64(tensors)
        for function, each in ((ours, tensors), (pytorchs, twins)):
            function(problem, each | {"residual": each["x"]}).relu_().sum().backward()
        assert_close(tensors["x"].grad, twins["x"].grad, torch.float32)

    def test_an_empty_batch_gives_the_weights_zeros(self, launches):
        tensors = leaves(TRANSPOSED)
        ours(TRANSPOSED, tensors | {"x": tensors["x"][:0]}).sum().backward()
        assert [each.grad.count_nonzero() for each in tensors.values()] == [0, 0, 0]
        assert not launches

    @pytest.mark.parametrize("activation", ["none", "relu", "leaky_relu", "tanh", "silu"])
    @pytest.mark.parametrize("scale", [False, True])
    @pytest.mark.parametrize("base", [PLAIN, TRANSPOSED], ids=summary)
    def test_gradients_have_gradients(self, base, scale, activation):
        problem = replace(base, activation=activation, residual="before")
        tensors, results = leaves(problem, scale), []
        for function, each in ((ours, tensors), (pytorchs, in_fp64(tensors))):
            inputs = list(each.values())
            first = torch.autograd.grad(function(problem, each).square().sum(), inputs, create_graph=True)
            results.append(torch.autograd.grad(sum(gradient.square().sum() for gradient in first), inputs))
        for actual, exact in zip(*results, strict=True):
            torch.testing.assert_close(actual.double(), exact, rtol=0, atol=1e-5 * exact.abs().max().item())

    @pytest.mark.filterwarnings("ignore:Input #. requires gradient and is not a double")
    @pytest.mark.parametrize("transposed", [False, True])
    @pytest.mark.parametrize("direction", ["dgrad", "wgrad"])
    def test_the_gradient_calls_are_differentiable_too(self, direction, transposed):
        """They are linear in each input, so a difference over a whole step is exact."""
        shape = {"in_channels": 2, "out_channels": 4, "groups": 2, "size": (4,), "stride": 2}
        problem = layer(**shape, dtype="f32", direction=direction, transposed=transposed)
        tensors = leaves(problem)

        def function(*inputs):
            return tuple(call_for(problem, dict(zip(tensors, inputs, strict=True))))

        assert torch.autograd.gradcheck(function, list(tensors.values()), eps=1, atol=1e-6, rtol=0)

    @pytest.mark.parametrize(("backend", "dynamic"), [("eager", False), ("aot_eager", False), ("aot_eager", True)])
    @pytest.mark.parametrize(
        ("problem", "scale"),
        [
            (replace(PLAIN, activation="relu", residual="before"), False),
            (replace(TRANSPOSED, dtype="f16", activation="silu", residual="after"), True),
        ],
        ids=["fused", "unfused"],
    )
    def test_a_compiled_call_has_the_same_gradients(self, launches, problem, scale, backend, dynamic):
        problem = replace(problem, batch=7, size=(9, 11))  # torch.compile ties extents that are equal by chance
        function = convbench.conv_transpose if problem.transposed else convbench.conv
        more = {"output_padding": problem.output_padding} if problem.transposed else {}
        more |= {"activation": problem.activation, "residual_after": problem.residual == "after"}

        @torch.compile(backend=backend, fullgraph=True, dynamic=dynamic)
        def compiled(tensors):
            return function(**tensors, stride=2, padding=1, groups=2, **more)

        check(problem, leaves(problem, scale), compiled)
        assert directions(launches) == "forward dgrad wgrad"
        if dynamic:
            larger = replace(problem, batch=5, size=(14, 12))
            with torch.compiler.set_stance("fail_on_recompile"):
                check(larger, leaves(larger, scale), compiled)

    @pytest.mark.parametrize(
        "wrapped",
        [
            lambda f, tensors: make_fx(f)(tensors),
            lambda f, tensors: make_fx(f, pre_dispatch=True)(tensors),
            lambda f, _: lambda tensors: torch.vmap(lambda x: f(tensors | {"x": x}))(tensors["x"][None])[0],
            lambda f, _: torch.func.functionalize(f),
            lambda f, _: partial(torch.utils.checkpoint.checkpoint, f, use_reentrant=False),
        ],
        ids=["make_fx", "make_fx pre-dispatch", "vmap", "functionalize", "checkpoint"],
    )
    @pytest.mark.parametrize("activation", ["relu", "gelu"])
    def test_a_trace_or_a_transform_keeps_the_gradients(self, wrapped, activation):
        problem = replace(PLAIN, activation=activation)
        check(problem, leaves(problem), wrapped(lambda tensors: ours(problem, tensors), leaves(problem)))

    @pytest.mark.parametrize("traced", [False, True])
    @pytest.mark.parametrize("role", ["x", "bias", "y"])
    def test_out_is_not_differentiable(self, launches, role, traced):
        tensors = leaves(PLAIN, needed=[role]) | {"y": torch.zeros(PLAIN.y_shape, requires_grad=role == "y")}
        function = make_fx(lambda each: ours(PLAIN, each)) if traced else partial(ours, PLAIN)
        with pytest.raises(InputError, match=f"{role.replace('y', 'out')} requires grad, and a call with `out`"):
            function(tensors)
        assert not launches

    @pytest.mark.parametrize("traced", [False, True])
    @pytest.mark.parametrize("role", ["scale", "bias", "residual"])
    def test_what_pytorch_would_broadcast_is_refused(self, role, traced):
        problem = replace(PLAIN, activation="relu", residual="after")
        tensors = leaves(problem, scale=True)
        function = make_fx(lambda each: ours(problem, each)) if traced else partial(ours, problem)
        with pytest.raises(InputError, match=f"{role}.* the shape"):
            function(tensors | {role: tensors[role][:1]})


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch with CUDA")
class TestOnGpu:
    @pytest.mark.parametrize(
        ("problem", "scale"),
        [
            (layer(stride=2, activation="relu", residual="before"), False),
            (layer(dtype="bf16", groups=64, activation="gelu"), False),
            (layer(out_channels=32, kernel=4, stride=2, transposed=True, activation="silu", residual="after"), True),
            *((problem, False) for problem in LAYERS[1:]),
        ],
        ids=lambda each: getattr(each, "summary", ""),
    )
    def test_gradients_are_pytorchs(self, problem, scale):
        check(problem, leaves(problem, scale, device="cuda"))

    def test_a_compiled_step_has_the_gradients_of_an_eager_one(self):
        def step(x, w, bias):
            y = convbench.conv(x, w, bias, stride=2, padding=1, activation="relu")
            return convbench.conv_transpose(y, w, stride=2, padding=1).float().sum()

        inputs = list(leaves(layer(), device="cuda").values())
        eager = torch.autograd.grad(step(*inputs), inputs)
        compiled = torch.autograd.grad(torch.compile(step, backend="aot_eager", fullgraph=True)(*inputs), inputs)
        torch.compiler.reset()
        assert all(map(torch.equal, compiled, eager))
