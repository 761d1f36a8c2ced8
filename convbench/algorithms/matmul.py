"""The batched matrix product on `tiling2d`'s main loop: see kernels/matmul.cu."""

from ctypes import Structure, c_int, c_longlong, sizeof
from math import gcd, prod
from typing import NamedTuple

from convbench.algorithms.case import ceil_div
from convbench.algorithms.cost import grid_cycles
from convbench.algorithms.geometry import Divisor, divisors
from convbench.algorithms.launch import Binary, Launch, Plan, W, X, Y
from convbench.algorithms.tiling2d import MAX_VECTOR, TILES, Config
from convbench.device import Device
from convbench.problem import ELEMENT_BYTES


class Operand(NamedTuple):
    """A stack of matrices, each contiguous along the depth or along its other axis. Strides are in elements."""

    batch_strides: tuple[int, int]  # 0 broadcasts
    pitch: int  # the stride of the axis that is not contiguous
    along_depth: bool
    alignment: int  # bytes


class Product(NamedTuple):
    """c[*batch, rows, columns] = a[*batch, rows, depth] b[*batch, depth, columns], with a dense and aligned c."""

    dtype: str
    batch: tuple[int, int]
    rows: int
    columns: int
    depth: int
    a: Operand
    b: Operand

    def vector(self, operand: Operand, extent: int) -> int:
        aligned = max(1, operand.alignment // ELEMENT_BYTES[self.dtype])
        contiguous = self.depth if operand.along_depth else extent
        return gcd(MAX_VECTOR, aligned, contiguous, operand.pitch, *operand.batch_strides)

    @property
    def narrowest_vector(self) -> int:
        return min(self.vector(self.a, self.rows), self.vector(self.b, self.columns))

    def blocks(self, tile: Config) -> int:
        return prod(self.batch) * ceil_div(self.rows, tile.rows) * ceil_div(self.columns, tile.columns)


class _Matrices(Structure):
    _fields_ = (("batch_stride", c_longlong * 2), ("pitch", c_longlong))


class _Arguments(Structure):
    _fields_ = (
        ("a", _Matrices),
        ("b", _Matrices),
        *((name, Divisor) for name in ("column_tiles", "row_tiles", "inner_batch")),
        *((name, c_int) for name in ("rows", "columns", "depth")),
    )


def _resident(product: Product, device: Device, tile: Config) -> int:
    return tile.resident(device, product.narrowest_vector, 2)


def best_tile(product: Product, device: Device) -> Config:
    def cycles(tile: Config) -> float:
        busy, latency = tile.cycles(product.depth, product.narrowest_vector)
        return grid_cycles(device, product.blocks(tile), _resident(product, device, tile), busy, latency)

    return min(TILES, key=cycles)


def plan(product: Product, device: Device, tile: Config) -> Plan:
    """The launch takes a, b and c as the tensors x, w and y."""
    p = product
    arguments = _Arguments(
        *(_Matrices(operand.batch_strides, operand.pitch) for operand in (p.a, p.b)),
        *divisors(ceil_div(p.columns, tile.columns), ceil_div(p.rows, tile.rows), p.batch[1]),
        p.rows,
        p.columns,
        p.depth,
    )
    binary = Binary.of(
        "matmul",
        device.arch,
        p.dtype,
        **tile.constants(),
        THREADS=tile.threads,
        SHARED_BYTES=tile.shared_bytes,
        BLOCKS_PER_SM=min(4, _resident(p, device, tile)),
        A_VECTOR=p.vector(p.a, p.rows),
        B_VECTOR=p.vector(p.b, p.columns),
        Y_VECTOR=gcd(MAX_VECTOR, p.columns),
        A_ALONG_DEPTH=p.a.along_depth,
        B_ALONG_DEPTH=p.b.along_depth,
        PRODUCT_BYTES=sizeof(arguments),
    )
    return Plan((Launch(binary, p.blocks(tile), tile.threads, tile.shared_bytes, (X, W, Y, arguments)),))
