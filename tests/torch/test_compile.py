"""`torch.compile(backend="convbench")` on the CPU, with a stand-in for the GPU."""

import os
import pytest
from compile_cases import OnAnyDevice, WithInductorsCode, torch
from interpreted_inductor import interpreted
from stand_in_launcher import host_device

from convbench.torch.compile import decisions


@pytest.fixture
def device(monkeypatch, bench, fresh_backend):
    monkeypatch.setattr(decisions, "describe", host_device)
    import contextlib
    with interpreted() if not os.environ.get("REAL") else contextlib.nullcontext():
        yield "cpu"


class TestOnTheCpu(OnAnyDevice, WithInductorsCode):
    pass
