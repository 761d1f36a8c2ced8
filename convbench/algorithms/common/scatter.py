"""The host's side of scatter.cuh."""

from convbench.plan.case import Case, require
from convbench.plan.sizes import ceil_div
from convbench.plan.structs import Struct, StructType

SCATTERING = {"operation": ("gather", "scatter")}  # what a kernel supports by following scatter.cuh
MAX_PHASES = 4096

Axis = StructType("common/scatter.cuh", "ScatterAxis")
Phases = StructType("common/scatter.cuh", "Phases")


def require_few_phases(case: Case) -> None:
    require(case.phases <= MAX_PHASES, f"it takes up to {MAX_PHASES} phases of the output")
    for axis in case.scatter or ():
        require(axis.stride * (axis.dilation + 2) < 2**31, "it counts coordinates in 31 bits")


def scatter_parameters(case: Case) -> dict[str, int]:
    return {"SCATTERS": bool(case.scatter), "PHASED": case.phases > 1}


def phases_argument(case: Case) -> Struct:
    if not case.scatter:
        return Phases.unused()
    axes = [
        Axis(
            stride=axis.stride,
            tap_step=axis.tap_step,
            extent=axis.extent,
            taps=axis.taps,
            dilation=axis.dilation,
            gap=axis.gap,
            whole_padding=ceil_div(axis.padding, axis.stride),
            surplus=-axis.padding % axis.stride,
        )
        for axis in case.scatter
    ]
    return Phases(axes=axes, count=case.phases)
