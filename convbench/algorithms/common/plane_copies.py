"""Channels-first copies of operands that lie channels last, for a kernel that works a channel at a time."""

from math import prod

from convbench.algorithms.common.transpose import Side, transposing
from convbench.plan.case import Case
from convbench.plan.launch import WORKSPACE, Launch, Plan
from convbench.plan.layout import Placement, channels_first_strides
from convbench.plan.sizes import PLACEMENT_BYTES, dense_strides, round_up
from convbench.plan.structs import Pointer
from convbench.problem import Axes, Operand


class PlaneCopies:
    """If `wanted`, of those of a plain form's x, y and residual that a transpose can take."""

    def __init__(self, case: Case, wanted: bool) -> None:
        self._case = case
        self.all = {each.role: each for each in case.problem.operands if each.role in ("x", "y", "residual")}
        self.copied = [each for each in self.all.values() if wanted and self._can_copy(each)]

    def _can_copy(self, operand: Operand) -> bool:
        (_, *size, channels), strides = operand.shape, self._case.layout[operand.role].strides
        is_pitched = strides[1:] == Placement.pitched(operand.shape, strides[-2]).strides[1:]
        return operand.role not in self._case.planes and channels > 1 and 1 < prod(size) < 2**31 and is_pitched

    def strides(self, role: str) -> Axes:
        """Of the operand, as the kernel finds it."""
        operand = self.all[role]
        if planes := self._case.planes.get(role):
            return planes.image_pitch, *dense_strides(operand.shape[1:-1]), planes.channel_pitch
        return channels_first_strides(operand.shape) if operand in self.copied else self._case.layout[role].strides

    def around(self, launch: Launch) -> Plan:
        case, places, workspace_bytes = self._case, {}, 0
        before, after = [], []
        for role, _, (images, *size, channels), written in self.copied:
            pointer, pixels = {"x": case.x, "y": case.y}.get(role, Pointer(role)), prod(size)
            strides, alignment_bytes = case.layout[role]
            own = Side(pointer, channels, strides[-2], strides[0] * (images > 1), alignment_bytes)
            places[pointer.role] = Pointer(WORKSPACE, workspace_bytes)
            copy = Side(places[pointer.role], pixels, pixels, channels * pixels)
            workspace_bytes += round_up(images * channels * pixels * case.element_bytes, PLACEMENT_BYTES)
            if written:
                after.append((images, copy, own))
            else:
                before.append((images, own, copy))
        return Plan((*transposing(case, before), launch.redirected(places), *transposing(case, after)), workspace_bytes)
