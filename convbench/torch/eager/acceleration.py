"""`convbench.torch.accelerate`: which layers of a model switch to convbench."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from convbench.bench.sweep import Progress
from convbench.formats.importers.imported import Skipped
from convbench.library.arrays.torch_private import class_conv_forward
from convbench.problem import Problem
from convbench.torch.eager import timing
from convbench.torch.eager.route import Route, Tuning
from convbench.torch.eager.switch import Switch, customisation, routes_of, set_routes
from convbench.torch.eager.tensors import ARRAYS
from convbench.torch.recording import Convolution, LayerCall, record
from convbench.torch.report import Layer, Report
from convbench.torch.settings import LAYERS, TensorSpec
from convbench.torch.tuning import tune

MIN_SPEEDUP = 1.03  # a smaller gain is within the noise of the timing
# Of the largest output. Both sides round, PyTorch twice where it adds a bias, and cuDNN may use Winograd or FFT.
TOLERANCE = {"f16": 4e-3, "bf16": 3e-2, "tf32": 4e-3, "f32": 1e-3}


def _obstacle(convolution: Convolution) -> str:
    """Why it stays with PyTorch without a trial, if it does."""
    call, caller = convolution.call, convolution.caller
    if not call:
        return (isinstance(caller, LAYERS) and customisation(caller)) or "not called by a Conv1d, 2d or 3d layer"
    x, w, _ = call.inputs
    if len(x.shape) != len(w.shape):
        return "its input has no batch axis"
    return "" if call.aligned else "its input or weight is not aligned to 16 bytes"


def _random(geometry: TensorSpec | None, scale: float, generator: Any) -> Any:
    if geometry is None:
        return None
    tensor = torch.empty_strided(geometry.shape, geometry.strides, dtype=geometry.dtype, device=geometry.device)
    timing.memory_of(tensor).normal_(0, scale, generator=generator)
    return tensor


def _route(problem: Problem, call: LayerCall, tuning: Tuning) -> Route:
    options = problem.stride, problem.padding, problem.padding_end, problem.dilation, problem.groups
    return Route(call.signature, call.output.shape, call.output.strides, call.output.dtype, options, tuning)


def _trial(problem: Problem, call: LayerCall, route: Route) -> Layer:
    """Check and time the layer both ways, on random tensors that lie as the real ones did."""
    layer, device = call.layer, call.output.device
    forwards = partial(class_conv_forward(layer), layer), Switch(layer, [route])
    # A forward pass usually has an autocast region to itself, and so casts each weight anew.
    autocast = torch.autocast(device.type, call.autocast, enabled=bool(call.autocast), cache_enabled=False)
    with torch.no_grad(), autocast:
        generator = torch.Generator(device).manual_seed(0)
        tensors = list(map(partial(_random, generator=generator), call.inputs, (1, problem.depth**-0.5, 1)))
        expected, actual = (forward(*tensors) for forward in forwards)
        if not route.used:
            return Layer(problem, reason="it runs under settings that the model changes itself")
        if not actual.sub_(expected).abs_().max() <= TOLERANCE[problem.dtype] * expected.abs_().max():
            return Layer(problem, reason="its output differs from PyTorch's")
        del expected, actual
        theirs, ours = timing.race(forwards, *tensors)
    if MIN_SPEEDUP * ours.device_us >= theirs.device_us:
        return Layer(problem, theirs, ours, "no faster on the GPU")
    return Layer(problem, theirs, ours, "slower in eager mode" if ours.eager_us > theirs.eager_us else "")


def _distinct(convolutions: list[Convolution]) -> list[Convolution]:
    """One for each layer and way of calling it, with the count of those calls."""
    groups: dict[Hashable, list[Convolution]] = defaultdict(list)
    for each in convolutions:
        groups[each.problem, each.problem.name, each.call].append(each)
    return [replace(group[0], problem=replace(group[0].problem, count=len(group))) for group in groups.values()]


def accelerate(model: Any, example: Any, *, retune: bool = False, progress: Progress = lambda *_: None) -> Report:
    """Switch, in place, the model's Conv1d/2d/3d layers that convbench runs faster as `example` calls them.

    `example` is as for `problems`. Call this under the autocast and the cuDNN flags that the model runs with.
    `retune` measures problems again that a table has. `progress` gets each problem, and whether it was known.
    """
    found = record(model, example)
    convolutions = _distinct([each for each in found if isinstance(each, Convolution)])
    wanted: dict[Any, dict[Problem, None]] = defaultdict(dict)
    for each in convolutions:
        if each.call and not _obstacle(each):
            wanted[each.call.output.device][each.problem] = None
    ordinals = {device: ARRAYS.ordinal(f"the layer {next(iter(wanted[device])).name}", device) for device in wanted}
    tuned = {device: tune([*wanted[device]], ordinals[device], retune, progress) for device in wanted}

    layers = []
    verdicts: list[tuple[LayerCall, list[Route]]] = []
    trials: dict[Hashable, Layer] = {}
    for each in convolutions:
        problem, call = each.problem, each.call
        if not call or _obstacle(each):
            layers.append(Layer(problem, reason=_obstacle(each)))
            continue
        if problem not in tuned[call.output.device]:
            layers.append(Layer(problem, reason="no candidate passed the sweep"))
            verdicts.append((call, []))
            continue
        route = _route(problem, call, tuned[call.output.device][problem])
        if call.signature not in trials:
            trials[call.signature] = _trial(problem, call, route)
        layers.append(replace(trials[call.signature], problem=problem))
        verdicts.append((call, [route] if layers[-1].switched else []))
    for call, routes in verdicts:  # only now, so that an error leaves the model as it was
        others = [route for route in routes_of(call.layer) if route.signature != call.signature]
        set_routes(call.layer, others + routes)
    return Report(layers, [each for each in found if isinstance(each, Skipped)])


def restore(model: Any) -> None:
    """Give every switched layer back to PyTorch."""
    for module in model.modules():
        set_routes(module, [])
