"""The library's calls on stand-ins, with no GPU."""

import subprocess
import sys

import numpy as np
import pytest
from array_kits import Placed, TorchKit, blank, cropped, dense, every_other, inputs, off_by_one, permuted, same
from library_cases import OnAnyArrays
from library_cases.calls import LAYER, ODD, WGRAD, call_for, integer_operands, layer, prefer_workspace
from library_cases.matmul import check_matmul
from numpy_conv import integer_sample
from table_rows import full_table_of, offered

import convbench
from convbench.cuda.compiler import SpillError
from convbench.errors import InputError
from convbench.library import call, tables


class TestOnStandIns(OnAnyArrays):
    @pytest.fixture(params=["cupy_kit", "torch_kit"])
    def kit(self, request):
        return request.getfixturevalue(request.param)


def shuffled(random):
    """Any order of axes, with gaps and flips."""

    def way(shape):
        order, steps = random.permutation(len(shape)), random.choice((1, 1, 1, 1, 1, 2, -1), len(shape))
        order = order if random.random() < 0.5 else np.sort(order)
        whole, viewed = permuted(*order)([n * abs(step) for n, step in zip(shape, steps, strict=True)])
        return whole, lambda buffer: viewed(buffer)[tuple(slice(None, None, step) for step in steps)]

    return way


def test_conv_on_drawn_views(cupy_kit):
    random = np.random.default_rng(0)
    for _ in range(150):
        batch, inner, outer, *size = random.choice((1, 1, 2, 3, 8), random.integers(4, 7))
        problem = layer(batch=batch, in_channels=inner, out_channels=outer, size=size, kernel=random.choice((1, 3)))
        sample = integer_sample(problem)
        x, w, bias = (Placed(cupy_kit, values, shuffled(random)).array for values in sample[:3])
        out = blank(cupy_kit, sample.y, shuffled(random))
        convbench.conv(x, w, bias, padding=1, out=out.array)
        out.assert_holds(sample.y)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("direction", ["forward", "dgrad", "wgrad"])
def test_every_direction_on_drawn_views(cupy_kit, direction, transposed):
    random = np.random.default_rng(0)
    for _ in range(30):
        batch, inner, outer, *size = random.choice((1, 1, 2, 3, 8), random.integers(4, 7))
        shape = {"batch": batch, "in_channels": inner, "out_channels": outer, "size": size}
        problem = layer(**shape, stride=random.choice((1, 2)), direction=direction, transposed=transposed)
        values, written = integer_operands(problem)
        placed = {
            role: (blank if role in written else Placed)(cupy_kit, each, shuffled(random))
            for role, each in values.items()
        }
        call_for(problem, {role: each.array for role, each in placed.items()})
        for role, each in placed.items():
            each.assert_holds(values[role])


def test_matmul_on_drawn_views(cupy_kit, launches):
    random = np.random.default_rng(0)
    for _ in range(400):
        batch, (rows, depth, columns) = random.integers(1, 4, 4), random.choice((1, 2, 4, 5), 3)
        a, b = (
            (*(n if random.random() < 0.7 else 1 for n in batch[random.integers(5) :]), *matrix)
            if random.random() < 0.85
            else (depth,)
            for matrix in ((rows, depth), (depth, columns))
        )
        check_matmul(cupy_kit, a, b, shuffled(random), shuffled(random))
    assert len({(each.product.a.along_depth, each.product.b.along_depth) for each in launches}) == 4


def test_the_launch_is_on_the_arrays_device_and_its_current_stream(cupy_kit, launches):
    x, w, *_ = integer_sample(LAYER)
    convbench.conv(cupy_kit.wrap(x, 1), cupy_kit.wrap(w, 1))
    assert (launches[0].ordinal, launches[0].stream) == (1, 1001)
    with pytest.raises(InputError, match="w is on device 0 but x is on device 1"):
        convbench.conv(cupy_kit.wrap(x, 1), cupy_kit.wrap(w, 0))


