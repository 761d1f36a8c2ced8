"""The host's side of gradient.cuh: all launches of a weight gradient, around the one that a kernel plans."""

from math import prod

from convbench.algorithms.common.bias_gradient import bias_gradient
from convbench.algorithms.common.geometry import geometry
from convbench.algorithms.common.long_sum import MAX_TERMS
from convbench.algorithms.common.partials import NO_PARTIALS, Partials, adding_up
from convbench.plan.case import Case
from convbench.plan.launch import Binary, Launch, Plan
from convbench.plan.sizes import ceil_div, evened
from convbench.plan.structs import Struct, StructType

WGRAD = {"operation": ("wgrad",)}  # what a kernel supports by storing through gradient.cuh
MAX_DW_VECTOR = 4
MAX_WAVES, WAVE_COST = 6, 0.05  # each wave writes partial sums, which is taken to add this share to the time

GradientArgument = StructType("common/gradient.cuh", "Gradient")


def split_counts(steps: int, step_terms: int, *wanted: int) -> list[int]:
    """Into how many parts to cut a sum of `steps`: near to each number wanted, but with none empty or too long."""
    least = ceil_div(steps, max(1, MAX_TERMS // step_terms))
    return sorted({ceil_div(steps, evened(steps, ceil_div(steps, max(least, count)))) for count in wanted})


def filling_splits(tiles: int, room: int) -> list[int]:
    """The most splits whose blocks all run at once, and the number that fills a few waves best."""

    def cost(splits: int) -> float:
        waves = ceil_div(tiles * splits, room)
        return waves / splits * (1 + WAVE_COST * waves)

    return [room // tiles, min((max(1, waves * room // tiles) for waves in range(1, MAX_WAVES + 1)), key=cost)]


class Gradient:
    """`offset_bytes` of the workspace are taken already."""

    def __init__(self, case: Case, splits: int, offset_bytes: int = 0) -> None:
        self._case = case
        self._partials = Partials(case.w, prod(case.original.problem.w_shape), splits, offset_bytes)

    @property
    def parameters(self) -> dict[str, int]:
        vector = min(MAX_DW_VECTOR, self._case.w_vector(self._case.group_in))
        return {"PARTIAL": self._partials.splits > 1, "DW_VECTOR": vector}

    def argument(self) -> Struct:
        dw = self._partials
        if dw.splits == 1:
            return GradientArgument(dw=dw.total, partials=0, pitch=0)
        return GradientArgument(dw=0, partials=dw.first, pitch=dw.pitch)

    def plan(self, *launches: Launch) -> Plan:
        case, dw = self._case.original, self._partials
        if not case.problem.bias:
            return Plan((*launches, *adding_up(case, dw, NO_PARTIALS)), dw.end_bytes)
        bias, dbias = bias_gradient(case, dw.end_bytes)
        return Plan((*launches, bias, *adding_up(case, dw, dbias)), dbias.end_bytes)


def portable_gradient_plan(
    source: str, case: Case, tiles: int, splits: int, threads: int, shared_bytes: int, own: Struct, **parameters: int
) -> Plan:
    """Of a kernel that takes (x, dy, gradient, geometry, own), and has a block for each tile in each split."""
    gradient = Gradient(case, splits)
    binary = Binary.of(source, case.device.arch, case.problem.dtype, **gradient.parameters, **parameters)
    arguments = case.x, case.y, gradient.argument(), geometry(case), own
    return gradient.plan(Launch(binary, tiles * splits, threads, shared_bytes, arguments))
