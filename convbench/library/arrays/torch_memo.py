"""Remembering what follows from a call's PyTorch tensors, without reading their shapes and strides again."""

from collections.abc import Callable, Hashable
from typing import Any

from convbench.library.arrays.torch_private import recogniser

KEYS_KEPT, ENTRIES_A_KEY = 4096, 8


class Memo[Value]:
    """Values by all that `recogniser` compares of some tensors. It keeps no tensor alive.

    A key narrows the search, and must tell how many tensors there are. Threads may share a memo: a race only loses an
    entry.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[tuple[Callable[..., bool], Value], ...]] = {}

    def get(self, key: Hashable, tensors: tuple[Any, ...]) -> Value | None:
        for tensor in tensors:
            if tensor.is_nested:  # a recogniser would abort the process
                return None
        for recognises, value in self._entries.get(key, ()):
            if recognises(*tensors):
                return value
        return None

    def put(self, key: Hashable, tensors: tuple[Any, ...], value: Value) -> None:
        """For plain strided tensors."""
        if recognises := recogniser(tensors):
            if len(self._entries) >= KEYS_KEPT:
                self._entries.clear()
            self._entries[key] = (recognises, value), *self._entries.get(key, ())[: ENTRIES_A_KEY - 1]
