"""CuPy arrays and PyTorch tensors behind one interface. Neither library is imported here: the caller has done that."""

import sys
from collections.abc import Callable
from functools import lru_cache

from convbench.errors import InputError
from convbench.library.arrays.base import Arrays, type_name
from convbench.library.arrays.cupy import CupyArrays
from convbench.library.arrays.torch import TorchArrays


@lru_cache(maxsize=64)
def _adapter(kind: type) -> Arrays:
    for name, adapter in (("torch", TorchArrays), ("cupy", CupyArrays)):
        if (module := sys.modules.get(name)) and issubclass(kind, (arrays := adapter(module)).kind):
            return arrays
    raise InputError(f"expected a CuPy array or a PyTorch tensor on a GPU, got a {type_name(kind)}")


arrays_for: Callable[[type], Arrays] = _adapter
