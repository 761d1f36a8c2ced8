"""The record that describes a kernel to the rest of convbench."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from inspect import signature
from math import inf
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

from convbench.plan.case import Case, Refusal, require
from convbench.plan.channels_first import OnPlanes, kernels_form, without_planes
from convbench.plan.launch import Plan
from convbench.problem import ELEMENT_BYTES, VARIANT_DEFAULTS, Problem

# An estimate's fitted constants, as `fit.section.name`: see algorithms/coefficients/.
Coefficients = SimpleNamespace

HOPPER = 90


def _field_text(problem: Problem, name: str) -> str:
    if name == "operation":
        name = "transposed" if problem.transposed and problem.direction == "forward" else "direction"
    return f"{name}: {str(getattr(problem, name)).lower()}"


class Description(NamedTuple):
    """A candidate in words. An empty part does not apply."""

    method: str
    tile: str = ""
    fetch: str = ""  # how its inputs arrive
    stages: str = ""
    split: str = ""
    on_tensor_cores: bool = True


@dataclass(frozen=True, kw_only=True, eq=False)
class Kernel[Config]:
    # Where `supports` says nothing: each dtype and layout, and no other variant of the plain forward convolution.
    # A problem's `operation` stands for its direction, and for whether it is transposed.
    supported_by_default: ClassVar[Mapping[str, Collection[Any]]] = {
        "dtype": tuple(ELEMENT_BYTES),
        "operation": ("gather",),
    } | {
        name: (value,) for name, value in VARIANT_DEFAULTS.items() if name not in ("direction", "transposed", "layout")
    }

    source: str  # its file under kernels/. The folder is its family, and the stem names it and its function
    # A named tuple of whole numbers: its free choices. A new one needs a default, which stored entries then get.
    config: type[Config]
    # These four take the plain form of a case that it supports. The first may raise a Refusal with the reason.
    configs: Callable[[Case], Iterable[Config]]
    plan: Callable[[Case, Config], Plan]
    estimate_us: Callable[[Case, Config, Coefficients], float] = lambda *_: inf  # only orders them
    describe: Callable[[Case, Config], Description] | None = None
    # Takes a config of the same layer at another batch or size, and gives it with the same tiles for this case, if they
    # serve. It is much quicker than `configs`. A kernel whose list does not depend on the size needs none.
    resized: Callable[[Case, Config], Config | None] | None = None
    supports: Mapping[str, Collection[Any]] = field(default_factory=dict)  # the values that it takes, by problem field
    on_planes: OnPlanes = without_planes  # which operands it uses in place if they lie channels first
    needs_hopper: bool = False
    former_names: Mapping[str, str] = field(default_factory=dict)  # of parameters in stored files, each with today's

    @cached_property
    def name(self) -> str:
        return PurePosixPath(self.source).stem

    @property
    def family(self) -> str:
        """The algorithm that results name."""
        return self.source.partition("/")[0]

    def undeclared(self, problem: Problem) -> list[str]:
        """The problem's fields whose values it does not take, such as `activation: relu`."""
        return [
            _field_text(problem, name)
            for name, by_default in self.supported_by_default.items()
            if getattr(problem, name) not in self.supports.get(name, by_default)
        ]

    def candidates(self, case: Case) -> Iterable[Config]:
        """Raises a Refusal for all that the kernel does not declare."""
        if undeclared := self.undeclared(case.problem):
            raise Refusal(f"it does not take {' and '.join(undeclared)}")
        require(case.device.arch == HOPPER or not self.needs_hopper, "it needs a Hopper GPU")
        return self.configs(self.form(case))

    def form(self, case: Case) -> Case:
        """As its functions take it."""
        return kernels_form(case, self.on_planes)

    def config_of(self, parameters: Mapping[str, Any]) -> Config:
        """From outside data."""
        named = {self.former_names.get(name, name): value for name, value in parameters.items()}
        require(all(isinstance(value, int) for value in named.values()), "parameters are whole numbers")
        try:
            return self.config(**{name: int(value) for name, value in named.items()})
        except TypeError:
            names = ", ".join(signature(self.config).parameters) or "none"
            raise Refusal(f"{self.name} takes the parameters {names}") from None
