"""What a call needs of an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from convbench.errors import InputError
from convbench.library.views import View
from convbench.problem import Axes

Array = Any
Signature = tuple[Any, ...]  # all that a launch depends on but the address; quick to read and to hash
Signatures = tuple[Any, ...]  # the names of a call's arrays, and then the signature of each

DTYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32"}
CHANNEL_TERMS = "scale", "bias"  # which may be fp32 beside 16-bit tensors
OUT_PAIR = "out[0]", "out[1]"  # the names of a call's two results, of which the second is always fp32
UNREADABLE = (AttributeError, TypeError, RuntimeError)  # what `read` raises on anything but its own strided arrays


class TracedError(RuntimeError):
    """What `read` raises in place of addresses that a tracer would not see used."""


def dtype_named(name: str, spelling: str) -> str:
    if spelling not in DTYPES:
        raise InputError(f"{name} is {spelling}: expected one of {', '.join(DTYPES)}")
    return DTYPES[spelling]


def type_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


class Arrays(ABC):
    """An array library. New arrays have the dtype and device of `like`, and belong to that device's current stream."""

    kind: type
    outputs_are_new = False  # so that `out` overlaps nothing, and has no earlier version
    # Tells a library that keeps a record of it that a kernel has changed these arrays of the caller's.
    written: Callable[[tuple[Array, ...]], None] | None = None

    @abstractmethod
    def read(self, names: tuple[str, ...], arrays: tuple[Array, ...]) -> tuple[list[int], Signatures]:
        """The addresses and the signatures of a call's arrays. This runs for each call."""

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
    def empty_f32(self, like: Array, shape: Axes) -> Array: ...

    @abstractmethod
    def clear(self, array: Array) -> None:
        """Fills it with zeros."""

    @abstractmethod
    def temporary(self, like: Array, shape: Axes) -> Array:
        """An array that may be dropped once its last use is enqueued, even while a graph is being captured."""

    @abstractmethod
    def workspace(self, like: Array, size_bytes: int) -> tuple[int, object]:
        """The address and the owner of bare memory, which may be dropped as a temporary may."""

    @abstractmethod
    def copy(self, destination: Array, source: Array) -> None:
        """Broadcasts."""

    def tracked(self, signatures: Signatures) -> list[str]:
        """The names of the arrays whose gradients the library will ask for."""
        return []

    def traced(self, *arrays: Array) -> bool:
        """Whether a call on these must go through the array library's own dispatch, for a tracer or the like to see."""
        return False

    def views(self, signatures: Signatures) -> dict[str, View]:
        """The arrays of one call, which must agree in dtype and device."""
        names, *each = signatures
        views = {name: self.view(name, signature) for name, signature in zip(names, each, strict=True)}
        (first_name, first), *others = views.items()
        for name, view in others:
            if view.dtype != first.dtype and not (name in (*CHANNEL_TERMS, OUT_PAIR[1]) and view.dtype == "f32"):
                raise InputError(f"{name} is {view.dtype} but {first_name} is {first.dtype}: the dtypes must match")
            if view.ordinal != first.ordinal:
                raise InputError(f"{name} is on device {view.ordinal} but {first_name} is on device {first.ordinal}")
        return views

    def unreadable(self, error: Exception, names: tuple[str, ...], arrays: tuple[Array, ...]) -> InputError:
        """Why `read` failed on one of these."""
        for name, array in zip(names, arrays, strict=True):
            if not isinstance(array, self.kind):
                first = f"{names[0]} is a {type_name(self.kind)}"
                return InputError(f"{name} is a {type_name(type(array))} but {first}: all must be of one library")
        return InputError(f"expected plain strided tensors: {error}")
