"""Where a problem's operands lie in memory."""

from math import gcd, prod
from typing import NamedTuple

from convbench.plan.sizes import CHUNK_BYTES, dense_strides
from convbench.problem import Axes, Problem


class Placement(NamedTuple):
    """Of one operand."""

    strides: Axes  # in elements, for each axis of its shape; positive
    alignment_bytes: int = CHUNK_BYTES  # the largest power of two, up to 16, that divides its address

    @classmethod
    def pitched(cls, shape: Axes, pitch: int, alignment_bytes: int = CHUNK_BYTES) -> "Placement":
        """Rows of the last axis that lie `pitch` elements apart, through the whole tensor."""
        return cls(dense_strides((*shape[:-1], pitch)), alignment_bytes)


class Planes(NamedTuple):
    """Of an operand that lies channels first: the pixels, or taps, of each channel are contiguous."""

    pixels: int
    channel_pitch: int
    image_pitch: int  # 0 if there is one image
    alignment_bytes: int

    @classmethod
    def of(cls, shape: Axes, placement: Placement) -> "Planes | None":
        """None if the channels are contiguous."""
        (image_pitch, *_, channel_pitch), alignment_bytes = placement
        if channel_pitch == 1:
            return None
        return cls(prod(shape[1:-1]), channel_pitch, image_pitch * (shape[0] > 1), alignment_bytes)

    def is_dense(self, channels: int) -> bool:
        return self.channel_pitch == self.pixels and self.image_pitch in (0, channels * self.pixels)

    def vector(self, element_bytes: int) -> int:
        """The most elements, up to a chunk, that the start of every plane is aligned to."""
        return gcd(max(1, self.alignment_bytes // element_bytes), self.channel_pitch, self.image_pitch)


Layout = dict[str, Placement]  # by the operands' roles


def channels_first_strides(shape: Axes) -> Axes:
    """Of a dense tensor. A shape always has its channels last, wherever they lie in memory."""
    outer, channel, *spatial = dense_strides((shape[0], shape[-1], *shape[1:-1]))
    return outer, *spatial, channel


def _dense(shape: Axes, channels_first: bool) -> Placement:
    """With one channel or one pixel the two layouts are the same, and count as channels last."""
    differs = channels_first and min(shape[-1], prod(shape[1:-1])) > 1
    return Placement(channels_first_strides(shape) if differs else dense_strides(shape))


def dense_layout(problem: Problem) -> Layout:
    return {operand.role: _dense(operand.shape, problem.layout == "channels_first") for operand in problem.operands}
