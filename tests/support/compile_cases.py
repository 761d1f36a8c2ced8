"""What the compile backend must do on any device: its tests run this on the CPU and on a GPU.

The fixture `device` says where. Each model is held against its own eager run.
"""

import copy
from functools import partial
from itertools import pairwise

import pytest

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional

from convbench.torch import compile_report  # noqa: E402

CLOSE = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float32: 5e-3}  # of the largest value
CHANNELS = 16


class Model(nn.Module):
    """Calls `function(self, x)`. Its BatchNorms have statistics and parameters that change the values."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)
        for name, tensor in self.state_dict().items():
            if name.startswith("norm") and tensor.is_floating_point():
                tensor.uniform_(0.5, 1.5)

    def forward(self, x):
        return self.function(self, x)


def conv(kind=nn.Conv2d, **options):
    return kind(CHANNELS, CHANNELS, **{"kernel_size": 3, "padding": 1} | options)


def usual(function, **norm):
    """With a `conv`, an `other` one that has no bias, a `norm`, and a number `each` channel."""
    each = nn.Parameter(torch.rand(CHANNELS, 1, 1) + 0.5)
    return Model(function, conv=conv(), other=conv(bias=False), norm=nn.BatchNorm2d(CHANNELS, **norm), each=each)


def fused():
    """What each convolution that was taken computes besides."""
    return [" ".join(each.fused) for each in compile_report().taken]


def agree(actual, expected, close=None):
    for a, e in zip(*(each if isinstance(each, list | tuple) else [each] for each in (actual, expected)), strict=True):
        torch.testing.assert_close(a, e, rtol=0, atol=(close or CLOSE[e.dtype]) * e.abs().max().item())


def step(model, x, dtype=None):
    """A training step's output and gradients. `dtype` is autocast's."""
    x = x.clone().requires_grad_()
    with torch.autocast(x.device.type, dtype, enabled=dtype is not None):
        y = model(x)
    wanted = [x, *(each for each in model.parameters() if each.requires_grad)]
    gradients = torch.autograd.grad(y.float().square().sum(), wanted, allow_unused=True)
    return [y, *(each for each in gradients if each is not None)]


def twice(y, first, second):
    return first(y), second(y)


EPILOGUES = {
    "BatchNorm, residual, activation": (
        lambda m, x: functional.relu(m.norm(m.other(m.conv(x))) + x, inplace=True),
        ["bias", "scale bias residual relu"],
    ),
    "residual after": (lambda m, x: x + functional.silu(m.norm(m.conv(x))), ["scale bias silu residual after"]),
    "residual is the input": (lambda m, x: m.other(x) + x, ["residual"]),
    "two meet in an add": (lambda m, x: (m.conv(x) + m.other(x)).relu(), ["bias", "residual relu"]),
    "output read twice": (lambda m, x: twice(m.other(x), torch.relu, torch.tanh), [""]),
    "output read twice by one step": (lambda m, x: (y := m.other(x)) + y, [""]),
    "output read after its activation": (lambda m, x: (y := m.norm(m.conv(x))).relu() + y, ["scale bias"]),
    "output returned too": (lambda m, x: (y := m.other(x), m.norm(y)), [""]),
    "with and without BatchNorm": (lambda m, x: (m.norm(m.conv(x)), m.conv(-x)), ["scale bias", "bias"]),
    "BatchNorm after the activation": (lambda m, x: m.norm(m.other(x).relu()), ["relu"]),
    "BatchNorm after the residual": (lambda m, x: m.norm(m.other(x) + x), ["residual"]),
    "constant added": (lambda m, x: (m.other(x) + 3).relu(), ["bias relu"]),
    "channel terms": (lambda m, x: (m.conv(x) - m.each) / m.each * 0.5, ["scale bias"]),
    "subtracted from a constant": (lambda m, x: 1 - m.other(x), [""]),
    "broadcast over the batch": (lambda m, x: m.other(x) + x[:1], [""]),
    "broadcast over the pixels": (lambda m, x: m.other(x) + x[:, :, :1, :1], [""]),
    "broadcast over the channels": (lambda m, x: m.other(x) + x[:, :1], [""]),
    "output is broadcast": (lambda m, x: m.other(x[:1]) + x, [""]),
    "add with alpha": (lambda m, x: torch.add(m.other(x), x, alpha=2), [""]),
    "residual of a wider dtype": (lambda m, x: m.other(x) + x.float() * 1.1, [""]),
    "residual is a slice": (lambda m, x: m.other(x) + torch.cat([x, -x], 1)[:, 8:24], ["residual"]),
    "residual is transposed": (lambda m, x: m.other(x[..., :9]) + x[..., :9].transpose(2, 3), ["residual"]),
    "a clamp that is no ReLU6": (lambda m, x: m.other(x).clamp(-0.1, 0.1), [""]),
}
ACTIVATIONS = {
    "relu6": nn.ReLU6(),
    "leaky_relu": nn.LeakyReLU(0.3),
    "gelu": nn.GELU(),
    "gelu_tanh": nn.GELU("tanh"),
    "hardswish": nn.Hardswish(),
    "sigmoid": nn.Sigmoid(),
    "tanh": nn.Tanh(),
}


def joined(first, second):
    return torch.cat([first, second], 1)


def read_by_a_convolution(m, y):
    return functional.conv2d(y, joined(m.other.weight, m.conv.weight))


def skip_connection(m, x):
    skip = m.conv(x).relu()
    return read_by_a_convolution(m, joined(skip, m.other(functional.max_pool2d(skip, 3, 1, 1))))


def scattered_into(m, x):
    part = m.conv(x)
    whole = joined(part, m.other(x))
    return part.index_fill(2, torch.tensor([1], device=x.device), 5) + 1, whole + 1


# Each with the number of convolutions that write into it.
CONCATENATIONS = {
    "of convolutions": (lambda m, x: joined(m.conv(x).relu(), m.other(x)), 2),
    "with a part that is read before": (skip_connection, 2),
    "with a part that reads the other": (lambda m, x: joined(y := m.conv(x), m.other(y) + y).sin(), 2),
    "with a part of Inductor's": (lambda m, x: read_by_a_convolution(m, joined(x.sin(), m.conv(x))), 1),
    "twice": (lambda m, x: (joined(y := m.conv(x), m.other(x)), read_by_a_convolution(m, joined(-x, y))), 2),
    "of one part with itself": (lambda m, x: joined(y := m.conv(x), y), 0),
    "with a part that is returned": (lambda m, x: (y := m.conv(x), joined(y, m.other(x))), 0),
    "with a part that is changed": (scattered_into, 0),
    "along the batch": (lambda m, x: torch.cat([m.conv(x), m.other(x)]), 0),
}
# Each with the extents of its input.
LAYERS = {
    "1D, dilated": (partial(conv, nn.Conv1d, dilation=2), (40,)),
    "3D, strided": (partial(conv, nn.Conv3d, stride=(1, 2, 2)), (4, 9, 10)),
    "transposed": (partial(conv, nn.ConvTranspose2d, stride=2, output_padding=1, groups=2), (9, 10)),
    "transposed 1D": (partial(conv, nn.ConvTranspose1d, kernel_size=8, stride=4, padding=2), (40,)),
    "depthwise, uneven padding": (partial(conv, kernel_size=4, padding="same", groups=CHANNELS), (9, 10)),
}


class OnAnyDevice:
    @pytest.fixture
    def ready(self, device):
        """Gives a model on the device, its compiled twin, and an input."""

        def prepared(model, size=(9, 10), dtype=torch.float16, training=False, **options):
            model = model.train(training).to(device, dtype)
            compiled = torch.compile(copy.deepcopy(model), backend="convbench", fullgraph=True, **options)
            return model, compiled, torch.randn(2, CHANNELS, *size).to(device, dtype)

        torch.manual_seed(0)
        return prepared

    @pytest.mark.parametrize(("function", "expected"), EPILOGUES.values(), ids=EPILOGUES)
    @torch.no_grad()
    def test_what_follows_a_convolution_is_fused_only_where_that_is_the_same(self, ready, ran, function, expected):
        model, compiled, x = ready(usual(function))
        agree(compiled(x), model(x))
        assert fused() == expected
        assert len(ran) == len(expected)

    @pytest.mark.parametrize(("function", "expected"), CONCATENATIONS.values(), ids=CONCATENATIONS)
    @torch.no_grad()
    def test_convolutions_write_into_a_concatenation(self, ready, launches, function, expected):
        model, compiled, x = ready(usual(function))
        agree(compiled(x), model(x))
        assert sum(each.case.y_pitch > CHANNELS for each in launches) == expected

    def test_a_concatenation_in_training(self, ready, launches):
        model, compiled, x = ready(usual(lambda m, x: read_by_a_convolution(m, joined(x.sin(), m.conv(x)))))
        agree(step(compiled, x), step(model, x))
        assert launches[0].case.y_pitch == 2 * CHANNELS

    @torch.no_grad()
    def test_activations_are_fused(self, ready):
        def each_activation(m, x):
            return [activation(m.other(x * (3 + index))) for index, activation in enumerate(ACTIVATIONS.values())]

        model, compiled, x = ready(usual(each_activation))
        agree(compiled(x), model(x))
        assert fused() == list(ACTIVATIONS)

    @pytest.mark.parametrize(
        ("norm", "training", "expected"),
        [({"affine": False}, False, "scale bias relu"), ({"track_running_stats": False}, False, ""), ({}, True, "")],
    )
    @torch.no_grad()
    def test_batch_norm_is_fused_only_with_fixed_statistics(self, ready, norm, training, expected):
        model, compiled, x = ready(usual(lambda m, x: m.norm(m.other(x)).relu(), **norm), training=training)
        agree(compiled(x), model(x))
        agree(list(compiled.state_dict().values()), list(model.state_dict().values()), CLOSE[torch.float16])
        assert fused() == [expected]

    @pytest.mark.parametrize("norm_dtype", [torch.float16, torch.float32])
    @torch.no_grad()
    def test_layers_of_one_recipe_share_their_scales_vector(self, ready, launches, norm_dtype):
        widths, eps = (CHANNELS, 5, 24, 8, 8), (0.5, 0.5, 2.0, 0.5)
        convs = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise(widths))
        norms = nn.ModuleList(nn.BatchNorm2d(width, each) for width, each in zip(widths[1:], eps, strict=True))

        def chain(m, x):
            for layer, norm in zip(m.convs, m.norms, strict=True):
                x = norm(layer(x))
            return x

        model, compiled, x = ready(Model(chain, convs=convs, norms=norms))
        for each in (model, compiled):
            each.norms.to(norm_dtype)
        for _ in range(2):
            agree(compiled(x), model(x))
            for each in (model, compiled):
                each.norms[1].running_var.mul_(3)
        first, second, _, last = (launch.tensors.scale for launch in launches[:4])
        assert (second - first, last - second) == (4 * 5, 4 * 24)

    @torch.no_grad()
    def test_updated_weights_count(self, ready):
        model, compiled, x = ready(usual(lambda m, x: m.other(m.norm(m.conv(x)))))
        before = compiled(x)
        for each in (model, compiled):
            each.conv.weight.neg_()
            each.other.weight.data.mul_(2)
            each.norm.running_mean.add_(1)
        agree(compiled(x), model(x))
        assert not torch.allclose(compiled(x), before)

    @torch.no_grad()
    def test_a_graph_may_write_to_what_its_convolutions_read(self, ready):
        def writing(m, x):
            y = m.conv(x)
            m.conv.weight.mul_(2)
            x.add_(1)
            return (y + m.conv(x)).relu()

        model, compiled, x = ready(usual(writing))
        twin_x = x.clone()
        for _ in range(2):
            agree([compiled(x), x], [model(twin_x), twin_x])

    @pytest.mark.parametrize(("layer", "size"), LAYERS.values(), ids=LAYERS)
    @pytest.mark.filterwarnings("ignore:Using padding='same'")
    def test_each_kind_of_layer_is_taken_with_its_gradients(self, ready, ran, layer, size):
        model, compiled, x = ready(Model(lambda m, x: m.conv(x).tanh(), conv=layer()), size)
        agree(step(compiled, x), step(model, x))
        assert sorted(each.problem.direction for each in compile_report().taken) == ["dgrad", "forward", "wgrad"]
        assert len(ran) == 3

    def test_a_training_step_under_autocast(self, ready):
        def block(m, x):
            return m.conv(functional.max_pool2d(m.norm(m.other(x)).tanh() + x, 1))

        model, compiled, x = ready(usual(block), dtype=torch.float32, training=True)
        agree(step(compiled, x, torch.bfloat16), step(model, x, torch.bfloat16), CLOSE[torch.bfloat16])
        assert [(each.layer, each.problem.dtype) for each in compile_report().taken] == [
            (layer, "bf16") for layer in ("other", "conv", "conv", "conv", "other", "other")
        ]

    def test_a_frozen_weight_gets_no_gradient_and_its_bias_does(self, ready):
        model = usual(lambda m, x: m.conv(x))
        model.conv.weight.requires_grad_(False)
        model, compiled, x = ready(model)
        agree(step(compiled, x), step(model, x))
        assert [each.problem.direction for each in compile_report().decisions] == ["forward", "dgrad"]

    @torch.no_grad()
    def test_a_functional_call_with_computed_weights_and_its_own_padding(self, ready):
        def causal(m, x):
            return functional.conv2d(functional.pad(x, (2, 0, 1, 1)), m.conv.weight * x.mean(), m.conv.bias)

        model, compiled, x = ready(usual(causal))
        agree(compiled(x), model(x))
        [taken] = compile_report().taken
        assert (taken.problem.padding, taken.problem.padding_end) == ((1, 2), (1, 0))

    @torch.no_grad()
    def test_what_no_problem_expresses_is_left_with_a_reason(self, ready, ran):
        model, compiled, x = ready(usual(lambda m, x: m.conv(x)), dtype=torch.float64)
        torch.testing.assert_close(compiled(x), model(x))
        assert not ran
        [line] = [line for line in str(compile_report()).splitlines() if line.startswith("conv ")]
        assert "PyTorch: no problem expresses it" in line
        assert "float64" in line

    @pytest.mark.parametrize("allowed", [True, False])
    @torch.no_grad()
    def test_the_tf32_flag_is_honoured(self, ready, launches, monkeypatch, allowed):
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", allowed)
        model, compiled, x = ready(usual(lambda m, x: m.conv(x)), dtype=torch.float32)
        agree(compiled(x), model(x), None if allowed else 1e-5)
        assert [each.case.problem.dtype for each in launches] == ["tf32" if allowed else "f32"]

    @pytest.mark.parametrize("training", [False, True])
    def test_one_graph_serves_every_batch_and_length(self, ready, ran, training):
        layers = {"conv": conv(nn.Conv1d), "other": conv(nn.ConvTranspose1d, stride=2)}
        model = Model(lambda m, x: m.other(m.conv(x).tanh() + x), **layers)
        model, compiled, x = ready(model, (300,), dynamic=True)
        run = step if training else torch.no_grad()(lambda model, x: model(x))
        agree(run(compiled, x), run(model, x))
        with torch.compiler.set_stance("fail_on_recompile"):
            for batch, length in (3, 17), (5, 1000), (2, 301):
                x = torch.randn(batch, CHANNELS, length).to(x)
                agree(run(compiled, x), run(model, x))
        assert len(ran) == 4 * (6 if training else 2)
