"""Operands that lie channels first, as planes.

A kernel sees every operand as channels last and dense. Its record's `on_planes` says which of the planes it uses where
they lie. The others are transposed through the workspace, by launches before and after its own.
"""

from collections.abc import Callable
from dataclasses import replace

from convbench.plan.case import Case, remembered
from convbench.plan.plain_form import plain_form
from convbench.problem import Operand

# Takes a plain form whose `planes` are all that the caller has, and gives it with those that the kernel uses.
OnPlanes = Callable[[Case], Case]


def without_planes(form: Case) -> Case:
    return form.keeping_planes()


def output_planes(form: Case) -> tuple[str, ...]:
    """The roles of y and of any residual, if both lie as planes and the kernel's pixels are neighbours in them."""
    roles = ("y", "residual") if form.residual_pitch else ("y",)
    return roles if form.phases == 1 and form.planes.keys() >= set(roles) else ()


def _callers_roles(form: Case) -> dict[str, str]:
    return {"x": form.x.role, "w": form.w.role, "y": form.y.role, "residual": "residual"}


@remembered
def kernels_form(case: Case, on_planes: OnPlanes) -> Case:
    """The plain form, as a kernel with this `on_planes` takes it."""
    if not case.planes:
        return plain_form(case)
    layout = {role: placement for role, placement in case.layout.items() if role not in case.planes}
    twin = Case(replace(case.problem, layout="channels_last"), case.device, layout, extras=case.extras)
    twin.skips_slow, twin.skips_cramped = case.skips_slow, case.skips_cramped
    form = plain_form(twin).keeping_planes()
    form.planes = {own: case.planes[role] for own, role in _callers_roles(form).items() if role in case.planes}
    return on_planes(form)


def transposed_operands(case: Case, form: Case) -> list[Operand]:
    """Those that lie as planes, and that the kernel of this form does not use so."""
    if form is case:
        return []
    in_place = {role for own, role in _callers_roles(form).items() if own in form.planes}
    return [operand for operand in case.operands if operand.role in case.planes.keys() - in_place]
