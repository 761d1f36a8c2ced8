"""Checking and timing one direction of a layer both ways, on random tensors that lie as the real ones did."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from convbench.problem import Problem
from convbench.torch.calls import GRADIENTS
from convbench.torch.eager import timing
from convbench.torch.eager.passes import pytorchs_gradients
from convbench.torch.eager.route import Route
from convbench.torch.eager.switch import Switch, padded_and_cast
from convbench.torch.recording import LayerCall
from convbench.torch.report import Layer, Times
from convbench.torch.settings import TensorSpec, pytorchs_forward

MIN_SPEEDUP = 1.03  # a smaller gain is within the noise of the timing
# Of the largest output. Both sides round, PyTorch twice where it adds a bias, and cuDNN may use Winograd or FFT.
TOLERANCE = {"f16": 4e-3, "bf16": 3e-2, "tf32": 4e-3, "f32": 1e-3}
BACKEND = 'torch.compile(backend="convbench")'


def _random(generator: Any, geometry: TensorSpec | None, scale: float) -> Any:
    if geometry is None:
        return None
    tensor = torch.empty_strided(geometry.shape, geometry.strides, dtype=geometry.dtype, device=geometry.device)
    timing.memory_of(tensor).normal_(0, scale, generator=generator)
    return tensor


def _contest(problem: Problem, call: LayerCall, route: Route) -> tuple[list[timing.Forward], list[Any]]:
    """PyTorch's function and convbench's, and the three tensors that they take. Their sums are of the order of 1."""
    layer, scale = call.layer, problem.depth**-0.5
    random = partial(_random, torch.Generator(call.output.device).manual_seed(0))
    x, w, bias = map(random, call.inputs, (scale if problem.direction == "wgrad" else 1, scale, 1))
    if problem.direction == "forward":
        return [partial(pytorchs_forward, layer), Switch(layer, [route])], [x, w, bias]

    x, w, _ = padded_and_cast(layer, route, x, w, None)
    index = GRADIENTS.index(problem.direction)
    wanted = [each == index for each in range(3)]
    return [
        lambda dy, w, _: pytorchs_gradients(dy, x, w, route.options, wanted)[index],
        lambda dy, w, _: route.gradient(problem.direction, dy, x, w),
    ], [random(call.output, 1), w, None]


def _verdict(problem: Problem, theirs: Times, ours: Times, was_swept: bool) -> Layer:
    if MIN_SPEEDUP * ours.device_us >= theirs.device_us:
        helps = [] if was_swept else ["retune=True"]
        if problem.layout == "channels_first":
            helps.append(f"channels last, as under {BACKEND}" if problem.rank == 1 else "a channels-last model")
        return Layer(problem, theirs, ours, "no faster on the GPU", f"try {' or '.join(helps)}" if helps else "")
    if ours.eager_us > theirs.eager_us:
        hosts = f"a call takes the host {ours.host_us:.0f} us, and PyTorch's {theirs.host_us:.0f}"
        advice = f'{hosts}: try a larger batch, or {BACKEND} with mode="reduce-overhead"'
        return Layer(problem, theirs, ours, "slower in eager mode", advice)
    return Layer(problem, theirs, ours)


def trial(problem: Problem, call: LayerCall, route: Route, was_swept: bool) -> Layer:
    route = replace(route, wins={problem.direction: 0.0})
    casts = bool(call.autocast) and problem.direction == "forward"  # a backward pass runs outside autocast
    # A forward pass usually has an autocast region to itself, and so casts each weight anew.
    with torch.no_grad(), torch.autocast(call.output.device.type, call.autocast, enabled=casts, cache_enabled=False):
        functions, tensors = _contest(problem, call, route)
        expected, actual = (function(*tensors) for function in functions)
        if problem.direction == "forward" and not route.used:
            advice = "call accelerate on that part of the model, under those settings"
            return Layer(problem, reason="it runs under settings that the model changes itself", advice=advice)
        if not actual.sub_(expected).abs_().max() <= TOLERANCE[problem.dtype] * expected.abs_().max():
            return Layer(problem, reason="its output differs from PyTorch's")
        del expected, actual
        theirs, ours = timing.race(functions, *tensors)
    return _verdict(problem, theirs, ours, was_swept)
