"""Copies of x and w in rows that TMA can read: see kernels/repack.cu."""

from ctypes import Structure, c_int, c_longlong, sizeof
from math import prod
from typing import NamedTuple

from convbench.algorithms.case import CHUNK_BYTES, Case, ceil_div, require, round_up
from convbench.algorithms.geometry import Divisor, divisors
from convbench.algorithms.launch import Binary, Launch, Plan, Pointer, W, X
from convbench.problem import Axes

THREADS = 256
PLACEMENT_BYTES = 256


class Rows(NamedTuple):
    """A tensor as rows of `length` contiguous elements on four axes, innermost first."""

    pointer: Pointer
    length: int
    extents: Axes
    strides: Axes  # elements
    planes: int = 1  # 2 where a copy also splits the values into their tf32 parts


class _Copy(Structure):
    _fields_ = (
        ("stride", c_longlong * 4),
        ("extent", Divisor * 3),
        ("row_chunks", Divisor),
        *((name, c_int) for name in ("row_length", "chunks", "blocks", "planes")),
    )


class Sources:
    """Where a `tma` kernel finds x and w: in place, or in the workspace after a first launch has copied them there."""

    def __init__(self, case: Case, x: Rows, copy_x: bool, w: Rows | None = None, copy_w: bool = False) -> None:
        self._case, self._workspace_bytes = case, 0
        self._copies: dict[Pointer, tuple[Rows, Pointer, int]] = {}
        self.x = self._copied(x) if copy_x else x
        self.w = self._copied(w) if w and copy_w else w

    def _copied(self, rows: Rows) -> Rows:
        pitch = round_up(rows.length, self._case.per_chunk)
        chunks = prod(rows.extents) * pitch // self._case.per_chunk
        require(chunks < 2**31 - THREADS, "a pitched copy holds fewer than 2^31 chunks of 16 bytes")
        copy = Pointer("workspace", self._workspace_bytes)
        self._copies[rows.pointer] = rows, copy, chunks
        self._workspace_bytes += round_up(chunks * CHUNK_BYTES * rows.planes, PLACEMENT_BYTES)
        return rows._replace(pointer=copy, strides=tuple(pitch * prod(rows.extents[:axis]) for axis in range(4)))

    @property
    def estimate_us(self) -> float:
        return self._workspace_bytes and 1.5 + 2.4e6 * self._workspace_bytes / self._case.device.memory_bytes_per_s

    def _job(self, source: Pointer) -> tuple[Pointer, Pointer, _Copy]:
        if source not in self._copies:
            return source, source, _Copy()
        rows, copy, chunks = self._copies[source]
        row_chunks = Divisor(ceil_div(rows.length, self._case.per_chunk))
        extents = divisors(*rows.extents[:3])
        return (
            source,
            copy,
            _Copy(rows.strides, extents, row_chunks, rows.length, chunks, ceil_div(chunks, THREADS), rows.planes),
        )

    def plan(self, convolution: Launch) -> Plan:
        if not self._copies:
            return Plan((convolution,))
        x, w, case = self._job(X), self._job(W), self._case
        binary = Binary.of("repack", case.device.arch, case.problem.dtype, THREADS=THREADS, COPY_BYTES=sizeof(_Copy))
        return Plan(
            (Launch(binary, x[2].blocks + w[2].blocks, THREADS, 0, (*x, *w)), convolution), self._workspace_bytes
        )
