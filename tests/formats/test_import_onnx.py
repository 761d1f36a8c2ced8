import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner
from onnx.reference import ReferenceEvaluator

from convbench.cli import main
from convbench.errors import InputError
from convbench.formats.importers import Skipped
from convbench.formats.importers.onnx_model import import_onnx
from convbench.formats.sweep_file import read_sweep

CONV = "y = Conv(x, w)"


def model(body=CONV, x="float[2,4,9,10]", w="float[6,4,3,3]", more="", opset=19, functions=""):
    opsets = f'opset_import: ["": {opset}, "custom": 1]'
    functions = functions and f'<domain: "custom", {opsets}> {functions}'
    return onnx.parser.parse_model(f"<ir_version: 9, {opsets}> g ({x} x, {w} w{more}) => (y) {{ {body} }} {functions}")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def read(path):
    def read(model, **options):
        onnx.save(model, path)
        return import_onnx(path, **options)

    return read


def convolve(problem, x, w):
    """What the problem means, on ONNX's channels-first tensors."""
    x = np.pad(x, [(0, 0), (0, 0), *zip(problem.padding, problem.padding_end, strict=True)])
    y = np.zeros((problem.batch, problem.out_channels, *problem.out_size))
    for k, c, *tap in np.ndindex(w.shape):
        axes = zip(tap, problem.dilation, problem.stride, problem.out_size, strict=True)
        window = (slice(t * gap, t * gap + out * step, step) for t, gap, step, out in axes)
        group = k // (problem.out_channels // problem.groups)
        y[:, k] += w[k, c, *tap] * x[:, group * w.shape[1] + c, *window]
    return y


@pytest.mark.parametrize(
    ("attributes", "x_shape", "w_shape"),
    [
        ("<pads = [0, 1, 2, 3], strides = [2, 1]>", [2, 4, 9, 10], [6, 4, 3, 2]),
        ('<auto_pad = "SAME_UPPER", strides = [2, 2]>', [1, 2, 9, 10], [3, 2, 2, 3]),
        ('<auto_pad = "SAME_LOWER", strides = [2, 2]>', [1, 2, 9, 10], [3, 2, 2, 3]),
        ('<auto_pad = "SAME_LOWER", dilations = [3]>', [1, 2, 11], [3, 2, 4]),
        ('<auto_pad = "VALID", group = 2>', [2, 4, 9, 10], [6, 2, 3, 3]),
        ("<pads = [1, 0, 2, 0, 1, 1], dilations = [1, 2, 1]>", [1, 2, 4, 6, 5], [2, 2, 2, 3, 1]),
    ],
)
def test_a_problem_computes_what_the_reference_evaluator_does(read, attributes, x_shape, w_shape):
    source = model(f"y = Conv {attributes} (x, w)", f"float{x_shape}", f"float{w_shape}")
    (problem,) = read(source).problems
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-4, 5, shape).astype(np.float32) for shape in (x_shape, w_shape))
    np.testing.assert_array_equal(convolve(problem, x, w), ReferenceEvaluator(source).run(None, {"x": x, "w": w})[0])


def convolve_transposed(problem, x, w):
    axes = zip(problem.out_size, problem.padding, problem.padding_end, strict=True)
    y = np.zeros((problem.batch, problem.out_channels, *map(sum, axes)))
    for c, k, *tap in np.ndindex(w.shape):
        axes = zip(tap, problem.dilation, problem.stride, problem.size, strict=True)
        window = (slice(t * gap, t * gap + extent * step, step) for t, gap, step, extent in axes)
        group = c // (problem.in_channels // problem.groups)
        y[:, group * w.shape[1] + k, *window] += w[c, k, *tap] * x[:, c]
    return y[:, :, *(slice(start, start + out) for start, out in zip(problem.padding, problem.out_size, strict=True))]


@pytest.mark.parametrize(
    ("attributes", "x_shape", "w_shape"),
    [
        ("<pads = [0, 1, 2, 3], strides = [2, 3], output_padding = [1, 2]>", [2, 4, 5, 6], [4, 3, 3, 2]),
        ('<auto_pad = "SAME_UPPER", strides = [2, 2]>', [1, 2, 5, 6], [2, 3, 3, 4]),
        ('<auto_pad = "SAME_LOWER", strides = [2, 2]>', [1, 2, 5, 6], [2, 3, 3, 4]),
        ('<auto_pad = "SAME_UPPER", strides = [2], output_padding = [1]>', [1, 2, 5], [2, 3, 4]),
        ('<auto_pad = "SAME_UPPER", strides = [3], output_shape = [13]>', [1, 2, 5], [2, 3, 4]),
        ('<auto_pad = "SAME_LOWER", strides = [3], output_shape = [13]>', [1, 2, 5], [2, 3, 4]),
        ("<strides = [3, 2], output_shape = [10, 8]>", [1, 1, 3, 3], [1, 2, 3, 3]),
        ("<strides = [3, 2], output_shape = [10, 8], output_padding = [1, 1]>", [1, 1, 3, 3], [1, 2, 3, 3]),
        ('<auto_pad = "VALID", group = 2>', [1, 2, 5, 6], [2, 1, 3, 3]),
        ("<pads = [1, 0, 2, 0, 1, 1], dilations = [1, 2, 1]>", [1, 2, 4, 3, 5], [2, 2, 2, 3, 1]),
    ],
)
def test_a_transposed_problem_computes_what_the_reference_evaluator_does(read, attributes, x_shape, w_shape):
    source = model(f"y = ConvTranspose {attributes} (x, w)", f"float{x_shape}", f"float{w_shape}")
    (problem,) = read(source).problems
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-4, 5, shape).astype(np.float32) for shape in (x_shape, w_shape))
    [expected] = ReferenceEvaluator(source).run(None, {"x": x, "w": w})
    np.testing.assert_array_equal(convolve_transposed(problem, x, w), expected)


