"""The kernels' host side, in the same folders as kernels/. Everything here is plain data, and needs no GPU.

A family's folder lists its `Kernel` records in its __init__.py, keeps their estimates in its estimates.py, and
says what a candidate is in its descriptions.py.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from convbench.algorithms import direct, im2col, tiling2d, tma
from convbench.algorithms.common.estimates import coefficients_for, transposes_us
from convbench.algorithms.common.transpose import with_transposes
from convbench.measurement import is_plugin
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
    plugin: Kernel[Any] | None = None  # the kernel's record, if it is a user's

    @classmethod
    def of(cls, kernel: str, parameters: Mapping[str, object], plugins: Iterable[Kernel[Any]] = ()) -> "Candidate":
        """From outside data. Refuses a kernel or parameters that neither this version nor the plug-ins have."""
        plugin = next((each for each in plugins if each.name == kernel), None)
        require(plugin or kernel in KERNELS, f"there is no kernel {kernel!r}")
        return cls(kernel, (plugin or KERNELS[kernel]).config_of(parameters), plugin)

    @classmethod
    def parse(cls, text: str, plugins: Iterable[Kernel[Any]] = ()) -> "Candidate":
        """The inverse of `str`."""
        kernel, *words = text.split() or [""]
        pairs = [word.partition("=")[::2] for word in words]
        parameters = {name: int(value) if value.removeprefix("-").isdecimal() else value for name, value in pairs}
        return cls.of(kernel, parameters, plugins)

    def __str__(self) -> str:
        return " ".join([self.kernel, *(f"{name}={value:d}" for name, value in self.parameters.items())])

    @property
    def parameters(self) -> dict[str, int]:
        return {name: int(value) for name, value in self.config._asdict().items()}

    @property
    def record(self) -> Kernel[Any]:
        return self.plugin or KERNELS[self.kernel]

    @property
    def algorithm(self) -> str:
        return self.record.family

    def estimate_us(self, case: Case, fit: Coefficients | None = None) -> float:
        fit, form = fit or coefficients_for(case.device.name), self.record.form(case)
        own_us = self.record.estimate_us(form, self.config, fit)
        return own_us + transposes_us(case, transposed_operands(case, form), fit) if case.planes else own_us

    def plan(self, case: Case) -> Plan:
        form = self.record.form(case)
        return with_transposes(self.record.plan(form, self.config), case, transposed_operands(case, form))

    def resized(self, case: Case) -> "Candidate | None":
        """For a candidate of the same layer at another batch or size: the nearest that this case can plan, if any."""
        resized = self.record.resized
        if resized is None:
            return self if offers(case, self) else None
        try:
            config = resized(self.record.form(case), self.config)
        except Refusal:
            return None
        return None if config is None else Candidate(self.kernel, config)


def candidates(case: Case, algorithm: str, plugins: Iterable[Kernel[Any]] = ()) -> list[Candidate]:
    """An algorithm's candidates. If it has none, the Refusal gives the reason of its most general kernel."""
    found, reasons = [], []
    family = [kernel for kernel in (*KERNELS.values(), *plugins) if kernel.family == algorithm]
    for kernel in sorted(family, key=lambda kernel: len(kernel.undeclared(case.problem))):
        try:
            plugin = kernel if is_plugin(algorithm) else None
            found += [Candidate(kernel.name, config, plugin) for config in kernel.candidates(case)]
        except Refusal as refusal:
            reasons.append(str(refusal))
    unexplained = "it lists no config" if is_plugin(algorithm) else "no tile fits the registers and shared memory"
    require(found, reasons[0] if reasons else unexplained)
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
        return candidate.config in candidate.record.candidates(case.unpruned())
    except Refusal:
        return False
