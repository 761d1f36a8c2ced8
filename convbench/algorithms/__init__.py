"""The kernels' host side. Everything here is plain data, and needs no GPU.

A kernel's module has the name of its .cu file, and gives:

    ALGORITHM                   the family that it belongs to
    Config                      a named tuple of whole numbers: its free choices
    candidates(case)            its configurations for a case, or a Refusal with the reason
    estimate_us(case, config)   a time to order them by
    plan(case, config)          the launches
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

from convbench.algorithms import (
    depthwise,
    depthwise_banded,
    depthwise_strip,
    direct,
    grouped,
    im2col,
    tiling2d,
    tma,
    tma_thin,
)
from convbench.algorithms.case import Case, Refusal, require
from convbench.algorithms.launch import Plan
from convbench.measurement import ALGORITHMS

KERNELS: dict[str, ModuleType] = {
    module.__name__.rpartition(".")[2]: module
    for module in (tma, tma_thin, im2col, tiling2d, direct, depthwise, depthwise_strip, depthwise_banded, grouped)
}


class Candidate(NamedTuple):
    """A kernel with its choices. `plan` and `estimate_us` are for a case that offers it: see `offers`."""

    kernel: str
    config: Any

    @classmethod
    def of(cls, kernel: str, parameters: Mapping[str, object]) -> "Candidate":
        """From outside data. Refuses a kernel or parameters that this version does not have."""
        require(kernel in KERNELS, f"there is no kernel {kernel!r}")
        config = KERNELS[kernel].Config
        require(set(parameters) == set(config._fields), f"{kernel} takes the parameters {', '.join(config._fields)}")
        require(all(type(value) is int for value in parameters.values()), "parameters are whole numbers")
        return cls(kernel, config(**parameters))

    @classmethod
    def parse(cls, text: str) -> "Candidate":
        """The inverse of `str`."""
        kernel, *words = text.split() or [""]
        pairs = [word.partition("=")[::2] for word in words]
        return cls.of(kernel, {name: int(value) if value.isdecimal() else value for name, value in pairs})

    def __str__(self) -> str:
        return " ".join([self.kernel, *(f"{name}={value:d}" for name, value in self.parameters.items())])

    @property
    def parameters(self) -> dict[str, int]:
        return {name: int(value) for name, value in self.config._asdict().items()}

    @property
    def algorithm(self) -> str:
        return KERNELS[self.kernel].ALGORITHM

    def estimate_us(self, case: Case) -> float:
        return KERNELS[self.kernel].estimate_us(case, self.config)

    def plan(self, case: Case) -> Plan:
        return KERNELS[self.kernel].plan(case, self.config)


def candidates(case: Case, algorithm: str) -> list[Candidate]:
    """An algorithm's candidates. If it has none, the Refusal gives the reason of its most general kernel."""
    found, reasons = [], []
    for name, kernel in KERNELS.items():
        if algorithm == kernel.ALGORITHM:
            try:
                found += [Candidate(name, config) for config in kernel.candidates(case)]
            except Refusal as refusal:
                reasons.append(str(refusal))
    require(found, reasons[0] if reasons else "no tile fits the registers and shared memory")
    return found


def ranked(case: Case, algorithms: Iterable[str] = ALGORITHMS) -> dict[str, list[tuple[float, Candidate]]]:
    """By kernel, (estimate, candidate) in order. Kernels are in the order of their best."""
    kernels: dict[str, list[tuple[float, Candidate]]] = defaultdict(list)
    for algorithm in algorithms:
        with suppress(Refusal):
            for candidate in candidates(case, algorithm):
                kernels[candidate.kernel].append((candidate.estimate_us(case), candidate))
    return {estimates[0][1].kernel: estimates for estimates in sorted(map(sorted, kernels.values()))}


def offers(case: Case, candidate: Candidate) -> bool:
    """Whether the kernel itself lists this configuration for this case: the test for one that came from outside."""
    try:
        return candidate.config in KERNELS[candidate.kernel].candidates(
            Case(case.problem, case.device, case.layout, True)
        )
    except Refusal:
        return False
