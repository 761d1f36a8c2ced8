"""What follows an ONNX Conv becomes part of its problem."""

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner

from convbench.cli import main
from convbench.formats.importers.onnx_dataflow import Dataflow
from convbench.formats.importers.onnx_model import import_onnx
from convbench.formats.sweep_file import read_sweep

# The channels equal the width, so that a constant along the wrong axis still broadcasts.
INPUTS = "float[2,4,5,4] x, float[4,4,1,1] w, float[2,4,5,4] r, float[1,4,5,4] one_image, float[4,1,1] gate, bool flag"
NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "three": 3, "six": 6, "root2": 2**0.5, "cubic": 0.044715, "quick": 1.702}
NUMBERS |= {"root2_pi": (2 / np.pi) ** 0.5}
SHAPES = {"k": (4,), "k11": (4, 1, 1), "nk11": (1, 4, 1, 1), "whole": (2, 4, 5, 4), "deeper": (1, 1, 1, 1, 1)}
NORM = "BatchNormalization(c, k, k, k, k)"
GELU = "a = Div(c, root2)  b = Erf(a)  d = Add(b, one)  e = Mul(c, d)  y = Mul(e, half)"
GELU_TANH = """a = Pow(c, three)  b = Mul(cubic, a)  d = Add(c, b)  e = Mul(root2_pi, d)  f = Tanh(e)  g = Add(one, f)
    h = Mul(half, c)  y = Mul(h, g)"""
HARDSWISH = "a = Add(c, three)  b = Clip(a, zero, six)  d = Div(b, six)  y = Mul(d, c)"


@pytest.fixture
def save(tmp_path):
    def save(body, opset=20, outputs="y", element="float"):
        """`body` follows c = Conv(x, w)."""
        graph = f"g ({INPUTS.replace('float', element)}) => ({outputs}) {{ c = Conv(x, w)  {body} }}"
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "custom": 1]> {graph}')
        data_type = onnx.TensorProto.DataType.Value(element.upper())
        constants = NUMBERS | {name: np.ones(shape) for name, shape in SHAPES.items()}
        for name, value in constants.items():
            tensor = onnx.helper.make_tensor(name, data_type, np.shape(value), np.ravel(value).astype(float).tolist())
            model.graph.initializer.append(tensor)
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save


def epilogues(path):
    """Each problem's, in words such as `bias relu residual_before`."""
    problems = import_onnx(path).with_layout("channels_last").problems  # the layout that `variant` does not name
    return [f"{'bias' * problem.bias} {problem.variant}".strip() for problem in problems]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"y = {NORM}", "bias"),
        ("y = Add(k11, c)", "bias"),
        ("a = Mul(c, nk11)  b = Div(a, six)  y = Relu(b)", "relu"),
        ("a = Sub(one, c)  y = Relu(a)", "bias relu"),
        ("s = Sqrt(k11)  a = Sub(c, s)  y = Relu(a)", "bias relu"),
        ("a = Identity(c)  b = Cast <to = 1> (a)  y = Relu(b)", "relu"),
        ("y = Add(r, c)", "residual_before"),
        ("y = Add(c, x)", "residual_before"),
        (f"a = {NORM}  b = Add(a, r)  y = Relu(b)", "bias relu residual_before"),
        ("a = Add(c, r)  b = Add(a, k11)  y = Relu(b)", "bias relu residual_before"),
        ("a = Sigmoid(c)  b = Mul(c, a)  y = Add(r, b)", "silu residual_after"),
    ],
)
def test_what_fits_is_folded(save, body, expected):
    assert epilogues(save(body)) == [expected]


@pytest.mark.parametrize(
    "step",
    [
        *("Add(c, one_image)", "Add(c, gate)", "Mul(c, gate)", "Add(c, whole)", "Add(c, k)", "Add(c, deeper)"),
        *("Add(c, c)", "Sub(c, r)", "Mul(c, r)", "Div(k11, c)", "Cast <to = 10> (c)", "custom.Relu(c)"),
        "BatchNormalization <training_mode = 1> (c, k, k, k, k)",
    ],
)
def test_folding_stops_at_what_does_not_fit(save, step):
    assert epilogues(save(f"a = {step}  y = Sigmoid(a)")) == [""]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Add(c, r)  b = Mul(a, k11)  y = Relu(b)", "residual_before"),
        ("a = Add(c, r)  b = Sub(k11, a)  y = Relu(b)", "residual_before"),
        ("a = Add(c, r)  b = Add(a, x)  y = Relu(b)", "residual_before"),
        ("a = Add(c, r)  b = Relu(a)  y = Add(b, x)", "relu residual_before"),
        ("a = Relu(c)  b = BatchNormalization(a, k, k, k, k)  y = Add(b, r)", "relu"),
        ("a = Relu(c)  b = Tanh(a)  y = Add(b, r)", "relu"),
        ("a = Tanh(c)  b = Add(a, r)  y = Relu(b)", "tanh residual_after"),
    ],
)
def test_folding_keeps_the_kernels_order(save, body, expected):
    assert epilogues(save(body)) == [expected]


