"""`convbench.torch.accelerate`: which layers of a model switch to convbench."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from convbench.bench.sweep import Progress
from convbench.console import progress_bar
from convbench.formats.importers.imported import Skipped
from convbench.library.arguments import Options
from convbench.library.repertoire import choice_for
from convbench.library.table import Table
from convbench.problem import Problem
from convbench.torch.eager.route import OPTION_KEYS, Route, Tuning
from convbench.torch.eager.sizes import case_of
from convbench.torch.eager.switch import customisation, routes_of, set_routes
from convbench.torch.eager.tensors import ARRAYS
from convbench.torch.eager.trial import trial
from convbench.torch.eager.verdicts import BACKEND, in_eager_mode, least_share
from convbench.torch.recording import Convolution, LayerCall, module_of, record
from convbench.torch.report import Layer, Report
from convbench.torch.settings import LAYERS
from convbench.torch.tuning import tune

Task = tuple[Problem, Any]  # with the device that it runs on

# A layer that lost at every size has no switch to hold its routes. They still count once another size wins.
_timed: WeakKeyDictionary[Any, list[Route]] = WeakKeyDictionary()


class Use(NamedTuple):
    """One direction of a layer, called in one way. The problem counts those calls."""

    problem: Problem
    call: LayerCall | None
    obstacle: str  # why it stays with PyTorch without a trial, if it does


def _obstacle(convolution: Convolution) -> str:
    call, caller = convolution.call, convolution.caller
    if not call:
        return (isinstance(caller, LAYERS) and customisation(caller)) or "it is not a layer's plain call"
    x, w, _ = call.inputs
    if len(x.shape) != len(w.shape):
        return "its input has no batch axis"
    return "" if call.aligned else "its input or weight is not aligned to 16 bytes"


def _uses(convolutions: Iterable[Convolution]) -> list[Use]:
    groups: dict[Hashable, list[Use]] = defaultdict(list)
    for each in convolutions:
        needed = each.gradients.computed if each.gradients else []
        gradients = [replace(problem, bias=False) for problem in needed if isinstance(problem, Problem)]
        for problem in (each.problem, *gradients):
            groups[problem, problem.name, each.call].append(Use(problem, each.call, _obstacle(each)))
    return [first._replace(problem=replace(first.problem, count=1 + len(others))) for first, *others in groups.values()]


@contextmanager
def _reporting(progress: Progress | None, total: int) -> Iterator[Progress]:
    """The caller's own function, or else a bar if there is a terminal."""
    if progress:
        yield progress
    else:
        with progress_bar(total) as advance:

            def settle(problem: Problem, _known: bool) -> None:
                advance(problem)

            yield settle


def _table_entries(tasks: Sequence[Task], retune: bool, progress: Progress) -> dict[Task, Tuning]:
    """For those that have one. Only with `retune` are they swept, which is then what takes the time."""
    found: dict[Task, Tuning] = {}
    for device in dict.fromkeys(device for _, device in tasks):
        problems = [problem for problem, own in tasks if own == device]
        ordinal = ARRAYS.ordinal(f"the layer {problems[0].name}", device)
        tuned = (
            tune(problems, ordinal, retune=True, progress=progress) if retune else tune(problems, ordinal, sweeps=False)
        )
        found |= {(problem, device): tuning for problem, tuning in tuned.items()}
    return found


def _route(problem: Problem, call: LayerCall) -> Route:
    options = Options(**{key: getattr(problem, key) for key in OPTION_KEYS}, tf32=False)
    tuning = Tuning(case_of(problem, call.output.device).device.name, Table({}))
    return Route(call.signature, call.output.shape, call.output.strides, call.output.dtype, options, tuning, wins={})


def _distinct_calls(uses: Iterable[Use]) -> dict[Hashable, tuple[Problem, LayerCall]]:
    """Those to time, by signature and direction. Layers that are alike share one, which counts all their calls."""
    calls: dict[Hashable, tuple[Problem, LayerCall]] = {}
    for problem, call, obstacle in uses:
        if call and not obstacle:
            key = call.signature, problem.direction
            if earlier := calls.get(key):
                calls[key] = replace(earlier[0], count=earlier[0].count + problem.count), earlier[1]
            else:
                calls[key] = problem, call
    return calls


def _trials(
    calls: dict[Hashable, tuple[Problem, LayerCall]], training: bool, retune: bool, progress: Progress | None
) -> tuple[dict[Hashable, Layer], dict[Task, Tuning]]:
    """The verdict on each, and the table entries that were used. The binaries are built side by side first."""
    tasks = list(dict.fromkeys((problem, call.output.device) for problem, call in calls.values()))
    verdicts, unsettled = {}, set() if retune else set(tasks)
    with _reporting(progress, len(tasks)) as settle, ThreadPoolExecutor() as pool:
        entries = _table_entries(tasks, retune, settle)
        choices = dict(zip(tasks, pool.map(lambda task: choice_for(case_of(*task), varies=False), tasks), strict=True))
        for key, (problem, call) in calls.items():
            task = problem, call.output.device
            if retune and task not in entries:
                verdicts[key] = Layer(problem, reason="no candidate passed the sweep")
            elif choices[task] is None:
                verdicts[key] = Layer(problem, reason="no kernel can run it")
            else:
                verdicts[key] = trial(problem, call, _route(problem, call), task in entries, training)
            if task in unsettled:
                unsettled.remove(task)
                settle(problem, task in entries)
    return in_eager_mode(verdicts), entries


def accelerate(model: Any, example: Any, *, retune: bool = False, progress: Progress | None = None) -> Report:
    """Switch, in place, the convolution layers that convbench runs faster as `example` calls them.

    `model` is a module or a method of one, and `example` is as for `problems`. Call this under the autocast and the
    cuDNN flags that the model runs with. In training mode, with gradients on, the gradients are timed too.
    `retune` sweeps each problem first. `progress` gets each problem, and whether a table had it.
    """
    training = module_of(model).training and torch.is_grad_enabled()
    found = record(model, example, training)
    uses = _uses(each for each in found if isinstance(each, Convolution))
    verdicts, entries = _trials(_distinct_calls(uses), training, retune, progress)

    layers, routes = [], dict[LayerCall, Route]()
    for problem, call, obstacle in uses:
        if obstacle or not call:
            layers.append(Layer(problem, reason=obstacle, advice=f"{BACKEND} takes it"))
            continue
        layers.append(layer := replace(verdicts[call.signature, problem.direction], problem=problem))
        route = routes.setdefault(call, _route(problem, call))
        if layer.switched:
            route.wins[problem.direction] = least_share(layer)
            route.tuning = route.tuning.joined(entries.get((problem, call.output.device)))
    for call, route in routes.items():  # only now, so that an error leaves the model as it was
        earlier = routes_of(call.layer) or _timed.get(call.layer, [])
        _timed[call.layer] = [*(each for each in earlier if each.signature != call.signature), route]
        set_routes(call.layer, _timed[call.layer])
    return Report(
        [each for each in layers if each.problem.direction == "forward"],
        [each for each in found if isinstance(each, Skipped)],
        [each for each in layers if each.problem.direction != "forward"],
    )


def restore(model: Any) -> None:
    """Give every switched layer back to PyTorch."""
    for module in module_of(model).modules():
        set_routes(module, [])
        _timed.pop(module, None)
