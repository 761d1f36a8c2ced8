"""A launch as plain data: the binary, the grid and the arguments. Computed and tested with no GPU."""

import ctypes
from dataclasses import dataclass
from typing import Literal, NamedTuple

from convbench.algorithms.case import CHUNK_BYTES, require
from convbench.problem import Axes

DTYPE_CODES = {"f16": 0, "bf16": 1, "f32": 2, "tf32": 3}  # as in element.cuh
MAP_ELEMENT_BYTES = {"u16": 2, "f32": 4, "tf32": 4, "u64": 8}
MAX_BOX = 256
MAX_TRAVERSAL_STRIDE = 8
CORNER_BITS = {1: 16, 2: 8, 3: 5}  # of an im2col map's corners and tap offsets, by rank


class Binary(NamedTuple):
    """A kernel with its compile-time constants. The function is named like its file."""

    kernel: str
    arch: str
    constants: tuple[tuple[str, int | str], ...]

    @classmethod
    def of(cls, kernel: str, arch: int | str, dtype: str, **constants: int | str) -> "Binary":
        return cls(kernel, f"sm_{arch}", (("DTYPE", DTYPE_CODES[dtype]), *constants.items()))


class Tensors(NamedTuple):
    """The device addresses of one call; 0 for what it does not have."""

    x: int
    w: int
    bias: int
    y: int
    workspace: int


class Pointer(NamedTuple):
    tensor: Literal["x", "w", "bias", "y", "workspace"]
    offset_bytes: int = 0


X, W, BIAS, Y = Pointer("x"), Pointer("w"), Pointer("bias"), Pointer("y")


@dataclass(frozen=True)
class TensorMap:
    """What the driver encodes for TMA, innermost axis first. Making one checks the hardware's limits."""

    pointer: Pointer
    element: str  # a key of MAP_ELEMENT_BYTES; `tf32` rounds as it loads
    extents: Axes
    strides_bytes: Axes  # of every axis but the innermost; 0 stands for one that is never applied
    box: Axes  # in im2col mode: (channels, pixels)
    swizzle_bytes: int = 0
    steps: Axes = ()  # traversal strides; none means all 1
    corners: tuple[Axes, Axes] | None = None  # im2col mode: lower and upper

    def __post_init__(self) -> None:
        row_bytes = self.box[0] * MAP_ELEMENT_BYTES[self.element]
        require(max(self.extents) <= 2**32, "TMA takes extents up to 2^32")
        require(
            all(stride % CHUNK_BYTES == 0 and stride < 2**40 for stride in (row_bytes, *self.strides_bytes)),
            "TMA needs rows and strides that are multiples of 16 bytes, under 2^40",
        )
        require(row_bytes <= (self.swizzle_bytes or row_bytes), "a TMA row must fit its swizzle span")
        require(max(self.box) <= MAX_BOX, f"a TMA box takes at most {MAX_BOX} elements an axis")
        require(max(self.steps, default=1) <= MAX_TRAVERSAL_STRIDE, "TMA takes strides up to 8")
        if self.corners:
            limit = 1 << CORNER_BITS[len(self.extents) - 2] - 1
            require(
                all(-limit <= corner < limit for side in self.corners for corner in side),
                f"TMA's im2col corners lie from {-limit} to {limit - 1} at this rank",
            )


class UnusedTensorMap(ctypes.Structure):
    _fields_ = (("opaque", ctypes.c_uint64 * 16),)


Argument = Pointer | TensorMap | ctypes.Structure


@dataclass(frozen=True)
class Launch:
    binary: Binary
    blocks: int
    threads: int
    shared_bytes: int
    arguments: tuple[Argument, ...]
    cluster: int = 1

    def __post_init__(self) -> None:
        require(self.blocks < 2**31, "a grid holds fewer than 2^31 blocks")


class Plan(NamedTuple):
    """All that one call does, in order."""

    launches: tuple[Launch, ...]
    workspace_bytes: int = 0
