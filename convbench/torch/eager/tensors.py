"""PyTorch's axis order, [N, C, *size], as one more array library, so that a call makes no permuted views."""

from functools import lru_cache
from typing import Any

import torch

from convbench.library.arguments import named_arrays
from convbench.library.arrays.base import Array, Signature
from convbench.library.arrays.torch import TorchArrays
from convbench.library.arrays.torch_private import current_ordinal, empty_strided_cuda
from convbench.library.call import CALLS_KEPT
from convbench.library.conv import prepared_call
from convbench.library.views import View
from convbench.plan.sizes import ceil_div, dense_strides
from convbench.problem import Axes


def _channels_last(axes: Axes) -> Axes:
    return axes[:1] + axes[2:] + axes[1:2]


def _channels_first(axes: Axes) -> Axes:
    return (axes[0], axes[-1], *axes[1:-1]) if len(axes) > 1 else axes


@lru_cache(maxsize=CALLS_KEPT)
def _shape_and_strides(shape: Axes) -> tuple[Axes, Axes]:
    return _channels_first(shape), _channels_first(dense_strides(shape))


@lru_cache(maxsize=CALLS_KEPT)
def strides_by_layout(shape: Axes) -> dict[str, Axes]:
    """Of a dense tensor of one of PyTorch's shapes."""
    return {"channels_first": dense_strides(shape), "channels_last": _shape_and_strides(_channels_last(shape))[1]}


def dense_layout_of(shape: Axes, strides: Axes) -> str | None:
    """None if these are the strides of neither layout, or of both."""
    fitting = [layout for layout, dense in strides_by_layout(tuple(shape)).items() if dense == strides]
    return fitting[0] if len(fitting) == 1 else None


def blank(like: Any, shape: Axes, strides: Axes) -> Any:
    """As in PyTorch's generated code, where it can be: going through the dispatcher takes nearly twice as long."""
    if like.is_cuda and like.get_device() == current_ordinal():
        return empty_strided_cuda(shape, strides, like.dtype)
    return like.new_empty_strided(shape, strides)


class ChannelsFirstArrays(TorchArrays):
    """Its tensors have their channels on axis 1. The library sees, and asks for, shapes with the channels last."""

    outputs_are_new = True
    watches_tracers = False

    def view(self, name: str, signature: Signature) -> View:
        view = super().view(name, signature)
        return view._replace(shape=_channels_last(view.shape), strides=_channels_last(view.strides))

    def empty(self, like: Array, shape: Axes) -> Array:
        return blank(like, *_shape_and_strides(shape))

    temporary = empty

    def workspace(self, like: Array, size_bytes: int) -> tuple[int, object]:
        owner = blank(like, (ceil_div(size_bytes, like.itemsize),), (1,))
        return owner.data_ptr(), owner


ARRAYS = ChannelsFirstArrays()


def convolve(x: Any, w: Any, bias: Any, y: Any, options: tuple[Any, ...]) -> Any:
    """Into a new `y`, through the library's shared calls. `options` are those of `convbench.conv`, in order."""
    names, given = named_arrays(x, w, bias, y)
    with torch.no_grad():
        addresses, signatures = ARRAYS.read(names, given)
    return prepared_call(ARRAYS, signatures, options).run(given, addresses)
