"""CuPy arrays and PyTorch tensors behind one interface. Neither library is imported here: the caller has done that."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import lru_cache
from math import prod
from typing import Any

from convbench.errors import InputError
from convbench.library.views import View
from convbench.problem import ELEMENT_BYTES, Axes

Array = Any
Signature = tuple[Any, ...]  # all that a launch depends on but the address; quick to read and to hash

DTYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32"}
UNREADABLE = (AttributeError, TypeError, RuntimeError)  # what `look` raises on anything but its own strided arrays


def _dtype(name: str, spelling: str) -> str:
    if spelling not in DTYPES:
        raise InputError(f"{name} is {spelling}: expected one of {', '.join(DTYPES)}")
    return DTYPES[spelling]


def _type_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


class Arrays(ABC):
    """An array library. New arrays have the dtype and device of `like`, and belong to that device's current stream."""

    kind: type

    @abstractmethod
    def look(self, array: Array) -> tuple[int, Signature]:
        """The address and the signature. This runs for each tensor of each call."""

    @abstractmethod
    def address(self, array: Array) -> int: ...

    @abstractmethod
    def view(self, name: str, signature: Signature) -> View:
        """Raises an InputError for an array that cannot be used."""

    @abstractmethod
    def stream(self, ordinal: int) -> int:
        """The caller's current stream on a device."""

    @abstractmethod
    def empty(self, like: Array, shape: Axes) -> Array: ...

    @abstractmethod
    def zeros(self, like: Array, shape: Axes) -> Array: ...

    @abstractmethod
    def temporary(self, like: Array, shape: Axes) -> Array:
        """An array that may be dropped once its last use is enqueued, even while a graph is being captured."""

    @abstractmethod
    def copy(self, destination: Array, source: Array) -> None:
        """Broadcasts."""

    @abstractmethod
    def written(self, array: Array) -> None:
        """Tell the library that a kernel has changed the caller's array."""

    def views(self, signatures: Mapping[str, Signature | None]) -> dict[str, View]:
        """The arrays of one call, which must agree in dtype and device."""
        views = {name: self.view(name, signature) for name, signature in signatures.items() if signature}
        (first_name, first), *others = views.items()
        for name, view in others:
            if view.dtype != first.dtype:
                raise InputError(f"{name} is {view.dtype} but {first_name} is {first.dtype}: the dtypes must match")
            if view.ordinal != first.ordinal:
                raise InputError(f"{name} is on device {view.ordinal} but {first_name} is on device {first.ordinal}")
        return views

    def unreadable(self, error: Exception, **arrays: Array) -> InputError:
        """Why `look` failed on one of these."""
        for name, array in arrays.items():
            if not isinstance(array, self.kind) and not (array is None and name in ("bias", "out")):
                first = f"{next(iter(arrays))} is a {_type_name(self.kind)}"
                return InputError(f"{name} is a {_type_name(type(array))} but {first}: all must be of one library")
        return InputError(f"expected plain strided tensors: {error}")


class TorchArrays(Arrays):
    def __init__(self, torch: Any) -> None:
        self._torch, self.kind, self._increment_version = torch, torch.Tensor, torch._C._increment_version

    def look(self, array: Array) -> tuple[int, Signature]:
        address = array.data_ptr()
        tracked = array.requires_grad and self._torch.is_grad_enabled()
        return address, (array.shape, array.stride(), array.dtype, array.device, address & 15, tracked, array.is_neg())

    def address(self, array: Array) -> int:
        return array.data_ptr()

    def view(self, name: str, signature: Signature) -> View:
        shape, strides, dtype, device, low_bits, tracked, negated = signature
        ordinal = self.ordinal(name, device)
        if tracked:
            raise InputError(
                f"{name} requires grad, and this call has no backward pass: "
                "detach it, call under torch.no_grad(), or use convbench.torch"
            )
        if negated:
            raise InputError(f"{name} is a negated view: call resolve_neg() on it")
        dtype = _dtype(name, str(dtype).removeprefix("torch."))
        return View(tuple(shape), strides, dtype, ordinal, View.alignment_of(low_bits))

    def ordinal(self, name: str, device: Any) -> int:
        if device.type != "cuda":
            raise InputError(f"{name} is on the device {device}: expected a CUDA tensor")
        return device.index

    def stream(self, ordinal: int) -> int:
        # As in PyTorch's generated code. torch.cuda.current_stream builds an object, which takes microseconds.
        return self._torch._C._cuda_getCurrentRawStream(ordinal)

    def empty(self, like: Array, shape: Axes) -> Array:
        return like.new_empty(size=shape)  # PyTorch parses a positional tuple more slowly

    temporary = empty  # what is allocated during a capture comes from a pool that lives as long as the graph

    def zeros(self, like: Array, shape: Axes) -> Array:
        return like.new_zeros(shape)

    def copy(self, destination: Array, source: Array) -> None:
        destination.copy_(source)

    def written(self, array: Array) -> None:
        self._increment_version((array,))


class CupyArrays(Arrays):
    def __init__(self, cupy: Any) -> None:
        self._cupy, self.kind = cupy, cupy.ndarray

    def look(self, array: Array) -> tuple[int, Signature]:
        memory = array.data
        address = memory.ptr
        return address, (array.shape, array.strides, array.dtype, memory.device_id, address & 15)

    def address(self, array: Array) -> int:
        return array.data.ptr

    def view(self, name: str, signature: Signature) -> View:
        shape, strides_bytes, dtype, ordinal, low_bits = signature
        dtype = _dtype(name, str(dtype))
        size = ELEMENT_BYTES[dtype]
        applied = (stride for stride, extent in zip(strides_bytes, shape, strict=True) if extent > 1)
        if any(offset % size for offset in (low_bits, *applied)):
            raise InputError(f"{name} has an address or a stride that is no multiple of its {size}-byte elements")
        strides = tuple(stride // size for stride in strides_bytes)
        return View(shape, strides, dtype, ordinal, View.alignment_of(low_bits))

    def stream(self, ordinal: int) -> int:
        return self._cupy.cuda.get_current_stream(ordinal).ptr

    def empty(self, like: Array, shape: Axes) -> Array:
        with like.device:
            return self._cupy.ndarray(shape, like.dtype)

    def temporary(self, like: Array, shape: Axes) -> Array:
        # CuPy's pool knows nothing of graphs: it would hand a block freed during a capture to the next caller, while
        # replays still write to it. A stream-ordered allocation and its release become nodes of the graph instead.
        cuda = self._cupy.cuda
        with like.device:
            capturing = cuda.get_current_stream().is_capturing()
            memory = cuda.malloc_async(prod(shape) * like.itemsize) if capturing else None
            return self._cupy.ndarray(shape, like.dtype, memory)

    def zeros(self, like: Array, shape: Axes) -> Array:
        with like.device:
            return self._cupy.zeros(shape, like.dtype)

    def copy(self, destination: Array, source: Array) -> None:
        with destination.device:
            self._cupy.copyto(destination, source)

    def written(self, array: Array) -> None:
        """CuPy keeps no record."""


@lru_cache(maxsize=64)
def _adapter(kind: type) -> Arrays:
    for name, adapter in (("torch", TorchArrays), ("cupy", CupyArrays)):
        if (module := sys.modules.get(name)) and issubclass(kind, (arrays := adapter(module)).kind):
            return arrays
    raise InputError(f"expected a CuPy array or a PyTorch tensor on a GPU, got a {_type_name(kind)}")


arrays_for: Callable[[type], Arrays] = _adapter
