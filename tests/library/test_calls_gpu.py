"""The library's calls on a GPU, with CuPy's arrays and PyTorch's."""

from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from array_kits import Placed, TorchKit, blank, dense, inputs, permuted, same
from cuda.bindings import driver as cu
from library_cases import OnAnyArrays
from library_cases.calls import (
    DEPTHWISE,
    DGRAD,
    LAYER,
    ODD,
    TRANSPOSED,
    WGRAD,
    call_for,
    integer_operands,
    options,
    prefer_workspace,
)
from numpy_conv import integer_sample

import convbench
from convbench.cuda.driver import check, entered
from convbench.errors import InputError
from convbench.plan.sizes import dense_strides

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("launches")]


class TorchOnGpu(TorchKit):
    def __init__(self):
        super().__init__("cuda")
        if not self.torch.cuda.is_available():
            pytest.skip("this PyTorch is built without CUDA")

    def assign(self, array, values):
        array.copy_(self.put(values))

    @contextmanager
    def side_stream(self):
        stream = self.torch.cuda.Stream()
        self.torch.cuda.synchronize()
        with self.torch.cuda.stream(stream):
            yield stream.cuda_stream
        stream.synchronize()

    def captured(self, work):
        """A function that replays the work on the current stream."""
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            work()
        return graph.replay


class CupyOnGpu:
    """Moves bytes only, so that CuPy compiles nothing for it."""

    def __init__(self):
        import cupy

        self.cupy = cupy

    def put(self, values):
        array = self.cupy.ndarray(values.shape, values.dtype)
        self.assign(array, values)
        return array

    def assign(self, array, values):
        if values.size:
            array.set(np.array(values, order="C"))
            self.cupy.cuda.get_current_stream().synchronize()

    def get(self, array):
        assert isinstance(array, self.cupy.ndarray)
        return array.get()

    def view(self, buffer, shape, strides, start):
        size = buffer.itemsize
        return self.cupy.ndarray(shape, buffer.dtype, buffer.data + start * size, tuple(n * size for n in strides))

    @contextmanager
    def side_stream(self):
        self.cupy.cuda.Device().synchronize()
        with self.cupy.cuda.Stream(non_blocking=True) as stream:
            yield stream.ptr
            stream.synchronize()

    def captured(self, work):
        stream = self.cupy.cuda.get_current_stream()
        stream.begin_capture()
        try:
            work()
        finally:
            graph = stream.end_capture()
        return graph.launch


@pytest.fixture(params=[CupyOnGpu, TorchOnGpu], ids=["cupy", "torch"])
def kit(request):
    return request.param()


class TestOnGpu(OnAnyArrays):
    pass


def test_work_goes_on_the_callers_stream(kit, launches):
    sample = integer_sample(LAYER)
    with kit.side_stream() as stream:
        same(kit.get(convbench.conv(*inputs(kit, sample), padding=1)), sample.y)
    assert launches[0].stream == stream != 0


