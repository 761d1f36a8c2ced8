"""`conv` and `matmul` on stand-ins: arrays in host memory, and a launcher that computes with NumPy through the
addresses and the layout that it is given. test_library_gpu.py runs `OnAnyArrays` on a GPU as well."""

import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from math import prod
from types import SimpleNamespace

import numpy as np
import pytest
from numpy_conv import DTYPES, convolve, integer_sample
from test_selector import table_of
from test_table import offered

import convbench
from convbench import Problem
from convbench.algorithms import Candidate, offers
from convbench.algorithms.case import Case, Layout, dense_strides
from convbench.algorithms.launch import Tensors
from convbench.cuda.compiler import SpillError
from convbench.device import H100
from convbench.errors import InputError
from convbench.library import call, conv, matmul, tables
from convbench.library.arrays import TorchArrays, arrays_for


def layer(**fields):
    shape = {
        "batch": 2,
        "in_channels": 64,
        "out_channels": 64,
        "size": (9, 10),
        "kernel": 3,
        "padding": 1,
        "bias": True,
    }
    return Problem(**shape | fields)


LAYER, ODD = layer(), layer(in_channels=21)
DEPTHWISE = layer(size=(4, 5, 6), groups=64, stride=(1, 2, 1), padding="same", bias=False)
GROUPED = layer(size=(50,), groups=4, dilation=2, padding=(0,), padding_end=(3,))


def options(problem):
    fields = ("stride", "padding", "padding_end", "dilation", "groups")
    return {field: getattr(problem, field) for field in fields} | {"tf32": problem.dtype == "tf32"}


def same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(actual.astype(np.float64), expected.astype(np.float64))


# A way to lay a tensor out: from its shape, the shape of a buffer and the function that views the tensor in it.
def dense(shape):
    return shape, lambda buffer: buffer


def channels(before, after):
    return lambda shape: ((*shape[:-1], before + shape[-1] + after), lambda b: b[..., before : before + shape[-1]])


def permuted(*order):
    return lambda shape: (tuple(shape[axis] for axis in order), lambda b: b.transpose(np.argsort(order)))


def cropped(shape):
    return (shape[0], shape[1] + 2, shape[2] + 3, shape[3]), lambda buffer: buffer[:, 1:-1, 2:-1]


def off_by_one(shape):
    return (prod(shape) + 1,), lambda buffer: buffer[1:].reshape(shape)


def every_other(shape):
    return (*shape[:-1], 2 * shape[-1]), lambda buffer: buffer[..., ::2]


def transposed(shape):
    return (*shape[:-2], shape[-1], shape[-2]), lambda buffer: buffer.swapaxes(-1, -2)