@pytest.mark.parametrize(
    ("attributes", "fields"),
    [
        ("<group = 2>", {"out_channels": 6, "groups": 2, "out_size": (11, 12)}),
        ("<output_shape = [10, 9], pads = [5, 5, 5, 5]>", {"padding": (1, 2), "padding_end": (0, 1)}),
        ("<output_shape = [2, 3, 10, 9]>", {"out_size": (10, 9)}),
        ('<auto_pad = "SAME_UPPER", strides = [4, 2]>', {"out_size": (35, 20), "output_padding": (0, 0)}),
    ],
)
def test_transposed_layers_that_the_reference_evaluator_does_not_take(read, attributes, fields):
    (problem,) = read(model(f"y = ConvTranspose {attributes} (x, w)", w="float[4,3,3,3]")).problems
    assert {name: getattr(problem, name) for name in fields} == fields


@pytest.mark.parametrize(("bare", "variant"), [(False, "transposed relu residual_before"), (True, "transposed")])
def test_a_transposed_layer_takes_in_what_follows_it(read, bare, variant):
    body = (
        "c = ConvTranspose <strides = [2, 2]> (x, w)  n = BatchNormalization(c, k, k, k, k)  a = Add(n, r)  y = Relu(a)"
    )
    source = model(body, w="float[4,3,2,2]", more=", float[3] k, float[2,3,18,20] r")
    (problem,) = read(source, bare=bare).problems
    assert (problem.name, problem.variant, problem.bias) == ("c", f"{variant} channels_first", not bare)


@pytest.mark.parametrize(("options", "layout"), [([], "channels_first"), (["--layout", "NHWC"], "channels_last")])
def test_a_model_is_channels_first_unless_a_layout_is_given(path, options, layout):
    onnx.save(model("c = Conv(x, w)  y = ConvTranspose(c, w)"), path)
    output = path.with_suffix(".yaml")
    assert CliRunner().invoke(main, ["import", str(path), "-o", str(output), *options]).exit_code == 0
    assert [(problem.name, problem.layout) for problem in read_sweep(output)] == [("c", layout), ("y", layout)]


@pytest.mark.parametrize(("element", "dtype"), [("float", "f32"), ("float16", "f16"), ("bfloat16", "bf16")])
def test_dtype_bias_and_repeats(read, element, dtype):
    body = "first = Conv <pads = [1, 1, 1, 1]> (x, w, b)  y = Conv <pads = [1, 1, 1, 1]> (first, w, b)"
    (problem,) = read(model(body, f"{element}[2,4,9,9]", f"{element}[4,4,3,3]", f", {element}[4] b", 22)).problems
    assert (problem.name, problem.count, problem.dtype, problem.bias) == ("first", 2, dtype, True)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = ConvTranspose(x, w)", "the input [2, 4, 9, 10] does not fit the weight [6, 4, 3, 3] in 1 groups"),
        ("y = ConvTranspose <output_shape = [9]> (kept, w)", "output_shape [9] is not of 2 axes"),
        (
            "y = ConvTranspose <output_shape = [9, 12]> (kept, w)",
            "output_shape [9, 12] does not fit the input: "
            "output_padding: must be under the stride (1) or the dilation (1) of axis 1, got 2",
        ),
        ("a = QuantizeLinear(x, s)  b = QuantizeLinear(w, s)  y = ConvInteger(a, b)", "8-bit"),
        ("a = QuantizeLinear(x, s)  b = DequantizeLinear(a, s)  y = Conv(b, b)", "8-bit"),
        ("a = Cast <to = 11> (x)  y = Conv(a, a)", "double data"),
        ("y = custom.FusedConv(x, w)", "custom.FusedConv is not a plain Conv"),
        ("a = custom.Mystery(x)  y = Conv(a, w)", "shape inference cannot tell the shape of its input or weight"),
        ("y = Conv <group = 2> (x, w)", "the input [2, 4, 9, 10] does not fit the weight [6, 4, 3, 3] in 2 groups"),
    ],
)
def test_what_cannot_be_expressed_is_listed(read, body, reason):
    imported = read(model(f"kept = Conv(x, w)  {body}", more=", float s"))
    assert ([problem.name for problem in imported.problems], imported.skipped) == (["kept"], [Skipped("y", reason)])


