"""The host's side of divisor.cuh and geometry.cuh."""

from ctypes import Structure, c_int, c_longlong, c_uint, sizeof

from convbench.algorithms.case import Case, ceil_div
from convbench.algorithms.launch import BIAS, Argument, Binary, Launch, Plan, W, X, Y


class Divisor(Structure):
    """n // value == (n * multiplier // 2^32 + n) >> shift, for every n under 2^31."""

    _fields_ = (("value", c_uint), ("multiplier", c_uint), ("shift", c_uint))

    def __init__(self, value: int) -> None:
        shift = (value - 1).bit_length()
        super().__init__(value, ((1 << shift) - value << 32) // value + 1, shift)


def divisors(*values: int) -> tuple[Divisor, ...]:
    return tuple(map(Divisor, values))


class Geometry(Structure):
    _fields_ = (
        ("x_batch_stride", c_longlong),
        ("x_stride", c_longlong * 3),
        ("y_pitch", c_longlong),
        ("pixels", c_longlong),
        ("out", Divisor * 3),
        ("taps", Divisor * 3),
        ("group_in", Divisor),
        *((name, c_int * 3) for name in ("size", "stride", "padding", "dilation")),
        *((name, c_int) for name in ("batch", "groups", "group_out", "depth")),
    )

    def __init__(self, case: Case) -> None:
        p = case.problem
        super().__init__(
            x_batch_stride=case.x_batch_stride,
            x_stride=case.x_strides,
            y_pitch=case.layout.y_pitch,
            pixels=p.pixels,
            out=divisors(*case.out),
            taps=divisors(*case.taps),
            group_in=Divisor(case.group_in),
            size=case.size,
            stride=case.stride,
            padding=case.padding,
            dilation=case.dilation,
            batch=p.batch,
            groups=p.groups,
            group_out=case.group_out,
            depth=p.depth,
        )


def group_tiles(case: Case, pixels: int, channels: int) -> int:
    """How many tiles of this size cover the products of all groups."""
    return ceil_div(case.problem.pixels, pixels) * ceil_div(case.group_out, channels) * case.problem.groups


def gather_vector(case: Case, most: int = 8) -> int:
    """The widest vector of channels that both x and w allow."""
    return min(most, case.x_vector(case.group_in), case.w_vector(case.group_in))


def portable_plan(
    kernel: str, case: Case, blocks: int, threads: int, shared_bytes: int, *extra: Argument, **constants: int
) -> Plan:
    """One launch of a kernel that takes (x, w, bias, y, geometry, *extra)."""
    binary = Binary.of(
        kernel,
        case.device.arch,
        case.problem.dtype,
        RANK=case.problem.rank,
        PADDED=case.padded,
        WIDE=case.wide,
        GEOMETRY_BYTES=sizeof(Geometry),
        THREADS=threads,
        SHARED_BYTES=shared_bytes,
        **constants,
    )
    return Plan((Launch(binary, blocks, threads, shared_bytes, (X, W, BIAS, Y, Geometry(case), *extra)),))
