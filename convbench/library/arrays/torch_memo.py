"""Remembering what follows from a call's PyTorch tensors, without reading their shapes and strides again."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

KEYS_KEPT, ENTRIES_A_KEY = 4096, 8

Value = TypeVar("Value")


class Memo(Generic[Value]):
    """Values by the classes, devices, dtypes, shapes, strides and flags of some tensors. It keeps no tensor alive.

    PyTorch's guards compare all of that in one C call. A key narrows the search, and must tell how many tensors there
    are. Threads may share a memo: a race only loses an entry.
    """

    def __init__(self, torch: Any) -> None:
        self._c = torch._C
        self._entries: dict[Hashable, tuple[tuple[Callable[..., bool], Value], ...]] = {}

    def get(self, key: Hashable, tensors: tuple[Any, ...]) -> Value | None:
        for tensor in tensors:
            if tensor.is_nested:  # a guard would abort the process
                return None
        for recognises, value in self._entries.get(key, ()):
            if recognises(*tensors):
                return value
        return None

    def put(self, key: Hashable, tensors: tuple[Any, ...], value: Value) -> None:
        """For plain strided tensors."""
        c = self._c
        # A guard knows no tensor that is given twice. Inside a dispatch handler, it is blind to negated views.
        if len({*map(id, tensors)}) < len(tensors) or c._dispatch_tls_is_dispatch_key_excluded(c.DispatchKey.Negative):
            return
        if len(self._entries) >= KEYS_KEPT:
            self._entries.clear()
        guards = c._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self._entries[key] = (guards.check, value), *self._entries.get(key, ())[: ENTRIES_A_KEY - 1]
