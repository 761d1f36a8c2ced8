"""The host's side of planes.cuh."""

from math import gcd

from convbench.plan.case import Case
from convbench.plan.structs import Struct, StructType

Planes = StructType("common/planes.cuh", "Planes")


def _argument(case: Case, role: str) -> Struct:
    if planes := case.planes.get(role):
        return Planes(channel_pitch=planes.channel_pitch, image_pitch=planes.image_pitch, pixels=planes.pixels)
    return Planes.unused()


def output_arguments(case: Case) -> dict[str, Struct]:
    return {"y_planes": _argument(case, "y"), "residual_planes": _argument(case, "residual")}


def output_vector(case: Case, *runs: int) -> int:
    """The most pixels in one aligned access to y and the residual, where they go in runs of these lengths."""
    both = (case.planes[role] for role in ("y", "residual") if role in case.planes)
    return gcd(*runs, *(gcd(each.vector(case.element_bytes), each.pixels) for each in both))