class Placed:
    """Values laid out in a kit's memory, with NaN all around and between them."""

    MARGIN = 256

    def __init__(self, kit, values, way=dense):
        whole, viewed = way(values.shape)
        self.kit, self.memory = kit, np.full(prod(whole) + 2 * self.MARGIN, np.nan, values.dtype)
        self.host = viewed(self.memory[self.MARGIN : -self.MARGIN].reshape(whole))
        self.host[...] = values
        self.buffer = kit.put(self.memory)
        self.array = self.view(self.host)

    def view(self, host):
        """The kit's counterpart of a view of `host`."""
        start = (host.ctypes.data - self.memory.ctypes.data) // host.itemsize
        return self.kit.view(self.buffer, host.shape, tuple(n // host.itemsize for n in host.strides), start)

    def assert_holds(self, values):
        """These values, and nothing written beside them."""
        self.host[...] = values
        same(self.kit.get(self.buffer), self.memory)


def blank(kit, values, way=dense):
    return Placed(kit, np.full_like(values, np.nan), way)


def inputs(kit, sample):
    return [None if values is None else kit.put(values) for values in sample[:3]]


class TorchKit:
    def __init__(self, device):
        self.torch, self.device = pytest.importorskip("torch"), device

    def put(self, values):
        bits = self.torch.from_numpy(values.view(f"i{values.itemsize}").copy())
        return bits.to(self.device, copy=True).view(getattr(self.torch, values.dtype.name))

    def get(self, array):
        assert isinstance(array, self.torch.Tensor)
        return array.cpu().float().numpy().astype(str(array.dtype).removeprefix("torch."))

    def view(self, buffer, shape, strides, start):
        return buffer.as_strided(shape, strides, start)


class HostArray:
    """What the library reads of a cupy.ndarray."""

    device = nullcontext()

    def __init__(self, shape, dtype, memptr=None, *, host=None, ordinal=0):
        if host is None:
            memory = np.full(prod(shape) * np.dtype(dtype).itemsize, 0xFF, np.uint8) if memptr is None else memptr
            host = memory.view(dtype).reshape(shape)
        self.host, self.shape, self.strides, self.dtype, self.itemsize = host, shape, host.strides, dtype, host.itemsize
        self.data = SimpleNamespace(ptr=host.ctypes.data, device_id=ordinal)


class HostKit:
    """Stands in for the module `cupy` too."""

    ndarray = HostArray

    def __init__(self):
        self.cuda, self.capturing, self.graph_bytes = self, False, []

    def get_current_stream(self, ordinal=0):
        return SimpleNamespace(ptr=1000 + ordinal, is_capturing=lambda: self.capturing)

    def malloc_async(self, size):
        self.graph_bytes.append(size)
        return np.empty(size, np.uint8)

    def zeros(self, shape, dtype):
        return self.wrap(np.zeros(shape, dtype))

    def copyto(self, destination, source):
        np.copyto(destination.host, source.host)

    def wrap(self, host, ordinal=0):
        return HostArray(host.shape, host.dtype, host=host, ordinal=ordinal)

    def put(self, values):
        return self.wrap(values.copy())

    def get(self, array):
        return array.host

    def view(self, buffer, shape, strides, start):
        size = buffer.itemsize
        return self.wrap(np.ndarray(shape, buffer.dtype, buffer.host, start * size, [n * size for n in strides]))


def at(address, dtype, shape, strides=None):
    first = np.frombuffer((ctypes.c_char * 4).from_address(address), dtype, 1)
    return np.lib.stride_tricks.as_strided(first, shape, [n * first.itemsize for n in strides or dense_strides(shape)])


def host_conv(case, tensors):
    p, layout, dtype = case.problem, case.layout, DTYPES[case.problem.dtype]
    assert min(layout.x_strides) > 0
    assert not tensors.x % layout.x_alignment + tensors.w % layout.w_alignment + tensors.y % layout.y_alignment
    assert bool(tensors.bias) == p.bias
    x, w = at(tensors.x, dtype, p.x_shape, (*layout.x_strides, 1)), at(tensors.w, dtype, p.w_shape)
    y = convolve(p, x, w, at(tensors.bias, dtype, (p.out_channels,)) if p.bias else None)
    at(tensors.y, dtype, (p.pixels, p.out_channels), (layout.y_pitch, 1))[...] = y.reshape(p.pixels, -1).astype(dtype)


def host_matmul(p, tensors):
    def lines(address, operand, count):
        assert not address % operand.alignment
        strides = (operand.pitch, 1) if operand.along_depth else (1, operand.pitch)
        return at(address, DTYPES[p.dtype], (*p.batch, count, p.depth), operand.batch_strides + strides).astype(float)

    c = lines(tensors.x, p.a, p.rows) @ lines(tensors.w, p.b, p.columns).swapaxes(-1, -2)
    at(tensors.y, DTYPES[p.dtype], c.shape)[...] = c.astype(DTYPES[p.dtype])


@pytest.fixture
def launches(monkeypatch):
    """Each launch of the library, with its case and candidate or its product and tile. No choice outlives the test."""
    seen, origins = [], {}

    def recorded(plan_of, origin):
        def planned(*arguments):
            plan = plan_of(*arguments)
            origins[id(plan)] = origin(*arguments) | {"plan": plan}
            return plan

        return planned

    def launcher(plan, ordinal):
        real, origin = loaded(plan, ordinal, origins[id(plan)]), origins[id(plan)]

        def launch(addresses, stream):
            seen.append(SimpleNamespace(**origin, tensors=Tensors(*addresses), stream=stream, ordinal=ordinal))
            real(addresses, stream)

        launch.workspace_bytes = plan.workspace_bytes
        return launch

    def loaded(plan, ordinal, origin, real=call.Launcher):
        if conv.describe is not host_device:
            return real(plan, ordinal)
        compute, work = (host_conv, origin["case"]) if "case" in origin else (host_matmul, origin["product"])
        return lambda addresses, stream: compute(work, Tensors(*addresses))

    monkeypatch.setattr(Candidate, "plan", recorded(Candidate.plan, lambda c, case: {"candidate": c, "case": case}))
    monkeypatch.setattr(matmul, "plan", recorded(matmul.plan, lambda p, device, tile: {"product": p, "tile": tile}))
    monkeypatch.setattr(call, "Launcher", launcher)
    monkeypatch.setattr(tables, "_registered", [])
    yield seen
    for cached in (conv.prepared_call, matmul._prepared, arrays_for):
        cached.cache_clear()


def host_device(ordinal):
    return H100


@pytest.fixture
def no_gpu(monkeypatch, launches):
    for module in (conv, matmul):
        monkeypatch.setattr(module, "describe", host_device)


@pytest.fixture
def cupy_kit(monkeypatch, no_gpu):
    monkeypatch.setitem(sys.modules, "cupy", HostKit())
    return sys.modules["cupy"]


@pytest.fixture
def torch_kit(monkeypatch, no_gpu):
    monkeypatch.setattr(TorchArrays, "ordinal", lambda *_: 0)
    monkeypatch.setattr(TorchArrays, "stream", lambda *_: 0)
    return TorchKit("cpu")


def prefer_workspace(problem):
    """Make the library choose a candidate that needs a workspace, on Hopper."""
    device = conv.describe(0)
    if device.arch != H100.arch:
        pytest.skip("only the kernels for Hopper use a workspace")
    ranked = [each for each in offered(problem, ["tma"])[:8] if each.plan(Case(problem, H100)).workspace_bytes]
    tables.register(table_of(problem, *ranked, device=device))


@pytest.mark.usefixtures("launches")
class OnAnyArrays:
    """For any `kit`. Each new shape or layout may cost a compilation."""

    @pytest.mark.parametrize(
        "problem", [*(layer(dtype=dtype) for dtype in DTYPES), ODD, DEPTHWISE, GROUPED], ids=lambda p: p.summary
    )
    def test_conv_is_exact(self, kit, launches, problem):
        for seed in range(2):
            sample = integer_sample(problem, seed)
            same(kit.get(convbench.conv(*inputs(kit, sample), **options(problem))), sample.y)
        assert launches[0].case.problem == problem
        assert launches[0].case.layout == Layout.dense(problem)
        assert launches[0].plan is launches[1].plan

    @pytest.mark.parametrize(
        ("ways", "copied"),
        [
            ({}, ""),
            ({"x": channels(8, 24), "y": channels(16, 8)}, ""),
            ({"x": channels(1, 2), "y": channels(3, 0)}, ""),
            ({"x": cropped}, ""),
            ({"x": permuted(2, 0, 1, 3)}, ""),
            (dict.fromkeys(("x", "w", "bias", "y"), off_by_one), ""),
            (dict.fromkeys(("x", "w", "y"), permuted(0, 3, 1, 2)), "x w y"),
            ({"w": channels(0, 8), "bias": every_other, "y": cropped}, "w bias y"),
        ],
        ids=["dense", "slices", "odd slices", "crop", "permuted", "off by one", "channels first", "gaps"],
    )
    def test_only_what_no_kernel_reads_is_copied_and_nan_beside_it_stays_out(self, kit, launches, ways, copied):
        sample = integer_sample(LAYER)
        placed = {name: Placed(kit, getattr(sample, name), ways.get(name, dense)) for name in ("x", "w", "bias")}
        placed["y"] = blank(kit, sample.y, ways.get("y", dense))
        x, w, bias, out = arrays = [each.array for each in placed.values()]
        assert convbench.conv(x, w, bias, padding=1, out=out) is out
        for name, each in placed.items():
            each.assert_holds(getattr(sample, name))
        [launch], addresses = launches, map(arrays_for(type(x)).address, arrays)
        moved = [name for name, own in zip(placed, addresses, strict=True) if getattr(launch.tensors, name) != own]
        assert moved == copied.split()
        assert offers(launch.case, launch.candidate)

    def test_a_broadcast_batch_is_right(self, kit):
        sample = integer_sample(LAYER)
        x, (_, w, bias) = Placed(kit, sample.x), inputs(kit, sample)
        y = convbench.conv(x.view(np.broadcast_to(x.host[:1], sample.x.shape)), w, bias, padding=1)
        same(kit.get(y), sample.y[[0, 0]])

    def test_a_nan_reaches_what_depends_on_it_and_no_other_sample(self, kit):
        sample = integer_sample(LAYER)
        sample.x[0, -1, -1, 5] = np.nan
        y = kit.get(convbench.conv(*inputs(kit, sample), padding=1))
        assert np.isnan(y[0, -2:, -2:]).all()
        same(y[1], sample.y[1])

    def test_out_may_share_a_buffer_with_x_but_no_element(self, kit):
        sample = integer_sample(LAYER)
        _, w, bias = inputs(kit, sample)
        both = Placed(kit, np.concatenate([sample.x, np.zeros_like(sample.y)], axis=-1))
        x = both.view(both.host[..., :64])
        convbench.conv(x, w, bias, padding=1, out=both.view(both.host[..., 64:]))
        for start in (0, 56):  # the signatures of the call above, at another distance
            with pytest.raises(InputError, match="out overlaps x"):
                convbench.conv(x, w, bias, padding=1, out=both.view(both.host[..., start : start + 64]))
        both.assert_holds(np.concatenate([sample.x, sample.y], axis=-1))

    def test_out_may_overlap_neither_weights_nor_bias_nor_itself(self, kit):
        x, w, bias = inputs(kit, integer_sample(LAYER))
        buffer = kit.put(np.zeros(2 * prod(LAYER.w_shape), np.float16))
        count = prod(LAYER.y_shape)
        out = kit.view(buffer, LAYER.y_shape, dense_strides(LAYER.y_shape), 0)
        with pytest.raises(InputError, match="out overlaps w"):
            convbench.conv(x, kit.view(buffer, w.shape, dense_strides(w.shape), count - 8), bias, padding=1, out=out)
        with pytest.raises(InputError, match="out overlaps bias"):
            convbench.conv(x, w, kit.view(buffer, (64,), (1,), count - 1), padding=1, out=out)
        with pytest.raises(InputError, match="out overlaps itself"):
            convbench.conv(x, w, bias, padding=1, out=kit.view(buffer, LAYER.y_shape, (0, 640, 64, 1), 0))
        assert convbench.conv(x, w, kit.view(buffer, (64,), (1,), count), padding=1, out=out) is out

    def test_a_winner_for_128_channels_is_never_launched_for_126(self, kit, launches):
        device, (tuned, odd) = conv.describe(0), (layer(in_channels=n, out_channels=n) for n in (128, 126))
        winners = [c for c in offered(tuned) if offers(Case(tuned, device), c) and not offers(Case(odd, device), c)]
        tables.register(table_of(tuned, *winners[:4], device=device))
        for problem in (tuned, odd):
            sample = integer_sample(problem)
            same(kit.get(convbench.conv(*inputs(kit, sample), padding=1)), sample.y)
        assert launches[0].candidate in winners
        assert launches[1].candidate not in winners

    def test_threads_share_a_prepared_call_but_no_workspace(self, kit, launches):
        prefer_workspace(ODD)

        def work(seed):
            sample = integer_sample(ODD, seed)
            arrays = inputs(kit, sample)
            for y in [convbench.conv(*arrays, padding=1) for _ in range(10)]:
                same(kit.get(y), sample.y)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
        assert [bool(launch.tensors.workspace) for launch in launches] == [True] * 40

    def test_batch_0_gives_an_empty_output(self, kit, launches):
        sample = integer_sample(LAYER)
        x, out, (_, w, bias) = kit.put(sample.x[:0]), kit.put(sample.y[:0]), inputs(kit, sample)
        y = convbench.conv(x, w, bias, stride=2)
        assert (tuple(y.shape), y.dtype) == ((0, 4, 4, 64), x.dtype)
        assert convbench.conv(x, w, bias, padding=1, out=out) is out
        assert not launches

    @pytest.mark.parametrize(
        "spelling",
        [
            {"padding": "same"},
            {"padding": [1, 1], "stride": [1, 1]},
            {"padding": np.array([1, 1]), "groups": np.int64(1), "dilation": (np.int32(1), 1)},
        ],
    )
    def test_options_may_be_names_lists_or_numpy_values(self, kit, launches, spelling):
        sample = integer_sample(LAYER)
        for _ in range(2):
            same(kit.get(convbench.conv(*inputs(kit, sample), **spelling)), sample.y)
        assert launches[0].plan is launches[1].plan

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"x": (1, 2, 8), "w": (8, 7, 8), "padding": 1}, "the filter does not fit on axis 0"),
            ({"dilation": 2, "stride": 2}, "the filter does not fit on axis 0"),
            ({"x": (0, 2, 2, 8)}, "the filter does not fit"),
            ({"x": (1, 8, 4, 4), "w": (8, 8, 3, 3)}, "Shapes are channels last"),
            ({"x": (4, 8)}, "one to three spatial axes"),
            ({"x": (1, 0, 4, 8)}, "size: must be from 1"),
            ({"w": (8, 3, 8)}, "expected 4 axes"),
            ({"w": (9, 3, 3, 4), "groups": 2}, "2 does not divide out_channels"),
            ({"bias": (1, 8)}, r"bias has the shape \(1, 8\): expected \(8,\)"),
            ({"out": (1, 4, 4, 8)}, r"out has the shape \(1, 4, 4, 8\): expected \(1, 2, 2, 8\)"),
            ({"w": np.zeros((8, 3, 3, 8), np.float32)}, "w is f32 but x is f16"),
            ({"out": np.zeros((1, 2, 2, 8), np.float32)}, "out is f32 but x is f16"),
            ({"x": np.zeros((1, 4, 4, 8))}, "x is float64: expected one of"),
            ({"w": None}, "w is a NoneType"),
            ({"bias": [0.0] * 8}, "bias is a list"),
            ({"stride": 0}, "stride: must be from 1"),
            ({"stride": 1.5}, "stride: expected a whole number"),
            ({"stride": [1, 1, 1]}, "one for each of the 2 axes"),
            ({"padding": [[1, 1], [1, 1]]}, "padding: expected one value, or a flat list"),
            ({"padding": "full"}, "'same' or 'valid'"),
            ({"groups": "2"}, "groups: expected a whole number"),
            ({"tf32": "no"}, "tf32: expected True or False"),
        ],
    )
    def test_bad_arguments_are_named(self, kit, arguments, message):
        arguments = {"x": (1, 4, 4, 8), "w": (8, 3, 3, 8)} | arguments
        for name, value in arguments.items():
            if isinstance(value, tuple | np.ndarray):
                arguments[name] = kit.put(np.zeros(value, np.float16) if isinstance(value, tuple) else value)
        with pytest.raises(InputError, match=message):
            convbench.conv(**arguments)

    @pytest.mark.parametrize(
        ("a", "b", "a_way", "b_way", "dtype", "copied"),
        [
            ((36, 20), (20, 44), dense, dense, "f32", ""),
            ((3, 1, 36, 20), (4, 20, 44), dense, dense, "f32", ""),
            ((2, 3, 2, 36, 20), (20, 44), dense, channels(4, 8), "f32", ""),
            ((2, 1, 2, 36, 20), (3, 1, 20, 44), dense, dense, "f32", "ab"),
            ((2, 3, 2, 36, 20), (3, 1, 20, 44), dense, dense, "f32", "b"),
            ((36, 20), (2, 20, 44), every_other, dense, "f32", "a"),
            ((2, 37, 19), (2, 19, 45), transposed, transposed, "f16", ""),
            ((37, 19), (19, 45), off_by_one, transposed, "bf16", ""),
            ((19,), (2, 19, 45), every_other, transposed, "f16", ""),
        ],
    )
    def test_matmul_is_exact(self, kit, launches, a, b, a_way, b_way, dtype, copied):
        a_address, b_address = check_matmul(kit, a, b, a_way, b_way, dtype)
        assert "a" * (launches[0].tensors.x != a_address) + "b" * (launches[0].tensors.w != b_address) == copied

    @pytest.mark.parametrize(("a", "b"), [((0, 3), (3, 4)), ((2, 0), (0, 4)), ((0, 2, 3), (1, 3, 4)), ((0,), (0,))])
    def test_matmul_of_empty_operands(self, kit, launches, a, b):
        a, b = np.ones(a, np.float32), np.ones(b, np.float32)
        same(kit.get(convbench.matmul(kit.put(a), kit.put(b))), np.asarray(a @ b))
        assert not launches

    @pytest.mark.parametrize(
        ("a", "b", "message"),
        [((2, 3), (4, 5), "inner extents 3 and 4"), ((2, 3, 3), (3, 3, 3), "do not broadcast"), ((), (3,), "one axis")],
    )
    def test_matmul_names_shapes_that_do_not_fit(self, kit, a, b, message):
        with pytest.raises(InputError, match=message):
            convbench.matmul(*(kit.put(np.ones(shape, np.float32)) for shape in (a, b)))


