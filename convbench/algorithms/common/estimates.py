"""What the kernels' estimates share. An estimate only orders candidates: no reported time comes from one."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

from convbench.algorithms.common import gathered_wgrad
from convbench.algorithms.common.epilogue import CLAMPS
from convbench.algorithms.common.repack import AlignedInputs
from convbench.device import H100, Device
from convbench.plan.case import Case
from convbench.plan.kernel import Coefficients
from convbench.plan.sizes import ceil_div
from convbench.problem import Operand

COEFFICIENT_FOLDER = Path(__file__).parents[1] / "coefficients"
CYCLES_PER_US = 1750  # the unit that all coefficients in cycles are fitted in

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


def transposes_us(case: Case, operands: Sequence[Operand], fit: Coefficients) -> float:
    """What it adds to run a kernel on channels-last copies of these. A small copy never leaves the L2."""
    k, moved_bytes = fit.transpose, sum(each.elements * each.element_bytes for each in operands)
    spilled_bytes = max(0, moved_bytes - k.resident_share * case.device.l2_bytes)
    cost_bytes = k.memory_share * moved_bytes + k.spilled_memory_share * spilled_bytes
    return k.launch_us * len({each.written for each in operands}) + 1e6 * cost_bytes / case.device.memory_bytes_per_s


def repack_us(case: Case, inputs: AlignedInputs, fit: Coefficients) -> float:
    if not inputs.workspace_bytes:
        return 0
    return fit.repack.start_us + fit.repack.memory_share * 1e6 * inputs.workspace_bytes / case.device.memory_bytes_per_s


def partials_us(case: Case, partial_bytes: int, fit: Coefficients) -> float:
    """What it costs to write fp32 partial sums and read them again."""
    spilled_bytes = max(0, partial_bytes - case.device.l2_bytes / 2)
    return 1e6 * (fit.gradient.memory_share * partial_bytes + 2 * spilled_bytes) / case.device.memory_bytes_per_s


def gradient_us(case: Case, splits: int, fit: Coefficients) -> float:
    """The launches that follow a weight gradient's own."""
    p, k = case.original.problem, fit.gradient
    time_us = k.launch_us * (splits > 1 or p.bias)
    if splits > 1:
        time_us += partials_us(case, 4 * splits * prod(p.w_shape), fit)
    if p.bias:
        time_us += k.launch_us + 1e6 * prod(p.y_shape) * p.element_bytes / case.device.memory_bytes_per_s
    return time_us


def gathered_wgrad_us(case: Case, c: gathered_wgrad.Config, cycles_per_product: float, fit: Coefficients) -> float:
    s, k = gathered_wgrad.Shape(case, c), fit.gathered_wgrad
    steps, sums = ceil_div(s.steps, c.splits), c.channels * c.columns
    loaded = s.step_pixels * (c.channels + c.columns) * case.element_bytes
    step = sums * s.step_pixels * cycles_per_product + k.copy_cycles * s.copies * c.threads + k.cycles_per_byte * loaded
    busy = steps * (step + k.step_cycles) + k.store_cycles_per_sum * sums
    waits = min(s.x_vector, s.dy_vector) * case.element_bytes == 2  # for its loads, which cp.async cannot make
    latency = steps * (k.plain_load_cycles if waits else k.latency_cycles / (c.stages - 1))
    own_us = grid_us(case, s.tiles * c.splits, s.resident, busy, latency, k.memory_share, fit)
    return own_us + gradient_us(case, c.splits, fit)