@pytest.mark.parametrize(
    ("problem", "way"),
    [(LAYER, dense), (ODD, dense), (ODD, permuted(0, 3, 1, 2))],
    ids=["plain", "workspace", "copies"],
)
def test_a_captured_first_call_replays_and_keeps_its_temporaries(kit, launches, problem, way):
    if problem is ODD:
        prefer_workspace(ODD)
    sample = integer_sample(problem)
    with kit.side_stream():
        (_, w, bias), x, y = inputs(kit, sample), Placed(kit, sample.x, way), blank(kit, sample.y, way)
        replay = kit.captured(lambda: [convbench.conv(x.array, w, bias, padding=1, out=y.array) for _ in range(2)])
        y.assert_holds(np.nan)
        assert launches[0].tensors.workspace or problem is not ODD

        # These would get the blocks of the temporaries, had those gone back to the pool.
        sizes = [size for size in (launches[0].plan.workspace_bytes, sample.x.nbytes, sample.y.nbytes) if size] * 3
        bystanders = [kit.put(np.full(size // 2, np.nan, np.float16)) for size in sizes]
        for seed in (1, 2):
            sample = integer_sample(problem, seed)
            x.host[...] = sample.x
            for array, values in ((x.buffer, x.memory), (w, sample.w), (bias, sample.bias)):
                kit.assign(array, values)
            replay()
            y.assert_holds(sample.y)
        assert all(np.isnan(kit.get(each)).all() for each in bystanders)


@pytest.mark.parametrize("problem", [TRANSPOSED, DGRAD, WGRAD], ids=lambda problem: problem.summary)
def test_the_other_calls_replay_on_new_values(kit, problem):
    values, written = integer_operands(problem)
    with kit.side_stream():
        arrays = {role: kit.put(np.full_like(each, np.nan)) for role, each in values.items()}
        replay = kit.captured(lambda: call_for(problem, arrays))
        for role in values.keys() - written:
            kit.assign(arrays[role], values[role])
        replay()
        for role in written:
            same(kit.get(arrays[role]), values[role])


def test_nan_in_the_workspace_never_reaches_the_output(kit, launches):
    prefer_workspace(ODD)
    sample = integer_sample(ODD)
    arrays, y = inputs(kit, sample), blank(kit, sample.y)
    convbench.conv(*arrays, padding=1, out=y.array)
    kit.put(np.full(launches[0].plan.workspace_bytes // 2, np.nan, np.float16))  # its block goes back to the pool
    convbench.conv(*arrays, padding=1, out=y.array)
    y.assert_holds(sample.y)


@contextmanager
def address_before_a_hole():
    """The end of a mapped page, after which nothing is mapped."""
    where = cu.CUmemAllocationProp()
    where.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    access = cu.CUmemAccessDesc()
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    for location in (where.location, access.location):
        location.type, location.id = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, 0
    least = cu.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
    with entered(0), ExitStack() as undo:
        page = check(cu.cuMemGetAllocationGranularity(where, least))
        start = check(cu.cuMemAddressReserve(2 * page, 0, 0, 0))
        undo.callback(cu.cuMemAddressFree, start, 2 * page)
        handle = check(cu.cuMemCreate(page, where, 0))
        undo.callback(cu.cuMemRelease, handle)
        check(cu.cuMemMap(start, page, 0, handle, 0))
        undo.callback(cu.cuMemUnmap, start, page)
        check(cu.cuMemSetAccess(start, page, [access], 1))
        undo.callback(cu.cuCtxSynchronize)
        yield int(start) + page


@pytest.mark.parametrize("problem", [LAYER, ODD, DEPTHWISE], ids=lambda problem: problem.summary)
def test_small_tensors_at_the_very_end_of_their_allocations(problem):
    kit, sample = CupyOnGpu(), integer_sample(problem)
    cuda = kit.cupy.cuda
    with ExitStack() as stack:

        def at_the_end(values):
            address = stack.enter_context(address_before_a_hole()) - values.nbytes
            memory = cuda.MemoryPointer(cuda.UnownedMemory(address, values.nbytes, None, 0), 0)
            array = kit.cupy.ndarray(values.shape, values.dtype, memory)
            kit.assign(array, values)
            return array

        arrays = [None if values is None else at_the_end(values) for values in sample[:3]]
        out = at_the_end(np.full_like(sample.y, np.nan))
        same(kit.get(convbench.conv(*arrays, **options(problem), out=out)), sample.y)


def test_a_reversed_cupy_array_is_right():
    kit, sample = CupyOnGpu(), integer_sample(LAYER)
    x, w, bias = inputs(kit, sample)
    same(kit.get(convbench.conv(x[::-1], w, bias, padding=1)), sample.y[::-1])


def test_devices_and_libraries_are_not_mixed():
    sample = integer_sample(LAYER)
    (x, w, _), (cupy_x, cupy_w, _) = inputs(TorchOnGpu(), sample), inputs(CupyOnGpu(), sample)
    for pair, message in (
        ((x, w.cpu()), "w is on the device cpu"),
        ((x, cupy_w), "one library"),
        ((cupy_x, w), "one library"),
    ):
        with pytest.raises(InputError, match=message):
            convbench.conv(*pair)


@pytest.mark.parametrize("transpose", [False, True])
def test_matmul_is_as_accurate_as_cublas(monkeypatch, transpose):
    torch = TorchOnGpu().torch
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", False)
    random = torch.Generator("cuda").manual_seed(0)
    a, b = (torch.randn(shape, device="cuda", generator=random) for shape in ((3, 1, 520, 300), (2, 300, 776)))
    if transpose:
        a, b = a.mT.contiguous().mT, b.mT.contiguous().mT
    ours, theirs, exact = convbench.matmul(a, b), a @ b, a.double() @ b.double()
    assert ours.stride() == dense_strides(theirs.shape)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=5e-4)
    assert (ours - exact).square().mean() < 9 * (theirs - exact).square().mean()
