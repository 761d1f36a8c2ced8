"""The one path of every convolution call: from its arrays and options to a prepared call, which then runs."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from convbench.cuda.driver import describe
from convbench.library import tables
from convbench.library.arguments import Options, Request, hashable, request_of
from convbench.library.arrays import arrays_for, compiler_traces
from convbench.library.arrays.base import CHANNEL_TERMS, UNREADABLE, Array, Arrays, Signatures
from convbench.library.call import CALLS_KEPT, Call, first_that_builds
from convbench.library.selector import choices
from convbench.library.views import View
from convbench.plan.case import Case
from convbench.plan.launch import Plan
from convbench.plan.layout import Placement, Planes
from convbench.plan.sizes import dense_strides

if TYPE_CHECKING:
    from convbench.library.torch_gradients import DifferentiableCall


def compute(names: tuple[str, ...], given: tuple[Array, ...], options: tuple[Any, ...]) -> Any:
    """`given` has the inputs and then `out`, and `names` their arguments' names. `options` are `Options`, in order."""
    first = given[0]
    if compiler_traces(first):
        return _through_operator(names, given, options)
    arrays = arrays_for(type(first))
    try:
        addresses, signatures = arrays.read(names, given)
    except UNREADABLE as error:
        if arrays.traced(*given):
            return _through_operator(names, given, options)
        raise arrays.unreadable(error, names, given) from error
    try:
        call = prepared_call(arrays, signatures, options)
    except TypeError:  # a list or an array among the options
        call = prepared_call(arrays, signatures, tuple(map(hashable, Options._fields, options)))
    return call.run(given, addresses)


def _through_operator(names: tuple[str, ...], given: tuple[Array, ...], options: tuple[Any, ...]) -> Any:
    from convbench.library import torch_operators

    return torch_operators.convolution(dict(zip(names, given, strict=True)), Options(*options))


def tf32_overridden() -> bool:
    """Whether the environment forbids tf32 products, whatever a program allows. cuDNN heeds the same variable."""
    return os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"


def _placement(direction: str, role: str, view: View) -> Placement | None:
    """None if no plan can use the operand where it lies."""
    if view.lies_as_planes:
        placement = Placement(view.steps, view.alignment)
        planes = Planes.of(view.shape, placement)
        return placement if role not in ("w", "dw") or (planes and planes.is_dense(view.shape[-1])) else None
    if role in ("x", "dy") and direction != "wgrad":
        return Placement(view.steps, view.alignment) if view.pixel_strides else None
    if role in ("x", "dx", "y", "dy", "residual"):
        return Placement.pitched(view.shape, pitch, view.alignment) if (pitch := view.pixel_pitch) else None
    if role in CHANNEL_TERMS:  # they are read an element at a time
        return Placement((1,)) if view.dense else None
    return Placement(view.steps, view.alignment) if view.dense else None


def _request(arrays: Arrays, signatures: Signatures, options: tuple[Any, ...]) -> Request:
    return request_of(arrays.views(signatures), Options(*options), tf32_allowed=not tf32_overridden())


def _selected_plans(case: Case) -> Iterable[Plan]:
    return (plan for _, plan in choices(case))


def new_call(
    arrays: Arrays,
    signatures: Signatures,
    options: tuple[Any, ...],
    plans_for: Callable[[Case], Iterable[Plan]] = _selected_plans,
) -> Call:
    """One that autograd does not see, and that no other caller shares."""
    problem, extras, inputs, results, out_names = _request(arrays, signatures, options)
    operands, first = inputs | results, next(iter(inputs.values()))
    launcher, copies = None, {}
    if first.shape[0]:
        layout = {role: at for role, view in operands.items() if (at := _placement(problem.direction, role, view))}
        copies = {role: view.shape for role, view in operands.items() if role not in layout}
        layout |= {role: Placement(dense_strides(shape)) for role, shape in copies.items()}
        if any(view.lies_as_planes for role, view in operands.items() if role in ("x", "dx", "y", "dy")):
            problem = replace(problem, layout="channels_first")  # whose table entries then serve
        plans = plans_for(Case(problem, describe(first.ordinal), layout, extras=extras))
        launcher = first_that_builds(plans, first.ordinal, operands)
    call = Call(arrays, [*inputs], results, launcher, copies)
    if out_names and not arrays.outputs_are_new:
        call.guard([*zip([*inputs, *out_names], operands.values(), strict=True)])
    return call


@lru_cache(maxsize=CALLS_KEPT)
def prepared_call(arrays: Arrays, signatures: Signatures, options: tuple[Any, ...]) -> "Call | DifferentiableCall":
    tracked = arrays.tracked(signatures)
    if not tracked:
        return new_call(arrays, signatures, options)
    from convbench.library.torch_gradients import DifferentiableCall, out_has_no_gradient

    request = _request(arrays, signatures, options)
    if request.out_names:
        raise out_has_no_gradient(tracked[0])
    return DifferentiableCall([*request.inputs], Options(*options))


tables.on_change.append(prepared_call.cache_clear)
