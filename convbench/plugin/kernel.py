"""The record of a user's kernel."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from convbench.measurement import PLUGIN_PREFIX
from convbench.plan.case import Case
from convbench.plan.kernel import Kernel
from convbench.plugin.launches import source_path
from convbench.problem import ELEMENT_BYTES, VARIANT_DEFAULTS
from convbench.problem_values import WORDS


@dataclass(frozen=True, kw_only=True, eq=False)
class PluginKernel(Kernel[Any]):
    """It gets each problem as the user wrote it, and only those that `supports` names. It is an algorithm by itself."""

    supported_by_default: ClassVar = {"dtype": tuple(ELEMENT_BYTES), "bias": (False,)} | {
        name: (value,) for name, value in VARIANT_DEFAULTS.items()
    }

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", source_path(self.source))
        if not (self.name.isidentifier() and self.name.isascii()):
            raise ValueError(f"{self.source} must be named like its kernel's function")
        if not (isinstance(self.config, type) and hasattr(self.config, "_fields")):
            raise TypeError("config must be a NamedTuple class")
        for name, values in self.supports.items():
            if name not in self.supported_by_default:
                raise ValueError(f"supports takes {', '.join(self.supported_by_default)}, and not {name!r}")
            known = tuple(WORDS.get(name, (False, True)))
            is_list = isinstance(values, Collection) and not isinstance(values, str)
            if not (is_list and all(value in known for value in values)):
                raise ValueError(f"supports[{name!r}] takes a list of any of {known}, and not {values!r}")

    @property
    def family(self) -> str:
        return PLUGIN_PREFIX + self.name.lower()

    def form(self, case: Case) -> Case:
        return case
