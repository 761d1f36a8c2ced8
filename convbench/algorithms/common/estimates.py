"""What the kernels' estimates share. An estimate only orders candidates: no reported time comes from one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from convbench.device import H100, Device
from convbench.plan.case import Case
from convbench.plan.kernel import Coefficients
from convbench.plan.sizes import ceil_div

COEFFICIENT_FOLDER = Path(__file__).parents[1] / "coefficients"
CYCLES_PER_US = 1750  # the unit that all coefficients in cycles are fitted in
CLAMPS = "relu", "relu6", "leaky_relu"  # the activations that take an instruction or two

Sections = dict[str, dict[str, float]]  # coefficients as a file holds them, by section and name

_on_trial: dict[str, Sections] = {}  # by device


def coefficient_files() -> dict[str, Path]:
    """By the name that the device's driver reports."""
    return {_read(path)["device"]: path for path in sorted(COEFFICIENT_FOLDER.glob("*.json"))}


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text(encoding="utf-8"))


def stored_sections(device_name: str) -> Sections:
    """The H100's file names all coefficients. Its values stand where the device's own file has none."""
    files = coefficient_files()
    defaults = _read(files[H100.name])
    own = _read(files[device_name]) if device_name in files else {}
    del defaults["device"]
    return {
        section: {name: own.get(section, {}).get(name, default) for name, default in values.items()}
        for section, values in defaults.items()
    }


def coefficients_of(sections: Sections) -> Coefficients:
    return Coefficients(**{section: Coefficients(**values) for section, values in sections.items()})


@cache
def coefficients_for(device_name: str) -> Coefficients:
    return coefficients_of(_on_trial.get(device_name) or stored_sections(device_name))


@contextmanager
def on_trial(device_name: str, sections: Sections) -> Iterator[None]:
    """Within it, the whole process estimates with these in place of the device's file. Trials do not nest."""
    _on_trial[device_name] = sections
    coefficients_for.cache_clear()
    try:
        yield
    finally:
        del _on_trial[device_name]
        coefficients_for.cache_clear()


def overlapped(a: float, b: float, sharpness: float = 4) -> float:
    """The time of two activities that mostly overlap: a maximum, rounded off where they are close."""
    return (a**sharpness + b**sharpness) ** (1 / sharpness)


def epilogue_cycles(case: Case, fit: Coefficients, shuffles_terms: bool = False) -> float:
    """What the epilogue adds to a thread's time for each of its sums."""
    p, k = case.problem, fit.epilogue
    cycles = (k.bias_cycles + k.shuffle_cycles * shuffles_terms) * p.bias + k.residual_cycles * (p.residual != "none")
    if p.activation != "none":
        cycles += k.clamp_cycles if p.activation in CLAMPS else k.curve_cycles
    return cycles


def grid_cycles(device: Device, blocks: int, resident: int, busy_cycles: float, latency_cycles: float) -> float:
    """A grid whose blocks each keep their SM busy for `busy_cycles`, and would take `latency_cycles` more alone."""
    per_sm = ceil_div(blocks, device.sms)
    return overlapped(per_sm * busy_cycles, ceil_div(per_sm, resident) * (busy_cycles + latency_cycles))


def grid_us(
    case: Case,
    blocks: int,
    resident: int,
    busy_cycles: float,
    latency_cycles: float,
    memory_share: float,
    fit: Coefficients,
) -> float:
    """Such a grid with its traffic and its start: a dependent launch, one trip to memory and one back."""
    cycles = grid_cycles(case.device, blocks, resident, busy_cycles, latency_cycles)
    return fit.grid.start_us + overlapped(cycles / CYCLES_PER_US, case.memory_us * memory_share)
