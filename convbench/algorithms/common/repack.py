"""Copies of a kernel's inputs in rows of whole, aligned chunks: see kernels/common/repack.cu."""

from math import gcd, prod
from typing import NamedTuple

from convbench.plan.case import Case, require
from convbench.plan.launch import WORKSPACE, Binary, Launch, Plan
from convbench.plan.sizes import CHUNK_BYTES, PLACEMENT_BYTES, ceil_div, round_up
from convbench.plan.structs import Pointer, Struct, StructType
from convbench.problem import Axes

SOURCE = "common/repack.cu"
THREADS = 256

Copy = StructType(SOURCE, "Copy")


class Rows(NamedTuple):
    """A tensor as rows of `length` elements on four axes, innermost first."""

    pointer: Pointer
    length: int
    extents: Axes
    strides: Axes  # elements
    parts: int = 1  # 2 where a copy also splits the values into their tf32 parts
    step: int = 1  # from one element of a row to the next. Only a copy can read others than 1


def pixel_rows(case: Case) -> Rows:
    """x, a row for each pixel."""
    extents, strides = (*case.size[::-1], case.problem.batch), (*case.x_strides[::-1], case.x_batch_stride)
    return Rows(case.x, case.problem.in_channels, extents, strides)


def tap_rows(case: Case, groups: int = 1) -> Rows:
    """The weights of a gather, a row for each tap. The case is that of one group."""
    p = case.problem
    return Rows(case.w, p.in_channels, (prod(p.kernel), groups * p.out_channels, 1, 1), (p.in_channels, p.depth, 0, 0))


class AlignedInputs:
    """Where a kernel finds x and its other input: in place, or in the workspace, where a first launch copies them."""

    def __init__(self, case: Case, x: Rows, copy_x: bool, other: Rows | None = None, copy_other: bool = False) -> None:
        self._case, self.workspace_bytes = case, 0
        self._copies: list[Struct] = []
        self._vector = case.per_chunk
        self.x = self._copied(x) if copy_x else x
        self._other = self._copied(other) if other and copy_other else other

    @property
    def other(self) -> Rows:
        assert self._other is not None
        return self._other

    def _copied(self, rows: Rows) -> Rows:
        pitch = round_up(rows.length, self._case.per_chunk)
        chunks = prod(rows.extents) * pitch // self._case.per_chunk
        require(chunks < 2**31 - THREADS, "a pitched copy holds fewer than 2^31 chunks of 16 bytes")
        role = {self._case.x: "x", self._case.w: "w", self._case.y: "y"}[rows.pointer]
        alignment = max(1, self._case.placement(role).alignment_bytes // self._case.element_bytes)
        self._vector = gcd(self._vector, alignment, rows.length, *rows.strides) if rows.step == 1 else 1
        copy = Pointer(WORKSPACE, self.workspace_bytes)
        self._copies.append(
            Copy(
                source=rows.pointer,
                target=copy,
                stride=rows.strides,
                step=rows.step,
                extent=rows.extents[:3],
                row_chunks=ceil_div(rows.length, self._case.per_chunk),
                row_length=rows.length,
                chunks=chunks,
                blocks=ceil_div(chunks, THREADS),
                parts=rows.parts,
            )
        )
        self.workspace_bytes += round_up(chunks * CHUNK_BYTES * rows.parts, PLACEMENT_BYTES)
        strides = tuple(pitch * prod(rows.extents[:axis]) for axis in range(4))
        return rows._replace(pointer=copy, strides=strides, step=1)

    @property
    def launches(self) -> tuple[Launch, ...]:
        """The one that copies, if any."""
        if not self._copies:
            return ()
        arch, dtype = self._case.device.arch, self._case.problem.dtype
        binary = Binary.of(SOURCE, arch, dtype, THREADS=THREADS, VECTOR=self._vector)
        blocks = sum(copy.fields["blocks"] for copy in self._copies)
        return (Launch(binary, blocks, THREADS, 0, (*self._copies, Copy.unused())[:2]),)

    def plan(self, convolution: Launch) -> Plan:
        return Plan((*self.launches, convolution), self.workspace_bytes)
