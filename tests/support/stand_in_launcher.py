"""Fixtures that record the library's launches and, with no GPU, compute them with NumPy through the addresses and the
layout that they are given."""

import ctypes
import sys
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from array_kits import HostKit, TorchKit
from numpy_conv import DTYPES, finish

from convbench.algorithms import Candidate
from convbench.device import H100
from convbench.library import call, conv, matmul, tables
from convbench.library.arrays import arrays_for
from convbench.plan.case import DEFAULT_SLOPE
from convbench.plan.layout import Placement
from convbench.plan.sizes import dense_strides


def at(address, dtype, shape, strides=None):
    first = np.frombuffer((ctypes.c_char * 4).from_address(address), dtype, 1)
    return np.lib.stride_tricks.as_strided(first, shape, [n * first.itemsize for n in strides or dense_strides(shape)])


def taps_of(problem):
    """For each tap and group: its matrix in w, and the elements of x and of y that it ties together, as indices."""
    p = problem
    slid_over, windows = (p.y_shape, p.x_shape) if p.transposed else (p.x_shape, p.y_shape)
    for tap, group in product(np.ndindex(p.kernel), range(p.groups)):
        places, inside = [], []
        for axis, t in enumerate(tap):
            place = np.arange(windows[1 + axis]) * p.stride[axis] + t * p.dilation[axis] - p.padding[axis]
            inside.append(np.flatnonzero((place >= 0) & (place < slid_over[1 + axis])))
            places.append(place[inside[-1]])
        rows, columns = (np.arange(shape[-1]).reshape(p.groups, -1)[group] for shape in (windows, slid_over))
        sides = np.ix_(range(p.batch), *places, columns), np.ix_(range(p.batch), *inside, rows)
        yield (rows, *tap), *(sides[::-1] if p.transposed else sides)


def solve(problem, arrays, slope=DEFAULT_SLOPE):
    """The operands that a problem writes, by role and in their dtypes, from those that it reads. Sums are fp64."""
    p, results = problem, {each.role: np.zeros(each.shape) for each in problem.operands if each.written}
    x, w, dy = (arrays[role].astype(float) if role in arrays else None for role in ("x", "w", "dy"))
    for in_w, in_x, in_y in taps_of(p):
        if p.direction == "wgrad":
            matrix = np.tensordot(dy[in_y], x[in_x], [range(p.rank + 1)] * 2)
            results["dw"][in_w] = matrix.T if p.transposed else matrix
            continue
        matrix = w[in_w].T if p.transposed else w[in_w]  # output channels by input channels
        if p.direction == "dgrad":
            results["dx"][in_x] += dy[in_y] @ matrix
        else:
            results["y"][in_y] += x[in_x] @ matrix.T
    if "dbias" in results:
        results["dbias"] = dy.reshape(-1, p.out_channels).sum(0)
    if "y" in results:
        results["y"] = finish(p, results["y"], slope, *map(arrays.get, ("scale", "bias", "residual")))
    return {each.role: results[each.role].astype(DTYPES[each.dtype]) for each in p.operands if each.written}


def host_conv(case, tensors):
    p, arrays = case.problem, {}
    assert vars(tensors).keys() - {"workspace"} == {operand.role for operand in case.operands}
    for role, dtype, shape, _ in case.operands:
        address, (strides, alignment_bytes) = getattr(tensors, role), case.layout.get(role, ((1,), 1))
        assert min(strides) > 0
        assert role in ("scale", "bias") or not address % alignment_bytes
        arrays[role] = at(address, DTYPES[dtype], shape, strides)
        if role in ("y", "dx", "residual") or (role in ("x", "dy") and p.direction == "wgrad"):
            assert strides == Placement.pitched(shape, strides[-2]).strides
        assert strides[-1] == 1
        assert role not in ("w", "dw") or strides == dense_strides(shape)
    for role, values in solve(p, arrays, case.extras.negative_slope).items():
        arrays[role][...] = values


def host_matmul(p, tensors):
    def lines(address, operand, count):
        assert not address % operand.alignment_bytes
        strides = (operand.pitch, 1) if operand.along_depth else (1, operand.pitch)
        return at(address, DTYPES[p.dtype], (*p.batch, count, p.depth), operand.batch_strides + strides).astype(float)

    c = lines(tensors.a, p.a, p.rows) @ lines(tensors.b, p.b, p.columns).swapaxes(-1, -2)
    at(tensors.y, DTYPES[p.dtype], c.shape)[...] = c.astype(DTYPES[p.dtype])


@pytest.fixture
def launches(monkeypatch):
    """Each launch of the library, with its case and candidate or its product and tile. No choice outlives the test."""
    seen, origins = [], {}

    def recorded(plan_of, origin):
        def planned(*arguments):
            plan = plan_of(*arguments)
            origins[id(plan)] = origin(*arguments) | {"plan": plan}
            return plan

        return planned

    def launcher(plan, ordinal, roles, real=call.Launcher):
        origin, on_gpu = origins[id(plan)], conv.describe is not host_device
        assert set(plan.roles) <= set(roles)
        loaded = real(plan, ordinal, roles=roles) if on_gpu else None

        def enqueue(addresses, stream):
            tensors = SimpleNamespace(**{"workspace": 0} | dict(zip(roles, addresses, strict=False)))
            seen.append(SimpleNamespace(**origin, tensors=tensors, stream=stream, ordinal=ordinal))
            if on_gpu:
                loaded.enqueue(addresses, stream)
            elif "case" in origin:
                host_conv(origin["case"], tensors)
            else:
                host_matmul(origin["product"], tensors)

        return SimpleNamespace(enqueue=enqueue, workspace_bytes=plan.workspace_bytes)

    monkeypatch.setattr(Candidate, "plan", recorded(Candidate.plan, lambda c, case: {"candidate": c, "case": case}))
    monkeypatch.setattr(matmul, "plan", recorded(matmul.plan, lambda p, device, tile: {"product": p, "tile": tile}))
    monkeypatch.setattr(call, "Launcher", launcher)
    monkeypatch.setattr(tables, "_registered", [])
    yield seen
    for cached in (conv.prepared_call, matmul.prepared_product, arrays_for):
        cached.cache_clear()


def host_device(ordinal):
    return H100


@pytest.fixture
def no_gpu(monkeypatch, launches):
    for module in (conv, matmul):
        monkeypatch.setattr(module, "describe", host_device)


@pytest.fixture
def cupy_kit(monkeypatch, no_gpu):
    monkeypatch.setitem(sys.modules, "cupy", HostKit())
    return sys.modules["cupy"]


@pytest.fixture
def torch_kit(monkeypatch, no_gpu):
    kit = TorchKit("cpu")
    monkeypatch.setattr("convbench.library.arrays.torch.TorchArrays.ordinal", lambda *_: 0)
    monkeypatch.setattr("convbench.library.arrays.torch.TorchArrays.stream", lambda *_: 0)
    return kit