def check_matmul(kit, a, b, a_way, b_way, dtype="f32"):
    """Gives the operands' addresses."""
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(DTYPES[dtype]) for shape in (a, b))
    arrays = Placed(kit, a, a_way).array, Placed(kit, b, b_way).array
    same(kit.get(convbench.matmul(*arrays)), np.asarray(a.astype(float) @ b.astype(float)).astype(a.dtype))
    return list(map(arrays_for(type(arrays[0])).address, arrays))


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


def test_temporaries_of_a_cupy_capture_bypass_the_pool(cupy_kit, launches):
    prefer_workspace(ODD)
    sample = integer_sample(ODD)
    x, (_, w, bias) = Placed(cupy_kit, sample.x, permuted(0, 3, 1, 2)).array, inputs(cupy_kit, sample)
    for cupy_kit.capturing in (False, True):
        same(convbench.conv(x, w, bias, padding=1).host, sample.y)
    assert cupy_kit.graph_bytes == [sample.x.nbytes, launches[1].plan.workspace_bytes]


def test_an_address_inside_an_element_is_refused(cupy_kit):
    x = np.zeros(2 * 8 * 8 + 1, np.uint8)[1:].view(np.float16).reshape(1, 8, 8)
    with pytest.raises(InputError, match="no multiple of its 2-byte elements"):
        convbench.conv(cupy_kit.wrap(x), cupy_kit.put(x))