def test_memory_comes_from_the_arrays_device_and_not_the_current_one(cupy_kit):
    prefer_workspace(ODD)
    sample = integer_sample(ODD)
    x, w, bias = (cupy_kit.wrap(values, 1) for values in (np.asfortranarray(sample.x), sample.w, sample.bias))
    y = convbench.conv(x, w, bias, padding=1)
    same(y.host, sample.y)
    assert (y.data.device_id, cupy_kit.allocated_on, cupy_kit.getDevice()) == (1, [1, 1], 0)


def test_both_results_of_a_weight_gradient_are_on_the_arrays_device(cupy_kit, launches):
    values, _ = integer_operands(WGRAD)
    results = call_for(WGRAD, {role: cupy_kit.wrap(values[role], 1) for role in ("x", "dy")})
    assert ([each.data.device_id for each in results], launches[0].stream) == ([1, 1], 1001)


def test_temporaries_of_a_cupy_capture_bypass_the_pool(cupy_kit, launches):
    prefer_workspace(ODD)
    sample = integer_sample(ODD)
    x, (_, w, bias) = Placed(cupy_kit, sample.x, permuted(3, 2, 1, 0)).array, inputs(cupy_kit, sample)
    for cupy_kit.capturing in (False, True):
        same(convbench.conv(x, w, bias, padding=1).host, sample.y)
    assert cupy_kit.graph_bytes == [sample.x.nbytes, launches[1].plan.workspace_bytes]


def test_an_address_inside_an_element_is_refused(cupy_kit):
    x = np.zeros(2 * 8 * 8 + 1, np.uint8)[1:].view(np.float16).reshape(1, 8, 8)
    with pytest.raises(InputError, match="no multiple of its 2-byte elements"):
        convbench.conv(cupy_kit.wrap(x), cupy_kit.put(x))


def test_builds_that_spill_are_walked_past(cupy_kit, launches, monkeypatch):
    def spilling(plan, ordinal, roles, launcher=call.Launcher):
        tried.append(plan)
        if len(tried) % 3:
            raise SpillError("spills")
        return launcher(plan, ordinal, roles)

    tried, sample = [], integer_sample(LAYER)
    monkeypatch.setattr(call, "Launcher", spilling)
    same(convbench.conv(*inputs(cupy_kit, sample), padding=1).host, sample.y)
    check_matmul(cupy_kit, (8, 8), (8, 8), dense, dense)
    assert [launch.plan for launch in launches] == tried[2::3]


def test_a_registered_table_reaches_shapes_that_were_already_called(cupy_kit, launches):
    arrays, slowest = inputs(cupy_kit, integer_sample(LAYER)), offered(LAYER)[-1]
    convbench.conv(*arrays, padding=1)
    tables.register(full_table_of(LAYER, slowest))
    convbench.conv(*arrays, padding=1)
    assert [launch.candidate == slowest for launch in launches] == [False, True]


def test_gradients_are_never_lost_in_silence(torch_kit):
    torch, sample = torch_kit.torch, integer_sample(LAYER)
    x, w, bias = inputs(torch_kit, sample)
    w = torch.nn.Parameter(w)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            out = torch.empty(sample.y.shape, dtype=x.dtype)
            same(torch_kit.get(convbench.conv(x, w, bias, padding=1, out=out)), sample.y)
    with pytest.raises(InputError, match="w requires grad, and a call with `out` is not differentiable"):
        convbench.conv(x, w, bias, padding=1, out=out)
    with pytest.raises(InputError, match="a requires grad"):
        convbench.matmul(w, w.detach().mT)


