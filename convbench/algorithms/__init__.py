"""The kernels' host side, in the same folders as kernels/. Everything here is plain data, and needs no GPU.

A family's folder lists its `Kernel` records in its __init__.py, and keeps their estimates in its estimates.py.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from convbench.algorithms import direct, im2col, tiling2d, tma
from convbench.algorithms.common.estimates import coefficients_for, transposes_us
from convbench.algorithms.common.transpose import with_transposes
from convbench.plan.case import Case, Refusal, require
from convbench.plan.channels_first import transposed_operands
from convbench.plan.kernel import Coefficients, Kernel
from convbench.plan.launch import Plan

KERNELS: dict[str, Kernel[Any]] = {
    kernel.name: kernel for kernel in (*tma.KERNELS, *im2col.KERNELS, *tiling2d.KERNELS, *direct.KERNELS)
}
ALGORITHMS = tuple(dict.fromkeys(kernel.family for kernel in KERNELS.values()))


class Candidate(NamedTuple):
    """A kernel with its choices. `plan` and `estimate_us` are for a case that offers it: see `offers`."""

    kernel: str
    config: Any

    @classmethod
    def of(cls, kernel: str, parameters: Mapping[str, object]) -> "Candidate":
        """From outside data. Refuses a kernel or parameters that this version does not have."""
        require(kernel in KERNELS, f"there is no kernel {kernel!r}")
        return cls(kernel, KERNELS[kernel].config_of(parameters))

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
        return KERNELS[self.kernel].family

    def estimate_us(self, case: Case, fit: Coefficients | None = None) -> float:
        fit, form = fit or coefficients_for(case.device.name), KERNELS[self.kernel].form(case)
        own_us = KERNELS[self.kernel].estimate_us(form, self.config, fit)
        return own_us + transposes_us(case, transposed_operands(case, form), fit) if case.planes else own_us

    def plan(self, case: Case) -> Plan:
        form = KERNELS[self.kernel].form(case)
        return with_transposes(KERNELS[self.kernel].plan(form, self.config), case, transposed_operands(case, form))

    def resized(self, case: Case) -> "Candidate | None":
        """For a candidate of the same layer at another batch or size: the nearest that this case can plan, if any."""
        resized = KERNELS[self.kernel].resized
        if resized is None:
            return self if offers(case, self) else None
        try:
            config = resized(KERNELS[self.kernel].form(case), self.config)
        except Refusal:
            return None
        return None if config is None else Candidate(self.kernel, config)


def candidates(case: Case, algorithm: str) -> list[Candidate]:
    """An algorithm's candidates. If it has none, the Refusal gives the reason of its most general kernel."""
    found, reasons = [], []
    family = [kernel for kernel in KERNELS.values() if kernel.family == algorithm]
    for kernel in sorted(family, key=lambda kernel: len(kernel.undeclared(case.problem))):
        try:
            found += [Candidate(kernel.name, config) for config in kernel.candidates(case)]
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
        return candidate.config in KERNELS[candidate.kernel].candidates(case.unpruned())
    except Refusal:
        return False