@pytest.mark.parametrize("first", ["N", "?", "-1"])
def test_a_dynamic_batch_is_asked_for(read, first):
    source = model(x=f"float[{first},4,9,10]")
    with pytest.raises(InputError, match="give --batch N"):
        read(source)
    assert read(source, batch=7).problems[0].batch == 7


def test_other_dynamic_axes_are_asked_for(read):
    source = model("z = Add(x, other)  y = Conv(z, w)", x="float[N,4,H,W]", more=", float[N,4,H,W] other")
    with pytest.raises(InputError, match="--shape x=3,4,H,W"):
        read(source, batch=3)
    assert read(source, shapes={"x": (3, 4, 20, 30)}).problems[0].x_shape == (3, 20, 30, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": 8}, "no input has a dynamic first axis"),
        ({"shapes": {"image": (2,)}}, "no input 'image'; its inputs are x, w"),
        ({"shapes": {"x": (2, 4, 9, 11)}}, "does not fit the input 'x'"),
    ],
)
def test_an_option_that_does_not_fit_the_model_is_refused(read, options, message):
    with pytest.raises(InputError, match=f"model.onnx: .*{message}"):
        read(model(), **options)


def test_recorded_shapes_are_trusted_only_for_custom_operators(read):
    source = model("a = Relu(x)  b = Conv(a, w)  c = custom.Mystery(x)  y = Conv(c, w)", x="float[N,4,9,10]")
    for name, shape in (("a", [1, 4, 9, 10]), ("c", ["N", 4, 5, 5])):
        source.graph.value_info.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    assert [problem.x_shape for problem in read(source, batch=8).problems] == [(8, 9, 10, 4), (8, 5, 5, 4)]


def test_a_record_of_a_weights_shape_does_not_hide_the_weight(read):
    """PyTorch's exporter writes one for each weight."""
    source = model("a = Conv(x, stored)  y = Conv(a, w)")
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((4, 4, 3, 3), np.float32), "stored"))
    source.graph.value_info.append(onnx.helper.make_tensor_value_info("stored", onnx.TensorProto.FLOAT, (4, 4, 3, 3)))
    assert [problem.size for problem in read(source).problems] == [(9, 10), (7, 8)]


@pytest.mark.parametrize(("opset", "unsqueeze"), [(11, "Unsqueeze <axes = [0]> (half)"), (19, "Unsqueeze(half, zero)")])
def test_shapes_that_the_model_computes(read, opset, unsqueeze):
    body = f"""
        zero = Constant <value = int64[1] {{0}}> ()  two = Constant <value = int64 {{2}}> ()
        axis = Constant <value = int64[1] {{2}}> ()
        shape = Shape(x)  height = Gather(shape, two)  half = Div(height, two)  end = {unsqueeze}
        top = Slice(x, zero, end, axis)  y = Conv(top, w)
    """
    assert read(model(body, x="float[N,4,9,10]", opset=opset), batch=2).problems[0].size == (4, 10)


def test_each_call_of_a_local_function_has_its_own_shape(read):
    block = "Block <step> (a, b) => (c) { c = Conv <strides: ints = @step> (a, b) }"
    body = "h = custom.Block <step = [2, 2]> (x, w)  y = custom.Block <step = [1, 1]> (h, w)"
    problems = read(model(body, w="float[4,4,3,3]", functions=block)).problems
    assert [(problem.size, problem.stride) for problem in problems] == [((9, 10), (2, 2)), ((4, 4), (1, 1))]


def test_both_branches_are_read_with_a_note(read, caplog):
    body = """y = If (flag) <
        then_branch = one () => (a) { r = Relu(x)  a = Conv(r, w) },
        else_branch = other () => (b) { b = Conv <strides = [2, 2]> (x, w) }>"""
    assert [problem.stride for problem in read(model(body, more=", bool flag")).problems] == [(1, 1), (2, 2)]
    assert caplog.messages == ["If y: counting each convolution once, however often it runs"]


def test_weights_stored_outside_need_not_be_there(path):
    source = model("y = Conv(x, w, b)", x="float[N,4,9,10]")
    for name, shape in (("w", (6, 4, 3, 3)), ("b", (6,))):
        source.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
    onnx.save(source, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    path.with_name("weights.bin").unlink()
    result = CliRunner().invoke(main, ["import", str(path), "--shape", "x=5x4x9x10"])
    assert "batch: 5, in_channels: 4, out_channels: 6, size: [9, 10], kernel: 3, bias: true" in result.stdout


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", model().SerializeToString()[:40]])
def test_a_damaged_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"model\.onnx: is not an ONNX model"):
        import_onnx(path)


def test_without_the_extra_the_install_command_is_given(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, import_onnx.__module__)
    result = CliRunner().invoke(main, ["import", str(path)])
    assert result.exit_code == 2
    assert "pip install '.[onnx]'" in result.stderr
