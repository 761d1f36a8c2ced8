"""PyTorch's tensors."""

from typing import Any

from convbench.errors import InputError
from convbench.library.arrays.base import Array, Arrays, Signature, Signatures, dtype_named
from convbench.library.arrays.torch_memo import Memo
from convbench.library.views import View
from convbench.problem import Axes


class TorchArrays(Arrays):
    def __init__(self, torch: Any) -> None:
        self._torch, self.kind = torch, torch.Tensor
        self._increment_version, self._is_grad_enabled = torch._C._increment_version, torch.is_grad_enabled
        self._memo = Memo[Signatures](torch)

    def read(self, x: Array, w: Array, bias: Array | None, out: Array | None) -> tuple[list[int], Signatures]:
        tensors: tuple[Array, ...] = x, w
        x_address, w_address, bias_address, out_address = x.data_ptr(), w.data_ptr(), 0, 0
        bias_bits = out_bits = None
        if bias is not None:
            tensors, bias_address = (x, w, bias), bias.data_ptr()
            bias_bits = bias_address & 15
        if out is not None:
            tensors, out_address = (x, w, out) if bias is None else (x, w, bias, out), out.data_ptr()
            out_bits = out_address & 15
        key = x.numel(), w.numel(), x_address & 15, w_address & 15, bias_bits, out_bits, self._is_grad_enabled()
        signatures = self._memo.get(key, tensors)
        if signatures is None:
            _, signatures = super().read(x, w, bias, out)
            self._memo.put(key, tensors, signatures)
        return [x_address, w_address, bias_address, out_address, 0], signatures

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
