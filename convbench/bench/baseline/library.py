"""cuDNN's frontend, bound to the cuDNN that was installed with convbench. Import `cudnn` from here, never directly.

Left alone, the frontend takes any cuDNN on LD_LIBRARY_PATH, and looks for the wheel in one site-packages folder only.
"""

import ctypes
import os
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

WHEEL = "nvidia-cudnn-cu13"
FOLDER = Path(str(distribution(WHEEL).locate_file("nvidia/cudnn/lib")))
NEEDED_BY_OTHERS = ("libcudnn_graph.so.9", "libcudnn_ops.so.9")


def _load(parts: Iterable[str]) -> list[ctypes.CDLL]:
    """cuDNN's parts ask for each other by name, and only a part that is loaded already wins over LD_LIBRARY_PATH."""
    return [ctypes.CDLL(str(FOLDER / part)) for part in parts]


def _import_frontend() -> Any:
    *_, library = _load([*NEEDED_BY_OTHERS, "libcudnn.so.9"])
    search_path = os.environ.pop("LD_LIBRARY_PATH", None)  # the frontend opens what it finds there as it is imported
    try:
        frontend = import_module("cudnn")
    finally:
        if search_path is not None:
            os.environ["LD_LIBRARY_PATH"] = search_path
    frontend._pybind_module._set_dlhandle_cudnn(library._handle)  # it has no public way to choose its library
    return frontend


cudnn = _import_frontend()


@cache
def cudnn_handle() -> Any:
    """The process's one handle. The engines load only now, since some releases of them need the GPU's driver."""
    _load(sorted(path.name for path in FOLDER.glob("libcudnn_*.so.9")))
    return cudnn.create_handle()
