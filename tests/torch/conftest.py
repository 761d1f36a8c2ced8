"""Fixtures for the tests of `accelerate` and of the compile backend."""

from types import SimpleNamespace

import pytest
from stand_in_launcher import host_device

from convbench.bench.workers.pool import LocalPool
from convbench.bench.workers.supervisor import Supervisor
from convbench.cuda import compiler
from convbench.device import H100
from convbench.library import tables
from convbench.library.call import Call


@pytest.fixture
def ran(monkeypatch):
    """Grows by one for each call of convbench's from a layer or the operator."""
    calls = []
    monkeypatch.setattr(Call, "run", lambda *arguments, run=Call.run: (calls.append(None), run(*arguments))[1])
    return calls


@pytest.fixture
def bench(monkeypatch, tmp_path, torch_kit):
    """Stands in for the GPU. `times` is what each race gives, and `sweeps` counts the pools."""
    from torch_cases import WIN, torch  # here, so that this file loads without PyTorch

    from convbench.torch import tuning
    from convbench.torch.eager import sizes, timing

    state = SimpleNamespace(times=WIN, sweeps=0, races=0)

    def pool(ordinal):
        state.sweeps += 1
        return LocalPool([Supervisor(0, H100, "stand_in_worker")])

    def race(_functions, _tensors, calls):
        for call in calls:
            call()
        state.races += 1
        return state.times

    monkeypatch.setenv("CONVBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(compiler, "build", lambda binary: b"")
    for module in (tuning, sizes):
        monkeypatch.setattr(module, "describe", host_device)
    monkeypatch.setattr(tuning, "pool_beside_this_process", pool)
    monkeypatch.setattr(timing, "race", race)
    yield state
    torch.compiler.reset()


@pytest.fixture
def fresh_backend(monkeypatch):
    """It remembers no graph or choice, and takes every layer that it can: a test's are too small to be worth it."""
    from torch_cases import torch

    monkeypatch.setattr("convbench.library.prospects.LEAST_SPEEDUP", 0)
    monkeypatch.setattr("convbench.library.prospects.MAX_ESTIMATE_RATIO", float("inf"))
    for forget in (torch.compiler.reset, *tables.on_change):
        forget()
