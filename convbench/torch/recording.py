"""The convolutions that a model really calls, found by running it once."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from types import MethodType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from convbench.errors import InputError
from convbench.formats.importers.imported import Imported, Skipped, Unsupported
from convbench.plan.sizes import CHUNK_BYTES
from convbench.problem import Problem, ProblemError
from convbench.torch.calls import call_problem, is_convolution, layout_of, named
from convbench.torch.dataflow import Dataflow, Value
from convbench.torch.eager.switch import customisation
from convbench.torch.fusion import fused
from convbench.torch.gradients import Gradients, autograd_on, note_live_graph
from convbench.torch.preservation import gradients_preserved, preserved
from convbench.torch.settings import (
    LAYERS,
    Signature,
    TensorSpec,
    class_method,
    convolving_method,
    has_plain_forward,
    pytorchs_forward,
    signature,
)


@dataclass(frozen=True)
class LayerCall:
    """How one of PyTorch's own layers was called, and what it gave."""

    layer: Any
    signature: Signature
    inputs: tuple[TensorSpec, TensorSpec, TensorSpec | None]
    output: TensorSpec
    autocast: Any  # its dtype, if it was on
    aligned: bool


@dataclass(frozen=True)
class Convolution:
    problem: Problem  # named after the module that called it
    caller: Any  # that module
    call: LayerCall | None = None
    output: Value | None = None  # if its readers were followed
    gradients: Gradients | None = None  # in a training step


class _Recorder(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, dataflow: Dataflow | None, training: bool) -> None:
        super().__init__()
        self._dataflow, self._training = dataflow, training
        self.found: list[Convolution | Skipped] = []
        self._running: list[tuple[str, Any]] = []  # modules, each with its name

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        function = getattr(func, "__name__", "").partition(".")[0]  # an operator is named like `conv2d.default`
        if self._dataflow:
            self._dataflow.note_function(function, args)
        if is_convolution(function):
            self._note(function, named(function, args, kwargs or {}), result)
        return result

    def _note(self, function: str, arguments: Mapping[str, Any], result: Any) -> None:
        where, caller = self._running[-1] if self._running else (function, None)
        try:
            problem = call_problem(where, function, arguments, result)
        except (Unsupported, ProblemError) as reason:
            self.found.append(Skipped(where, str(reason)))
            return
        x, y = TensorSpec.of(arguments["input"]), TensorSpec.of(result)
        problem = replace(problem, layout=layout_of(problem.rank, x, y))
        output = self._dataflow.follow(result) if self._dataflow else None
        gradients = Gradients(problem, arguments, result) if self._training else None
        self.found.append(Convolution(problem, caller, output=output, gradients=gradients))

    def _layer_call(self, layer: Any, x: Any, w: Any, bias: Any) -> Any:
        """In place of the `convolving_method` of a layer that is not customised, be it switched or not."""
        y = pytorchs_forward(layer, x, w, bias)
        if self.found and isinstance(self.found[-1], Convolution):
            inputs = TensorSpec.of(x), TensorSpec.of(w), None if bias is None else TensorSpec.of(bias)
            cast = torch.is_autocast_enabled(x.device.type) if not x.is_meta else False
            aligned = not any(each.storage_offset() * each.itemsize % CHUNK_BYTES for each in (x, w))
            called = signature(layer, x, w, bias)
            call = LayerCall(layer, called, inputs, TensorSpec.of(y), y.dtype if cast else None, aligned)
            self.found[-1] = replace(self.found[-1], call=call)
        return y

    def _transposed_call(self, layer: Any, input: Any, output_size: Any = None) -> Any:
        if not has_plain_forward(layer, output_size):
            return class_method(layer)(layer, input, output_size)
        return self._layer_call(layer, input, layer.weight, layer.bias)

    def _leave(self, *_: Any) -> None:
        self._running.pop()

    @contextmanager
    def watching(self, name: str, module: Any) -> Iterator[None]:
        if isinstance(module, torch.jit.ScriptModule):
            if not any(isinstance(each, Skipped) and name.startswith(f"{each.where}.") for each in self.found):
                self.found.append(Skipped(name, "TorchScript hides its calls"))
            yield
            return
        if isinstance(module, LAYERS) and not customisation(module):
            stand_in = self._transposed_call if module.transposed else self._layer_call
            vars(module)[convolving_method(module)] = partial(stand_in, module)  # until `preserved` ends
        with (
            module.register_forward_pre_hook(lambda *_: self._running.append((name, module))),
            module.register_forward_hook(self._leave, always_call=True),
        ):
            yield


def module_of(model: Any) -> Any:
    """The module that it is, or that it is a method of."""
    module = model.__self__ if isinstance(model, MethodType) else model
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"expected a torch.nn.Module or a method of one, got a {type(module).__name__}")
    return module


def record(forward: Any, example: Any, training: bool, dataflow: Dataflow | None = None) -> list[Convolution | Skipped]:
    """Every convolution of one forward pass, in order. It leaves nothing changed: see `preserved`."""
    model = module_of(forward)
    if any(map(torch.nn.parameter.is_lazy, chain(model.parameters(), model.buffers()))):
        raise InputError("the model has lazy parameters, which a run would create: call it once first")
    args, kwargs = ((), example) if isinstance(example, Mapping) else (example, {})
    recorder = _Recorder(dataflow, training)
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        if training:
            stack.enter_context(gradients_preserved(model, example))
        stack.enter_context(preserved(model, example))
        stack.callback(torch.clear_autocast_cache)  # casts made without grad would cut a later pass's gradients
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        for name, module in model.named_modules():
            stack.enter_context(recorder.watching(name or type(model).__name__, module))
        with autograd_on() if training else nullcontext(), recorder, dataflow.watching() if dataflow else nullcontext():
            outputs = forward(*(args if isinstance(args, tuple) else (args,)), **kwargs)
        # These two look at what is still alive: the outputs, and whatever the modules stored.
        if dataflow:
            dataflow.note_survivors()
        if training:
            note_live_graph(each.gradients for each in recorder.found if isinstance(each, Convolution))
        del outputs
    return recorder.found


def problems(model: Any, example: Any, *, fuse: bool = False, training: bool = False) -> Imported:
    """The convolutions that `model` runs on `example`: one argument, a tuple of them, or a dict of keywords.

    `model` is a module or a method of one. Needs no GPU. Call it under the autocast and TF32 flags that it runs with.
    With `fuse`, a problem takes in the BatchNorm, add and activation that follow it, where nothing else reads the
    value between. With `training`, each is followed by the gradients that a backward pass would compute for it.
    """
    found = record(model, example, training, Dataflow() if fuse else None)
    convolutions = [each for each in found if isinstance(each, Convolution)]
    with_outputs = [(each.problem, each.output) for each in convolutions if each.output]
    forwards = fused(with_outputs) if fuse else [each.problem for each in convolutions]
    listed: list[Problem | Skipped] = [each for each in found if isinstance(each, Skipped)]
    for forward, convolution in zip(forwards, convolutions, strict=True):
        listed += [forward, *(convolution.gradients.computed if convolution.gradients else ())]
    return Imported.of(listed)
