"""PyTorch's tensors."""

from collections.abc import Callable, Hashable
from typing import Any

from convbench.errors import InputError
from convbench.library.arrays.base import Array, Arrays, Signature, Signatures, dtype_named
from convbench.library.views import View
from convbench.problem import Axes

SHAPES_KEPT = 4096


class TorchArrays(Arrays):
    def __init__(self, torch: Any) -> None:
        self._torch, self.kind = torch, torch.Tensor
        self._increment_version, self._is_grad_enabled = torch._C._increment_version, torch.is_grad_enabled
        self._last: dict[Hashable, tuple[Callable[..., bool], Signatures]] = {}

    def recogniser(self, *tensors: Array) -> Callable[..., bool]:
        """Tells whether as many others have these tensors' classes, devices, dtypes, shapes, strides and flags.

        It takes a quarter of the time of reading those in Python. A nested tensor would make it abort the process.
        """
        guards = self._torch._C._dynamo.guards
        return guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check

    def read(self, x: Array, w: Array, bias: Array | None, out: Array | None) -> tuple[list[int], Signatures]:
        """Reads the signatures only if the tensors are unlike those of the last call with these shapes."""
        tensors: tuple[Array, ...] = x, w
        x_address, w_address, bias_address, out_address = x.data_ptr(), w.data_ptr(), 0, 0
        bias_key = out_key = None
        if bias is not None:
            tensors, bias_address = (x, w, bias), bias.data_ptr()
            bias_key = -1 if bias.is_nested else bias_address & 15
        if out is not None:
            tensors, out_address = (x, w, out) if bias is None else (x, w, bias, out), out.data_ptr()
            out_key = -1 if out.is_nested else out_address & 15
        # `shape` raises on a nested tensor, so no entry has one.
        key = x.shape, w.shape, x_address & 15, w_address & 15, bias_key, out_key, self._is_grad_enabled()
        last = self._last.get(key)
        if last and last[0](*tensors):
            return [x_address, w_address, bias_address, out_address, 0], last[1]
        addresses, signatures = super().read(x, w, bias, out)
        if len(self._last) >= SHAPES_KEPT:
            self._last.clear()
        self._last[key] = self.recogniser(*tensors), signatures
        return addresses, signatures

    def look(self, array: Array) -> tuple[int, Signature]:
        address = array.data_ptr()
        tracked = array.requires_grad and self._is_grad_enabled()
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
        dtype = dtype_named(name, str(dtype).removeprefix("torch."))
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

    def workspace(self, like: Array, size_bytes: int) -> tuple[int, object]:
        storage = self._torch.UntypedStorage(size_bytes, device=like.device)
        return storage.data_ptr(), storage

    def zeros(self, like: Array, shape: Axes) -> Array:
        return like.new_zeros(shape)

    def copy(self, destination: Array, source: Array) -> None:
        destination.copy_(source)

    def written(self, array: Array) -> None:
        self._increment_version((array,))
