"""The PyTorch adapter: a model's convolutions as problems, and its layers on convbench's kernels."""

from convbench.errors import MissingExtraError

try:
    import torch  # noqa: F401
except ImportError as error:
    raise MissingExtraError("torch") from error

import convbench.library.torch_operators  # noqa: F401  (a saved trace needs them registered)
from convbench.torch.compile.records import compile_report
from convbench.torch.compile.report import CompileReport, Decision
from convbench.torch.eager.acceleration import accelerate, restore
from convbench.torch.eager.switch import rebuild_layer
from convbench.torch.recording import problems
from convbench.torch.report import Layer, Report

__all__ = [
    "CompileReport",
    "Decision",
    "Layer",
    "Report",
    "accelerate",
    "compile_report",
    "problems",
    "rebuild_layer",
    "restore",
]