def test_builds_that_spill_are_walked_past(cupy_kit, launches, monkeypatch):
    def spilling(plan, ordinal, launcher=call.Launcher):
        tried.append(plan)
        if len(tried) % 3:
            raise SpillError("spills")
        return launcher(plan, ordinal)

    tried, sample = [], integer_sample(LAYER)
    monkeypatch.setattr(call, "Launcher", spilling)
    monkeypatch.setattr(matmul, "best_tile", lambda *_: matmul.TILES[-1])
    same(convbench.conv(*inputs(cupy_kit, sample), padding=1).host, sample.y)
    check_matmul(cupy_kit, (8, 8), (8, 8), dense, dense)
    assert [launch.plan for launch in launches] == tried[2::3]


def test_a_registered_table_reaches_shapes_that_were_already_called(cupy_kit, launches):
    arrays, slowest = inputs(cupy_kit, integer_sample(LAYER)), offered(LAYER)[-1]
    convbench.conv(*arrays, padding=1)
    tables.register(table_of(LAYER, slowest))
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
    with pytest.raises(InputError, match="w requires grad"):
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


def test_tensors_that_are_not_plain_memory_are_refused(torch_kit):
    x = torch_kit.torch.ones(1, 4, 1)
    with pytest.raises(InputError, match="expected plain strided tensors"):
        convbench.conv(x.to_sparse(), x)
    with pytest.raises(InputError, match="negated view"):
        convbench.conv((x * 1j).conj().imag, x)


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
