"""Fixtures that record the library's launches and, with no GPU, compute them with NumPy through the addresses and the
layout that they are given."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from array_kits import HostKit, TorchKit
from numpy_conv import DTYPES, solve

from convbench.algorithms import Candidate
from convbench.device import H100
from convbench.library import call, conv, matmul, tables
from convbench.library.arrays import arrays_for
from convbench.plan.layout import Placement
from convbench.plan.sizes import dense_strides


def at(address, dtype, shape, strides=None):
    first = np.frombuffer((ctypes.c_char * 4).from_address(address), dtype, 1)
    return np.lib.stride_tricks.as_strided(first, shape, [n * first.itemsize for n in strides or dense_strides(shape)])


def host_conv(case, tensors):
    p, arrays = case.problem, {}
    assert vars(tensors).keys() - {"workspace"} == {operand.role for operand in case.operands}
    for role, dtype, shape, _ in case.operands:
        address, (strides, alignment_bytes) = getattr(tensors, role), case.layout.get(role, ((1,), 1))
        assert min(strides) > 0
        assert role in ("scale", "bias") or not address % alignment_bytes
        arrays[role] = at(address, DTYPES[dtype], shape, strides)
        if role in case.planes:
            assert at(address, DTYPES[dtype], shape[1:-1], strides[1:-1]).flags.c_contiguous
            continue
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
