"""Channels-last twins of a problem's operands, which the reference reads. CuPy makes them, and no kernel under test."""

from dataclasses import replace
from typing import Any

import cupy as cp

from convbench.bench.buffers import Buffers
from convbench.plan.case import Case
from convbench.problem import Operand


def _bits(array: Any) -> Any:
    return array.view(f"u{array.itemsize}")


class Twin:
    """Of the first set of buffers. A problem that lies channels last is its own twin."""

    def __init__(self, case: Case, buffers: Buffers) -> None:
        self.case, self.buffers, self._originals = case, buffers, buffers
        if case.problem.layout == "channels_first":
            self.case = Case(replace(case.problem, layout="channels_last"), case.device)
            self.buffers = Buffers(self.case, "warm", 0)
        for operand in case.problem.operands:
            if not operand.written:
                self.update(operand)

    def update(self, operand: Operand) -> None:
        """From the original, with its guard bands."""
        original, twin = self._originals.operands[operand.role], self.buffers.operands[operand.role]
        if twin is original:
            return
        _bits(twin.guarded)[...] = _bits(original.guarded)
        if len(operand.shape) > 1:
            outer, *spatial, channels = operand.shape
            planes = _bits(original.first).reshape(outer, channels, *spatial)
            _bits(twin.first).reshape(operand.shape)[...] = cp.moveaxis(planes, 1, -1)
