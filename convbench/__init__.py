"""CUDA convolution kernels, their selector, and the tuner that checks and times them against cuDNN."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from convbench.problem import Problem

if TYPE_CHECKING:
    from convbench.library.conv_functions import conv, conv_dgrad, conv_transpose, conv_wgrad
    from convbench.library.matmul import matmul
    from convbench.library.selector import select

__all__ = ["Problem", "conv", "conv_dgrad", "conv_transpose", "conv_wgrad", "matmul", "select"]

_LIBRARY_MODULES = {
    "conv": "conv_functions",
    "conv_dgrad": "conv_functions",
    "conv_transpose": "conv_functions",
    "conv_wgrad": "conv_functions",
    "matmul": "matmul",
    "select": "selector",
}


def __getattr__(name: str) -> Any:
    """The library loads on first use, so that the command line starts quickly."""
    if name not in _LIBRARY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    function = globals()[name] = getattr(import_module(f"{__name__}.library.{_LIBRARY_MODULES[name]}"), name)
    return function


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
