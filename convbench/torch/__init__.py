"""The PyTorch adapter: a model's convolutions as problems, and its layers on convbench's kernels."""

from convbench.errors import MissingExtraError

try:
    import torch  # noqa: F401
except ImportError as error:
    raise MissingExtraError("torch") from error

from convbench.torch.acceleration import accelerate, restore
from convbench.torch.recording import problems
from convbench.torch.report import Layer, Report

__all__ = ["Layer", "Report", "accelerate", "problems", "restore"]
