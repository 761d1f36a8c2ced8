"""Checking and timing one direction of a layer both ways, on random tensors that lie as the real ones did."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from convbench.problem import Problem
from convbench.torch.aten import pytorchs_gradients
from convbench.torch.calls import GRADIENTS
from convbench.torch.eager import timing
from convbench.torch.eager.route import Route
from convbench.torch.eager.switch import Switch, padded_and_cast
from convbench.torch.eager.verdicts import on_the_gpu
from convbench.torch.recording import LayerCall
from convbench.torch.report import Layer
from convbench.torch.settings import TensorSpec, pytorchs_forward

# Of the largest output. Both sides round, PyTorch twice where it adds a bias, and cuDNN may use Winograd or FFT.
TOLERANCE = {"f16": 4e-3, "bf16": 3e-2, "tf32": 4e-3, "f32": 1e-3}


def _random(generator: Any, geometry: TensorSpec | None, scale: float) -> Any:
    if geometry is None:
        return None
    tensor = torch.empty_strided(geometry.shape, geometry.strides, dtype=geometry.dtype, device=geometry.device)
    timing.memory_of(tensor).normal_(0, scale, generator=generator)
    return tensor


class Contest(NamedTuple):
    """Each list has PyTorch's side, and then convbench's."""

    functions: list[timing.Forward]  # which give the result
    tensors: list[Any]  # the three that those take. Their sums are of the order of 1
    calls: list[Callable[[], object]]  # as the host makes them in the model, through autograd if that is on


def _contest(problem: Problem, call: LayerCall, route: Route, training: bool) -> Contest:
    layer, scale = call.layer, problem.depth**-0.5
    random = partial(_random, torch.Generator(call.output.device).manual_seed(0))
    x, w, bias = map(random, call.inputs, (scale if problem.direction == "wgrad" else 1, scale, 1))
    forwards: list[timing.Forward] = [partial(pytorchs_forward, layer), Switch(layer, [route])]
    of_x = problem.direction == "dgrad"
    leaves = x.detach().requires_grad_(of_x), w.detach().requires_grad_(training and not of_x)
    steps = [partial(torch.enable_grad()(each) if training else each, *leaves, bias) for each in forwards]
    if problem.direction == "forward":
        return Contest(forwards, [x, w, bias], [*steps])

    index, dy = GRADIENTS.index(problem.direction), random(call.output, 1)
    wanted, (x, w, _) = [each == index for each in range(3)], padded_and_cast(layer, route, x, w, None)
    gradients: list[timing.Forward] = [
        lambda dy, w, _: pytorchs_gradients(dy, x, w, route.options, wanted)[index],
        lambda dy, w, _: route.gradient(problem.direction, dy, x, w),
    ]
    calls = [partial(torch.autograd.grad, step(), leaves[index], dy, retain_graph=True) for step in steps]
    return Contest(gradients, [dy, w, None], [*calls])


def trial(problem: Problem, call: LayerCall, route: Route, was_swept: bool, training: bool) -> Layer:
    route = replace(route, wins={problem.direction: 0.0})
    # A forward pass usually has an autocast region to itself, and so casts each weight anew.
    autocast = torch.autocast(call.output.device.type, call.autocast, enabled=bool(call.autocast), cache_enabled=False)
    with torch.no_grad(), autocast:
        functions, tensors, calls = _contest(problem, call, route, training)
        expected, actual = (function(*tensors) for function in functions)
        if problem.direction == "forward" and not route.used:
            advice = "call accelerate on that part of the model, under those settings"
            return Layer(problem, reason="it runs under settings that the model changes itself", advice=advice)
        if not actual.sub_(expected).abs_().max() <= TOLERANCE[problem.dtype] * expected.abs_().max():
            return Layer(problem, reason="its output differs from PyTorch's")
        del expected, actual
        theirs, ours = timing.race(functions, tensors, calls)
    return on_the_gpu(problem, theirs, ours, was_swept)
