"""A problem as a kernel meets it: on a device, with its tensors laid out in memory."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from math import gcd, prod
from typing import NamedTuple

from convbench.device import Device
from convbench.errors import InputError
from convbench.problem import Axes, Problem

CHUNK_BYTES = 16  # the widest access, and the alignment that TMA asks for


class Refusal(InputError):
    """A kernel, or one configuration of it, cannot run a case. The message says why."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return -(-a // multiple) * multiple


def evened(length: int, most: int) -> int:
    """The smallest extent that covers `length` in as few tiles as `most` does."""
    return ceil_div(length, ceil_div(length, most))


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


# For what follows from a case and a configuration: it is needed to list it, and again for its estimate.
remembered = lru_cache(maxsize=256)


def dense_strides(shape: Axes) -> Axes:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Layout(NamedTuple):
    """Where the tensors lie. Channels are contiguous, and the weights and bias are dense."""

    x_strides: Axes  # elements, for the batch and each spatial axis; positive
    y_pitch: int  # elements from one output pixel to the next, through the whole tensor
    x_alignment: int = CHUNK_BYTES  # the largest power of two, up to 16, that divides the address
    w_alignment: int = CHUNK_BYTES
    y_alignment: int = CHUNK_BYTES

    @classmethod
    def dense(cls, problem: Problem) -> "Layout":
        return cls(dense_strides(problem.x_shape)[:-1], problem.out_channels)


class Case:
    """Its per-axis fields are (depth, height, width): a lower rank gains leading axes of extent 1."""

    def __init__(
        self, problem: Problem, device: Device, layout: Layout | None = None, exhaustive: bool = False
    ) -> None:
        self.exhaustive = exhaustive  # also offer the candidates that a rough count of cycles rules out
        self.problem, self.device, self.layout = problem, device, layout or Layout.dense(problem)
        ones, zeros = (1,) * (3 - problem.rank), (0,) * (3 - problem.rank)
        self.size, self.out, self.taps = ones + problem.size, ones + problem.out_size, ones + problem.kernel
        self.stride, self.dilation = ones + problem.stride, ones + problem.dilation
        self.padding, self.reach = zeros + problem.padding, ones + problem.reach
        self.group_in, self.group_out = problem.in_channels // problem.groups, problem.out_channels // problem.groups
        self.element_bytes = problem.element_bytes
        # The stride of an axis of extent 1 is never applied, so it must not count against alignment.
        batch_stride, *strides = (
            stride if extent > 1 else 0 for stride, extent in zip(self.layout.x_strides, problem.x_shape, strict=False)
        )
        self.x_batch_stride, self.x_strides = batch_stride, (*zeros, *strides)

    def _vector(self, alignment_bytes: int, multiples: Iterable[int]) -> int:
        return gcd(max(1, alignment_bytes // self.element_bytes), *multiples)

    def x_vector(self, *runs: int) -> int:
        """The most elements in one aligned load from x, where it is read in runs of these lengths."""
        return self._vector(self.layout.x_alignment, (self.x_batch_stride, *self.x_strides, *runs))

    def w_vector(self, *runs: int) -> int:
        return self._vector(self.layout.w_alignment, runs)

    def y_vector(self, *runs: int) -> int:
        return self._vector(self.layout.y_alignment, (self.layout.y_pitch, *runs))

    @property
    def per_chunk(self) -> int:
        return CHUNK_BYTES // self.element_bytes

    @cached_property
    def padded(self) -> bool:
        return any(self.problem.padding) or any(self.problem.padding_end)

    @cached_property
    def wide(self) -> bool:
        """Whether an offset may not fit in 31 bits."""
        p = self.problem
        x_span = sum((n - 1) * stride for n, stride in zip(p.x_shape, self.layout.x_strides, strict=False))
        return max(x_span + p.in_channels, p.out_channels * p.depth, (p.pixels + 4096) * self.layout.y_pitch) >= 2**31

    @cached_property
    def memory_us(self) -> float:
        return 1e6 * self.problem.traffic_bytes / self.device.memory_bytes_per_s
