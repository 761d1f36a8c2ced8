"""The operator's work, done by PyTorch. It serves a size for which a layer has no binary, and may compile no more."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch.nn import functional

from convbench.library.arguments import Options
from convbench.library.torch_operators import fake_convolve
from convbench.torch.aten import pytorchs_forward, pytorchs_gradients
from convbench.torch.calls import GRADIENTS


def _activation(options: Options) -> Callable[[Any], Any]:
    special: dict[str, Callable[[Any], Any]] = {
        "none": lambda y: y,
        "leaky_relu": partial(functional.leaky_relu, negative_slope=options.negative_slope),
        "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    }
    return special.get(options.activation) or getattr(functional, options.activation)


def _forward(tensors: Mapping[str, Any], options: Options) -> Any:
    x, w = tensors["x"].movedim(-1, 1), tensors["w"].movedim(-1, 1)
    y = pytorchs_forward(x, w, None, options).movedim(1, -1).float()
    y = y * tensors.get("scale", 1) + tensors.get("bias", 0)
    activate, residual = _activation(options), tensors.get("residual", 0)
    return (activate(y) + residual if options.residual_after else activate(y + residual)).to(x.dtype)


def _gradient(tensors: Mapping[str, Any], options: Options) -> Any:
    dy, x, w = tensors["dy"], tensors.get("x"), tensors.get("w")
    result = fake_convolve(tensors, options)  # which PyTorch reads the shape of
    dy, x, w = (each.movedim(-1, 1) for each in (dy, result if x is None else x, result if w is None else w))
    wanted = [options.direction == direction for direction in (*GRADIENTS, "dbias")]
    gradients = pytorchs_gradients(dy, x, w, options, wanted)
    return gradients[GRADIENTS.index(options.direction)].movedim(1, -1)


def by_pytorch(tensors: Mapping[str, Any], options: Options) -> Any:
    """`options` have a value for each axis. Only a plain forward layer's padding may differ between the ends."""
    result = (_forward if options.direction == "forward" else _gradient)(tensors, options)
    return tensors["out"].copy_(result) if "out" in tensors else result.contiguous()
