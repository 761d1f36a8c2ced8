"""Every case as one of a plain layer, forward or its weight gradient, which is all that the kernels know.

problem                       its plain form reads   and writes
forward                       x, w                   y
dgrad of a transposed layer   dy, w                  dx
dgrad                         dy, w                  dx, a phase at a time (see scatter.py)
transposed forward            x, w                   y, likewise
wgrad                         x, dy                  dw
wgrad of a transposed layer   dy, x                  dw
"""

from dataclasses import replace
from typing import Any

from convbench.plan.case import Case, remembered
from convbench.plan.launch import MAX_TRAVERSAL_STRIDE
from convbench.plan.layout import Placement
from convbench.plan.scatter import Scatter, ScatterAxis
from convbench.plan.structs import Pointer
from convbench.problem import FIELDS, MAX_EXTENT, Problem


class PlainProblem(Problem):
    """Its padding may be negative, which crops the input. It comes from a valid problem, and is not checked again."""

    least_padding = -MAX_EXTENT

    def _check(self) -> None:
        pass


def _plain(p: Problem, **changes: Any) -> Problem:
    fields = {name: getattr(p, name) for name in FIELDS}
    fields.update(transposed=False, output_padding=0, direction="forward", **changes)
    return PlainProblem(**fields)


def _layer(p: Problem) -> Problem:
    """The plain layer, with no epilogue, that has the same filter over the same two tensors."""
    bare = {"bias": False, "activation": "none", "residual": "none"}
    if not p.transposed:
        return _plain(p, **bare)
    ends = tuple(end - extra for end, extra in zip(p.padding_end, p.output_padding, strict=True))
    return _plain(p, in_channels=p.out_channels, out_channels=p.in_channels, size=p.out_size, padding_end=ends, **bare)


def _scatter_axis(extent: int, windows: int, taps: int, stride: int, dilation: int, padding: int) -> ScatterAxis:
    if windows == 1:  # then any stride gives the same, and this one gives each phase a single tap
        stride = taps if dilation == 1 and taps <= min(extent, MAX_TRAVERSAL_STRIDE) else 1
    return ScatterAxis(extent, taps, stride, dilation, padding)


def _first_phase(p: Problem, layer: Problem, axes: list[ScatterAxis]) -> Problem:
    taps = [axis.phase_taps(0) for axis in axes]
    ends = [
        axis.phase_extent + (count - 1) * axis.gap - windows - axis.first_padding
        for axis, count, windows in zip(axes, taps, layer.out_size, strict=True)
    ]
    return _plain(
        p,
        in_channels=layer.out_channels,
        out_channels=layer.in_channels,
        size=layer.out_size,
        kernel=taps,
        stride=1,
        dilation=[axis.gap if count > 1 else 1 for axis, count in zip(axes, taps, strict=True)],
        padding=[axis.first_padding for axis in axes],
        padding_end=ends,
        bias=p.bias and p.transposed,
    )


def _gathering(case: Case, layer: Problem) -> Case:
    form = case.derived(layer, {"x": case.layout["dy"], "w": case.layout["w"], "y": case.layout["dx"]})
    form.x, form.y = Pointer("dy"), Pointer("dx")
    return form


def _scattering(case: Case, layer: Problem) -> Case:
    fields = layer.size, layer.out_size, layer.kernel, layer.stride, layer.dilation, layer.padding
    axes = [_scatter_axis(*values) for values in zip(*fields, strict=True)]
    problem = _first_phase(case.problem, layer, axes)
    read, written = ("x", "y") if case.problem.transposed else ("dy", "dx")
    layout = {"x": case.layout[read], "w": case.layout["w"]}
    for role, own_role in (("y", written), ("residual", "residual")):
        if placement := case.layout.get(own_role):
            layout[role] = Placement.pitched(problem.y_shape, placement.strides[-2], placement.alignment_bytes)
    form = case.derived(problem, layout)
    form.x, form.y = Pointer(read), Pointer(written)
    form.scatter = Scatter(*[ScatterAxis()] * (3 - layer.rank), *axes)
    return form


def _weight_gradient(case: Case, layer: Problem) -> Case:
    slid_over, windows = ("dy", "x") if case.problem.transposed else ("x", "dy")
    layout = {"x": case.layout[slid_over], "dy": case.layout[windows], "dw": case.layout["dw"]}
    form = case.derived(replace(layer, direction="wgrad"), layout)
    form.x, form.w, form.y = Pointer(slid_over), Pointer("dw"), Pointer(windows)
    return form


@remembered
def plain_form(case: Case) -> Case:
    p = case.problem
    if p.direction == "forward" and not p.transposed:
        return case
    return {"gather": _gathering, "scatter": _scattering, "wgrad": _weight_gradient}[p.operation](case, _layer(p))