def test_autograd_notices_that_out_was_overwritten(torch_kit):
    sample = integer_sample(LAYER)
    out = torch_kit.put(sample.y)
    loss = (torch_kit.put(sample.y).requires_grad_() * out).sum()
    convbench.conv(*inputs(torch_kit, sample), padding=1, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_both_results_of_a_weight_gradient_get_a_new_version(torch_kit):
    arrays = {role: torch_kit.put(each) for role, each in integer_operands(WGRAD)[0].items()}
    before = [array._version for array in arrays.values()]
    call_for(WGRAD, arrays)
    assert [array._version - old for array, old in zip(arrays.values(), before, strict=True)] == [0, 0, 1, 1]


def test_tensors_that_are_not_plain_memory_are_refused(torch_kit):
    x = torch_kit.torch.ones(1, 4, 1)
    with pytest.raises(InputError, match="expected plain strided tensors"):
        convbench.conv(x.to_sparse(), x)
    with pytest.raises(InputError, match="negated view"):
        convbench.conv((x * 1j).conj().imag, x)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("name", ["x", "w", "bias", "out"])
def test_a_tensor_that_changes_is_not_taken_for_the_last_one(torch_kit, name):
    torch, sample = torch_kit.torch, integer_sample(LAYER)
    arguments = dict(zip(("x", "w", "bias", "out"), map(torch_kit.put, sample[:4]), strict=True))
    tensor = arguments[name]
    for changed, message in (
        (tensor.bfloat16(), "the dtypes must match"),
        (tensor.clone().requires_grad_(), "requires grad"),
        (tensor._neg_view(), "negated view"),
        (torch.nested.nested_tensor([tensor]), "plain strided"),
        (tensor.to_sparse(), "plain strided"),
    ):
        convbench.conv(**arguments, padding=1)
        with pytest.raises(InputError, match=message):
            convbench.conv(**arguments | {name: changed}, padding=1)
    for way in (dense, every_other, dense, off_by_one):  # the same object, lying elsewhere
        tensor.data = Placed(torch_kit, getattr(sample, name.replace("out", "y")), way).array
        same(torch_kit.get(convbench.conv(**arguments | {"out": arguments["out"].zero_()}, padding=1)), sample.y)


def test_tensors_that_take_turns_are_each_read_once(torch_kit, monkeypatch):
    from convbench.library.arrays import torch as adapter

    looks, sample = [], integer_sample(LAYER)
    monkeypatch.setattr(adapter, "_signature", lambda one, look=adapter._signature: (looks.append(1), look(one))[1])
    for way in (dense, cropped, permuted(2, 0, 1, 3)) * 3:
        x, (_, w, bias) = Placed(torch_kit, sample.x, way).array, inputs(torch_kit, sample)
        same(torch_kit.get(convbench.conv(x, w, bias, padding=1)), sample.y)
    assert len(looks) == 3 * 3


def test_a_negated_view_is_noticed_inside_a_dispatch_handler(torch_kit):
    x = torch_kit.torch.ones(1, 4, 1)
    w, negated = x.clone(), x._neg_view()

    class Mode(torch_kit.torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, *_):
            convbench.conv(x, w)
            convbench.conv(negated, w)

    with pytest.raises(InputError, match="negated view"), Mode():
        x.sin()


@pytest.mark.parametrize(("override", "dtype"), [("0", "f32"), ("1", "tf32")])
def test_the_environment_can_forbid_tf32(cupy_kit, launches, monkeypatch, override, dtype):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", override)
    x = cupy_kit.put(np.ones((1, 4, 8), np.float32))
    convbench.conv(x, x, tf32=True)
    assert launches[0].case.problem.dtype == dtype


def test_libraries_are_not_mixed(cupy_kit, torch_kit):
    values = np.ones((1, 4, 4), np.float32)
    ours, theirs = cupy_kit.put(values), torch_kit.put(values)
    for function in (convbench.conv, convbench.matmul):
        for pair in ((ours, theirs), (theirs, ours), (ours, values), (theirs, values)):
            with pytest.raises(InputError, match="all must be of one library"):
                function(*pair)


def test_arrays_in_host_memory_are_refused():
    values = np.ones((1, 4, 4), np.float32)
    with pytest.raises(InputError, match=r"a CuPy array or a PyTorch tensor on a GPU, got a numpy\.ndarray"):
        convbench.conv(values, values)
    tensor = TorchKit("cpu").put(values)
    with pytest.raises(InputError, match="x is on the device cpu"):
        convbench.conv(tensor, tensor)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import convbench", "numpy cuda convbench.library convbench.algorithms"),
        (
            "from convbench import *; select(Problem(in_channels=8, out_channels=8, size=[8], kernel=1))",
            "cudnn pandas torch cupy click convbench.bench convbench.analysis",
        ),
    ],
)
def test_imports_stay_light(code, absent):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "convbench" in loaded
    assert not set(absent.split()) & set(loaded)
