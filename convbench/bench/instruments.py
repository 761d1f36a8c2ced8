"""Launch descriptions of the kernels that measuring needs: reference.cu, verify.cu and idle.cu."""

from ctypes import Structure, c_float, c_longlong, c_uint64

from convbench.algorithms.case import Case, ceil_div
from convbench.algorithms.launch import BIAS, Binary, Launch, Plan, W, X, Y
from convbench.bench.bounds import Bound
from convbench.device import Device

THREADS = 256


class _Shape(Structure):
    _fields_ = (
        *((name, c_longlong) for name in ("indices", "claimed", "count", "in_channels", "out_channels", "groups")),
        *((name, c_longlong * 3) for name in ("size", "out", "taps", "stride", "padding", "dilation")),
    )


class _Check(Structure):
    _fields_ = (
        *((name, c_longlong) for name in ("expected", "findings", "count", "guard", "channels")),
        ("relative", c_float),
        ("absolute", c_float),
    )


class _Watch(Structure):
    _fields_ = (("longest_gap_ns", c_uint64), ("duration_ns", c_uint64))


def reference_plan(case: Case, count: int, indices: int = 0, claimed: int = 0) -> Plan:
    p = case.problem
    axes = case.size, case.out, case.taps, case.stride, case.padding, case.dilation
    shape = _Shape(indices, claimed, count, p.in_channels, p.out_channels, p.groups, *axes)
    threads = 32 if indices else THREADS
    binary = Binary.of("reference", case.device.arch, p.dtype)
    return Plan((Launch(binary, ceil_div(count, threads), threads, 0, (X, W, Y, shape)),))


def verify_plan(case: Case, expected: int, findings: int, guard: int, bound: Bound) -> Plan:
    p = case.problem
    count = p.pixels * p.out_channels
    check = _Check(expected, findings, count, guard, p.out_channels, *bound)
    binary = Binary.of("verify", case.device.arch, p.dtype, Y_VECTOR=1)
    return Plan(
        (Launch(binary, min(8 * case.device.sms, ceil_div(count + 2 * guard, THREADS)), THREADS, 0, (Y, BIAS, check)),)
    )


def idle_plan(device: Device, longest_gap_ns: int = 0, duration_ns: int = 0) -> Plan:
    return Plan((Launch(Binary.of("idle", device.arch, "f32"), 1, 1, 0, (_Watch(longest_gap_ns, duration_ns),)),))