@pytest.mark.parametrize(
    ("body", "opset", "expected"),
    [
        ("y = Clip <min = 0.0, max = 6.0> (c)", 9, "relu6"),
        ("y = Clip(c, zero, six)", 13, "relu6"),
        ("a = Constant <value_float = 6.0> ()  b = CastLike(a, c)  y = Clip(c, zero, b)", 18, "relu6"),
        ("a = Relu(c)  y = Min(a, six)", 13, "relu6"),
        ("y = Clip(c, zero)", 13, "relu"),
        ("y = Clip(c, zero, three)", 13, ""),
        ("y = Clip <min = 0.0, max = 100.0> (c)", 9, ""),
        ("y = Clip(c, , six)", 13, ""),
        ("a = ReduceMax <keepdims = 0> (r)  y = Clip(c, zero, a)", 13, ""),
        ("y = LeakyRelu(c)", 13, "leaky_relu"),
        ("y = LeakyRelu <alpha = 0.0001> (c)", 13, "leaky_relu"),
        ("y = Sigmoid(c)", 13, "sigmoid"),
        ("y = HardSwish(c)", 14, "hardswish"),
        ("a = HardSigmoid <alpha = 0.16666667> (c)  y = Mul(c, a)", 13, "hardswish"),
        ("a = HardSigmoid(c)  y = Mul(c, a)", 13, ""),
        ("y = Gelu(c)", 20, "gelu"),
        ('y = Gelu <approximate = "tanh"> (c)', 20, "gelu_tanh"),
        (GELU.replace("root2", "three"), 13, ""),
        ("a = Mul(c, quick)  b = Sigmoid(a)  y = Mul(c, b)", 13, ""),
        ("a = Sigmoid(c)  y = Mul(r, a)", 13, "sigmoid"),
        ("y = Swish(c)", 24, "silu"),
        ("y = Swish <alpha = 2.0> (c)", 24, ""),
    ],
)
def test_activations(save, body, opset, expected):
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip("this onnx is older than the operator")
    assert epilogues(save(body, opset)) == [expected]


@pytest.mark.parametrize("element", ["float", "float16", "bfloat16"])
@pytest.mark.parametrize(("body", "expected"), [(GELU, "gelu"), (GELU_TANH, "gelu_tanh"), (HARDSWISH, "hardswish")])
def test_formulas_with_rounded_constants(save, body, expected, element):
    assert epilogues(save(body, 22, element=element)) == [expected]


@pytest.mark.parametrize(
    ("reader", "outputs"),
    [
        ("", "y, {0}"),
        ("z = Neg({0})", "y, z"),
        (
            "z = If (flag) <then_branch = p () => (u) {{ u = Neg({0}) }}, else_branch = q () => (v) {{ v = Neg(r) }}>",
            "y, z",
        ),
    ],
)
@pytest.mark.parametrize(("value", "expected"), [("c", ""), ("a", "bias"), ("s", "bias"), ("m", "bias silu")])
def test_a_value_with_another_reader_ends_the_layer(save, reader, outputs, value, expected):
    body = f"a = {NORM}  s = Sigmoid(a)  m = Mul(a, s)  y = Add(m, r)  {reader.format(value)}"
    assert epilogues(save(body, outputs=outputs.format(value))) == [expected]


def test_one_of_two_convolutions_takes_their_sum(save):
    body = "d = Conv(r, w)  a = Add(d, c)  y = Relu(a)"
    assert epilogues(save(body)) == ["", "relu residual_before"]
    assert epilogues(save(body, outputs="y, d")) == ["relu residual_before", ""]


def test_a_branch_folds_with_the_values_around_it(save):
    branch = "d = Conv(x, w)  e = Add(d, k11)  f = Add(e, c)  u = Clip(f, zero, six)"
    body = f"y = If (flag) <then_branch = p () => (u) {{ {branch} }}, else_branch = q () => (v) {{ v = Relu(c) }}>"
    assert epilogues(save(body)) == ["", "bias relu6 residual_before"]


def test_the_work_grows_in_step_with_the_graph(save, monkeypatch):
    looked_up, readers = [], Dataflow.readers
    monkeypatch.setattr(Dataflow, "readers", lambda flow, value: looked_up.append(value) or readers(flow, value))

    def work(layers):
        """Every convolution is summed into one long chain."""
        looked_up.clear()
        body = " ".join(f"c{i} = Conv(x, w)  a{i} = Add(s{i}, c{i})  s{i + 1} = Relu(a{i})" for i in range(layers))
        assert import_onnx(save(f"s0 = Relu(c)  {body}", outputs=f"s{layers}")).problems
        return len(looked_up)

    assert work(200) < 2.1 * work(100)


def test_the_command_folds_unless_bare(save, tmp_path):
    path, output = save(f"a = {NORM}  b = Add(a, r)  y = Relu(b)"), tmp_path / "sweep.yaml"
    for options, expected in (([], (True, "relu", "before")), (["--bare"], (False, "none", "none"))):
        assert CliRunner().invoke(main, ["import", str(path), "-o", str(output), "--force", *options]).exit_code == 0
        (problem,) = read_sweep(output)
        assert (problem.bias, problem.activation, problem.residual) == expected


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("opset", [9, 13, 20])
def test_what_pytorch_exports(tmp_path, opset):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    activations = {"relu": nn.ReLU(), "relu6": nn.ReLU6(), "leaky_relu": nn.LeakyReLU(0.1), "silu": nn.SiLU()}
    activations |= {"gelu": nn.GELU(), "gelu_tanh": nn.GELU("tanh"), "hardswish": nn.Hardswish()}
    activations |= {"sigmoid": nn.Sigmoid(), "tanh": nn.Tanh()}
    layers = (nn.Sequential(nn.Conv2d(4, 4, 1, bias=False), nn.BatchNorm2d(4), each) for each in activations.values())
    path, example = tmp_path / "model.onnx", (torch.zeros(2, 4, 5, 5),)
    model = nn.Sequential(*layers).eval()
    torch.onnx.export(model, example, path, opset_version=opset, dynamo=False, do_constant_folding=False)
    assert epilogues(path) == [f"bias {name}" for name in activations]
