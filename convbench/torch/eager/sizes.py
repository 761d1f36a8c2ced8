"""Routes for batches and sizes that were not timed. As in the compile backend, the tables say what should win."""

from collections.abc import Sequence
from dataclasses import replace
from math import log, prod

from convbench.cuda.driver import describe
from convbench.library.arrays.base import dtype_named
from convbench.library.prospects import prospect
from convbench.plan.case import Case, Extras
from convbench.problem import Problem, ProblemError
from convbench.torch.calls import layout_of
from convbench.torch.eager.route import OPTION_KEYS, Route
from convbench.torch.eager.tensors import ARRAYS, dense_layout_of, strides_by_layout
from convbench.torch.settings import Signature, TensorSpec, uses_tf32


def case_of(problem: Problem, torch_device: object) -> Case:
    """As the library will find it, if the tensors are dense."""
    precision = "f32" if problem.dtype == "tf32" else problem.dtype
    extras = Extras(bias_dtype=precision if problem.bias else None)
    return Case(problem, describe(ARRAYS.ordinal(f"the layer {problem.name}", torch_device)), extras=extras)


def _differs_only_in_size(timed: Signature, called: Signature) -> bool:
    old, new = TensorSpec(*timed[0]), TensorSpec(*called[0])
    same_axes = len(old.shape) == len(new.shape) and old.shape[1] == new.shape[1]
    layout = dense_layout_of(old.shape, old.strides)
    lies_alike = same_axes and layout is not None and layout == dense_layout_of(new.shape, new.strides)
    return lies_alike and (old.dtype, old.device, timed[1:]) == (new.dtype, new.device, called[1:])


def _problem(route: Route, x: TensorSpec) -> Problem:
    _, w, bias, (_, padding, _, _, padding_mode, *_), *_ = route.signature
    (batch, in_channels, *size), options = x.shape, route.options
    if padding_mode != "zeros":  # the layer pads x first, from the last axis on
        size = [extent + padding[-2 * axis - 1] + padding[-2 * axis - 2] for axis, extent in enumerate(size)]
    dtype = dtype_named("the layer", str(route.dtype).removeprefix("torch."))
    return Problem(
        dtype="tf32" if uses_tf32(route.dtype, in_channels, options.groups, options.transposed) else dtype,
        batch=batch,
        in_channels=in_channels,
        out_channels=route.y_shape[1],
        size=size,
        kernel=tuple(TensorSpec(*w).shape[2:]),
        bias=bias is not None,
        **{key: getattr(options, key) for key in OPTION_KEYS},
    )


def route_for_new_size(routes: Sequence[Route], called: Signature) -> Route | None:
    """It follows the timed route that is nearest in size: what lost there stays with PyTorch."""
    x = TensorSpec(*called[0])

    def share(route: Route) -> float:
        return prod(x.shape) / prod(TensorSpec(*route.signature[0]).shape)

    alike = [each for each in routes if _differs_only_in_size(each.signature, called) and share(each)]
    nearest = min(alike, key=lambda each: abs(log(share(each))), default=None)
    if nearest is None or nearest.y_layout is None:
        return None
    try:
        problem = _problem(nearest, x)
    except ProblemError:  # PyTorch says what is wrong
        return None
    y_shape = problem.batch, problem.out_channels, *problem.out_size
    y = TensorSpec(y_shape, strides_by_layout(y_shape)[nearest.y_layout], nearest.dtype, x.device)
    problem = replace(problem, layout=layout_of(problem.rank, x, y))
    wins = {}
    for direction, least_share in nearest.wins.items():
        directed = replace(problem, direction=direction, bias=problem.bias and direction == "forward")
        if share(nearest) >= least_share and prospect(case_of(directed, x.device), varies=True)[0]:
            wins[direction] = least_share
    return Route(called, y.shape, y.strides, nearest.dtype, nearest.options, nearest.tuning, wins, varies=True)
