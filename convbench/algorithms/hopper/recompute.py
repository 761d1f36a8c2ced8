"""The host's side of recompute.cuh."""

from convbench.algorithms.common.geometry import whole_geometry
from convbench.plan.case import Case
from convbench.plan.structs import Struct, StructType

Originals = StructType("hopper/recompute.cuh", "Originals")


def originals(case: Case) -> Struct:
    return Originals(x=case.x, w=case.w, geometry=whole_geometry(case))
