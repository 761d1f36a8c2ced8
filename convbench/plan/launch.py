"""A launch as plain data: the binary, the grid and the arguments. Computed and tested with no GPU."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from convbench.plan.case import require
from convbench.plan.sizes import CHUNK_BYTES
from convbench.plan.structs import Pointer, Struct
from convbench.problem import Axes

DTYPE_CODES = {"f16": 0, "bf16": 1, "f32": 2, "tf32": 3}  # as in element.cuh
MAP_ELEMENT_BYTES = {"u16": 2, "f32": 4, "tf32": 4, "u64": 8}
MAX_BOX = 256
MAX_TRAVERSAL_STRIDE = 8
MAX_CLUSTER = 8  # the largest that every Hopper GPU runs
# By rank. An im2col map's corners lie from -limit to limit - 1, and its tap offsets under 2 x limit.
CORNER_LIMITS = {1: 2**15, 2: 2**7, 3: 2**4}
SWIZZLE_REPEAT_BYTES = 1024  # every swizzle pattern starts afresh on this boundary

WORKSPACE = "workspace"  # the role of a plan's own scratch memory
X, W, Y = Pointer("x"), Pointer("w"), Pointer("y")


class Binary(NamedTuple):
    """A kernel with its compile-time parameters. A number goes into the namespace `given`, and a text is a macro."""

    source: str  # under kernels/, or a plug-in's absolute path
    arch: str
    parameters: tuple[tuple[str, int | str], ...]

    @classmethod
    def of(cls, source: str, arch: int | str, dtype: str, **parameters: int | str) -> "Binary":
        return cls(source, f"sm_{arch}", (("DTYPE", DTYPE_CODES[dtype]), *parameters.items()))

    @property
    def function(self) -> str:
        """It is named like its file."""
        return PurePosixPath(self.source).stem

    @property
    def is_plugin(self) -> bool:
        return PurePosixPath(self.source).is_absolute()


def swizzle_of(row_bytes: int) -> int:
    """The span that rows of this length are swizzled by, as swizzle.cuh has it; 0 for none."""
    return row_bytes if row_bytes in (32, 64, 128) else 0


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
            limit = CORNER_LIMITS[len(self.extents) - 2]
            require(
                all(-limit <= corner < limit for side in self.corners for corner in side),
                f"TMA's im2col corners lie from {-limit} to {limit - 1} at this rank",
            )

    def redirected(self, places: Mapping[str, Pointer]) -> "TensorMap":
        return replace(self, pointer=self.pointer.redirected(places))


TensorMaps = tuple[TensorMap | None, ...]  # that follow each other in one argument; None is one that is not used
Argument = Pointer | TensorMap | TensorMaps | Struct | int | float


def maps_of(argument: TensorMap | TensorMaps) -> TensorMaps:
    return (argument,) if isinstance(argument, TensorMap) else argument


@dataclass(frozen=True)
class Launch:
    binary: Binary
    blocks: int
    threads: int
    shared_bytes: int
    arguments: tuple[Argument, ...]
    cluster: int = 1
    # How the blocks and the threads lie on (x, y, z), if not all on x.
    grid_shape: Axes = ()
    block_shape: Axes = ()
    dependent: bool = True  # it awaits the kernel before it, and so may start before that has ended

    def __post_init__(self) -> None:
        require(self.blocks < 2**31, "a grid holds fewer than 2^31 blocks")

    def redirected(self, places: Mapping[str, Pointer]) -> "Launch":
        """With the operands of these roles at those places instead."""

        def moved(argument: Argument) -> Argument:
            if isinstance(argument, Pointer | TensorMap | Struct):
                return argument.redirected(places)
            if isinstance(argument, int | float):
                return argument
            return tuple(each and each.redirected(places) for each in argument)

        return replace(self, arguments=tuple(map(moved, self.arguments)))

    def pointers(self) -> Iterator[Pointer]:
        for argument in self.arguments:
            if isinstance(argument, Struct):
                yield from (pointer for _, pointer in argument.pointers())
            elif isinstance(argument, Pointer):
                yield argument
            elif not isinstance(argument, int | float):
                yield from (each.pointer for each in maps_of(argument) if each)


class Plan(NamedTuple):
    """All that one call does, in order."""

    launches: tuple[Launch, ...]
    workspace_bytes: int = 0

    @property
    def roles(self) -> tuple[str, ...]:
        """Of the addresses that its launches take."""
        return tuple(dict.fromkeys(pointer.role for launch in self.launches for pointer in launch.pointers()))
