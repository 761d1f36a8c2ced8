"""Arrays for the library's tests: PyTorch's, a stand-in for CuPy's, and ways to lay one out among NaNs."""

from contextlib import contextmanager
from math import prod
from types import SimpleNamespace

import numpy as np
import pytest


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


ENTERED = [0]  # devices; the last is the current one


def host_memory(size):
    memory = np.full(size, 0xFF, np.uint8)
    return SimpleNamespace(bytes=memory, ptr=memory.ctypes.data, device_id=ENTERED[-1])


class HostArray:
    """What the library reads of a cupy.ndarray."""

    def __init__(self, shape, dtype, memptr=None, *, host=None, ordinal=0):
        if host is None:
            self.data = memptr or host_memory(prod(shape) * np.dtype(dtype).itemsize)
            host = self.data.bytes.view(dtype).reshape(shape)
        else:
            self.data = SimpleNamespace(ptr=host.ctypes.data, device_id=ordinal)
        self.host, self.shape, self.strides, self.dtype, self.itemsize = host, shape, host.strides, dtype, host.itemsize

    def fill(self, value):
        self.host.fill(value)

    @property
    @contextmanager
    def device(self):
        ENTERED.append(self.data.device_id)
        try:
            yield
        finally:
            ENTERED.pop()


class HostKit:
    """Stands in for the module `cupy` too."""

    ndarray = HostArray

    def __init__(self):
        self.cuda = self.runtime = self
        self.capturing, self.graph_bytes, self.allocated_on = False, [], []

    def getDevice(self):
        return ENTERED[-1]

    def get_current_stream(self, ordinal=0):
        return SimpleNamespace(ptr=1000 + ordinal, is_capturing=lambda: self.capturing)

    def alloc(self, size):
        self.allocated_on.append(ENTERED[-1])
        return host_memory(size)

    def malloc_async(self, size):
        self.graph_bytes.append(size)
        return host_memory(size)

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
