"""CuPy's arrays."""

from math import prod
from typing import Any

import numpy as np

from convbench.errors import InputError
from convbench.library.arrays.base import Array, Arrays, Signature, Signatures, dtype_named
from convbench.library.views import View
from convbench.problem import ELEMENT_BYTES, Axes

FLOAT32 = np.dtype(np.float32)


class CupyArrays(Arrays):
    def __init__(self, cupy: Any) -> None:
        self._cupy, self.kind = cupy, cupy.ndarray

    def read(self, names: tuple[str, ...], arrays: tuple[Array, ...]) -> tuple[list[int], Signatures]:
        addresses = []
        signatures: Signatures = (names,)
        for array in arrays:
            memory = array.data
            addresses.append(address := memory.ptr)
            signatures += ((array.shape, array.strides, array.dtype, memory.device_id, address & 15),)
        return addresses, signatures

    def address(self, array: Array) -> int:
        return array.data.ptr

    def view(self, name: str, signature: Signature) -> View:
        shape, strides_bytes, dtype, ordinal, low_bits = signature
        dtype = dtype_named(name, str(dtype))
        size = ELEMENT_BYTES[dtype]
        applied = (stride for stride, extent in zip(strides_bytes, shape, strict=True) if extent > 1)
        if any(offset % size for offset in (low_bits, *applied)):
            raise InputError(f"{name} has an address or a stride that is no multiple of its {size}-byte elements")
        strides = tuple(stride // size for stride in strides_bytes)
        return View(shape, strides, dtype, ordinal, View.alignment_of(low_bits))

    def stream(self, ordinal: int) -> int:
        return self._cupy.cuda.get_current_stream(ordinal).ptr

    def _is_current(self, like: Array) -> bool:
        """Entering a device takes longer than an allocation."""
        return like.data.device_id == self._cupy.cuda.runtime.getDevice()

    def empty(self, like: Array, shape: Axes) -> Array:
        if not self._is_current(like):
            with like.device:
                return self.empty(like, shape)
        return self._cupy.ndarray(shape, like.dtype)

    def empty_f32(self, like: Array, shape: Axes) -> Array:
        with like.device:
            return self._cupy.ndarray(shape, FLOAT32)

    def temporary(self, like: Array, shape: Axes) -> Array:
        return self._cupy.ndarray(shape, like.dtype, self.workspace(like, prod(shape) * like.itemsize)[1])

    def workspace(self, like: Array, size_bytes: int) -> tuple[int, object]:
        if not self._is_current(like):
            with like.device:
                return self.workspace(like, size_bytes)
        # CuPy's pool knows nothing of graphs: it would hand a block freed during a capture to the next caller, while
        # replays still write to it. A stream-ordered allocation and its release become nodes of the graph instead.
        cuda = self._cupy.cuda
        memory = (cuda.malloc_async if cuda.get_current_stream().is_capturing() else cuda.alloc)(size_bytes)
        return memory.ptr, memory

    def clear(self, array: Array) -> None:
        with array.device:
            array.fill(0)

    def copy(self, destination: Array, source: Array) -> None:
        with destination.device:
            self._cupy.copyto(destination, source)
