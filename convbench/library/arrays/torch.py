"""PyTorch's tensors."""

from functools import lru_cache
from typing import Any

import torch
from torch import is_grad_enabled

from convbench.errors import InputError
from convbench.library.arrays.base import Array, Arrays, Signature, Signatures, TracedError, dtype_named
from convbench.library.arrays.torch_memo import KEYS_KEPT, Memo
from convbench.library.arrays.torch_private import (
    increment_versions,
    is_functional,
    mode_is_active,
    raw_stream,
    transform_is_active,
)
from convbench.library.views import View
from convbench.problem import Axes

PLAIN = (torch.Tensor, torch.nn.Parameter)


def is_traced(*tensors: Any) -> bool:
    """Whether a tracer, a transform, a mode or a tensor's own class must see the operations on these tensors."""
    if mode_is_active() or transform_is_active() or torch.jit.is_tracing():
        return True
    return any(type(tensor) not in PLAIN or is_functional(tensor) for tensor in tensors)


def is_tracked(tensor: Any) -> bool:
    """Whether autograd must record a call that takes this tensor, which may be None."""
    return tensor is not None and tensor.requires_grad and is_grad_enabled()


def _signature(array: Array) -> Signature:
    low_bits = array.data_ptr() & 15
    return array.shape, array.stride(), array.dtype, array.device, low_bits, array.is_neg(), is_tracked(array)


class _Interned(tuple[Any, ...]):
    """Signatures that are looked up by identity. Hashing their shapes and strides would take a tenth of a call."""

    __hash__, __eq__ = object.__hash__, object.__eq__


_interned = lru_cache(maxsize=KEYS_KEPT)(_Interned)  # one object for all that are equal


class TorchArrays(Arrays):
    kind = torch.Tensor
    watches_tracers = True  # not inside an operator, which every tracer has seen already
    address = staticmethod(torch.Tensor.data_ptr)
    stream = staticmethod(raw_stream)
    written = staticmethod(increment_versions)

    def __init__(self) -> None:
        self._memo = Memo[Signatures]()

    def traced(self, *arrays: Array) -> bool:
        return all(isinstance(array, torch.Tensor) for array in arrays) and is_traced(*arrays)

    def read(self, names: tuple[str, ...], arrays: tuple[Array, ...]) -> tuple[list[int], Signatures]:
        if self.watches_tracers and mode_is_active():  # all else that `traced` looks for makes the memo miss
            raise TracedError
        addresses, low_bits = [], 0
        for array in arrays:
            addresses.append(address := array.data_ptr())
            low_bits = low_bits << 4 | address & 15
        key = names, arrays[0].numel(), arrays[1].numel(), low_bits, is_grad_enabled()
        signatures = self._memo.get(key, arrays)
        if signatures is None:
            if self.watches_tracers and self.traced(*arrays):
                raise TracedError
            signatures = _interned((names, *map(_signature, arrays)))
            self._memo.put(key, arrays, signatures)
        return addresses, signatures

    def view(self, name: str, signature: Signature) -> View:
        shape, strides, dtype, device, low_bits, negated, _ = signature
        ordinal = self.ordinal(name, device)
        if negated:
            raise InputError(f"{name} is a negated view: call resolve_neg() on it")
        dtype = dtype_named(name, str(dtype).removeprefix("torch."))
        return View(tuple(shape), strides, dtype, ordinal, View.alignment_of(low_bits))

    def tracked(self, signatures: Signatures) -> list[str]:
        names, *each = signatures
        return [name for name, (*_, tracked) in zip(names, each, strict=True) if tracked]

    def ordinal(self, name: str, device: Any) -> int:
        if device.type != "cuda":
            raise InputError(f"{name} is on the device {device}: expected a CUDA tensor")
        return device.index

    def empty(self, like: Array, shape: Axes) -> Array:
        return like.new_empty(size=shape)  # PyTorch parses a positional tuple more slowly

    temporary = empty  # what is allocated during a capture comes from a pool that lives as long as the graph

    def empty_f32(self, like: Array, shape: Axes) -> Array:
        return like.new_empty(size=shape, dtype=torch.float32)

    def workspace(self, like: Array, size_bytes: int) -> tuple[int, object]:
        storage = torch.UntypedStorage(size_bytes, device=like.device)
        return storage.data_ptr(), storage

    def clear(self, array: Array) -> None:
        array.zero_()

    def copy(self, destination: Array, source: Array) -> None:
        destination.copy_(source)
