"""Undoing what a forward pass does to a model, to its example and to the random generators."""

import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from operator import is_
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from convbench.library.arrays.torch import PLAIN
from convbench.library.arrays.torch_private import version, version_kept

IN_PLACE_OPERATORS = ("__setitem__", "__set__", "__ipow__", "__iand__", "__ior__", "__ixor__")  # others end in one `_`


def _parts(value: Any) -> Iterable[Any]:
    """What the search goes on to."""
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set | deque):
        return value
    if isinstance(value, torch.jit.ScriptModule):
        return [vars(value), *value.buffers()]
    if isinstance(value, torch.nn.Module | SimpleNamespace):
        return [vars(value)]
    # Python's and PyTorch's other objects, such as queues, loggers and data loaders, may be in use by other threads.
    package = str(type(value).__module__).partition(".")[0]
    foreign = package == "torch" or package in sys.stdlib_module_names or isinstance(value, type | ModuleType)
    return [] if foreign or isinstance(value, torch.Tensor) or not hasattr(value, "__dict__") else [vars(value)]


def _reachable(*roots: Any) -> list[Any]:
    found, waiting = dict[int, Any](), list(roots)
    while waiting:
        value = waiting.pop()
        if id(value) not in found:
            found[id(value)] = value
            waiting += _parts(value)
    return list(found.values())


def _same_objects(these: Iterable[Any], those: Iterable[Any]) -> bool:
    these, those = list(these), list(those)
    return len(these) == len(those) and all(map(is_, these, those))


@contextmanager
def _container_kept(container: Any) -> Iterator[None]:
    """One that did not change is not written: it may be read-only."""
    keys = list(container)
    values = list(container.values()) if isinstance(container, dict) else None
    try:
        yield
    finally:
        if not (_same_objects(container, keys) and (values is None or _same_objects(container.values(), values))):
            container.clear()
            if values is not None:
                for key, value in zip(keys, values, strict=True):
                    container[key] = value
            elif isinstance(container, set):
                container.update(keys)
            else:
                container.extend(keys)


def _is_plain_memory(tensor: Any) -> bool:
    return type(tensor) in PLAIN and tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)


@contextmanager
def _memory_kept(tensor: Any) -> Iterator[None]:
    """A plain tensor gets its place and its values back."""
    place = tensor.data
    elements = place[tuple(slice(None) if stride else slice(1) for stride in place.stride())]  # each of them once
    values = elements.clone()
    try:
        yield
    finally:
        if not tensor.is_set_to(place):
            tensor.data = place
        if not torch.equal(elements, values):  # the memory may be read-only
            with torch.inference_mode(elements.is_inference()):
                elements.copy_(values)


@contextmanager
def _opaque_tensor_kept(tensor: Any) -> Iterator[None]:
    """A sparse, quantised or nested tensor, or one of a subclass, which may have no way to compare values."""
    values, version_before = tensor.detach().clone(), version(tensor)
    try:
        yield
    finally:
        if version(tensor) != version_before:
            with torch.no_grad():
                tensor.copy_(values)


@contextmanager
def _leaf_kept(tensor: Any) -> Iterator[None]:
    """Its gradient is set aside, so that a backward pass cannot add to it, and it joins no graph for good."""
    gradient, required = tensor.grad, tensor.requires_grad
    tensor.grad = None
    try:
        yield
    finally:
        if not tensor.is_leaf:
            with suppress(RuntimeError):  # a view cannot be detached in place
                tensor.detach_()
        if tensor.is_leaf and tensor.requires_grad != required:
            tensor.requires_grad_(required)
        tensor.grad = gradient


@contextmanager
def _array_kept(array: Any) -> Iterator[None]:
    values = array.copy()
    try:
        yield
    finally:
        array[...] = values


def _keep(value: Any, undo: ExitStack) -> None:
    """Have `undo` put this one object back as it is now."""

    def keep_state(read: Callable[[], Any], write: Callable[[Any], Any]) -> None:
        undo.callback(write, read())

    if isinstance(value, dict | list | set | deque):
        undo.enter_context(_container_kept(value))
    elif isinstance(value, torch.Tensor) and not value.is_meta:
        if not value.is_inference():
            undo.enter_context(version_kept(value))
        if _is_plain_memory(value):
            undo.enter_context(_memory_kept(value))
        elif not value.is_inference():
            undo.enter_context(_opaque_tensor_kept(value))
    elif isinstance(value, torch.jit.ScriptModule):
        for name, buffer in value.named_buffers(recurse=False):
            undo.callback(setattr, value, name, buffer)
    elif type(value) is np.ndarray and value.flags.writeable:
        undo.enter_context(_array_kept(value))
    elif isinstance(value, torch.Generator | np.random.RandomState):
        keep_state(value.get_state, value.set_state)
    elif isinstance(value, np.random.Generator):
        undo.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
    elif type(value) is random.Random:
        keep_state(value.getstate, value.setstate)


class _ParameterKeeper(TorchFunctionMode):  # type: ignore[misc]
    """Keeps a parameter just before it is first written. A copy of them all might not fit in memory."""

    def __init__(self, parameters: Iterable[Any], undo: ExitStack) -> None:
        super().__init__()
        self._undo = undo
        self._by_storage: dict[int, list[Any]] = {}
        for parameter in filter(_is_plain_memory, parameters):
            self._by_storage.setdefault(parameter.untyped_storage().data_ptr(), []).append(parameter)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in _written(getattr(func, "__name__", ""), args, kwargs or {}):
            if isinstance(tensor, torch.Tensor) and _is_plain_memory(tensor):
                with suppress(NotImplementedError):  # torch.func's wrappers have no storage
                    for parameter in self._by_storage.pop(tensor.untyped_storage().data_ptr(), ()):
                        _keep(parameter, self._undo)
        return func(*args, **(kwargs or {}))


def _written(function: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments that a call may write to, by PyTorch's conventions."""
    function = function.partition(".")[0]  # an operator is named like `add_.Tensor`
    in_place = function in IN_PLACE_OPERATORS or (function.endswith("_") and not function.endswith("__"))
    if in_place or kwargs.get("inplace") or kwargs.get("max_norm") is not None or "out" in kwargs:
        return _reachable(args, kwargs)
    return []


@contextmanager
def preserved(model: Any, example: Any) -> Iterator[None]:
    """Afterwards the attributes, containers, tensors and generators that these two hold are as they were.

    So are PyTorch's, NumPy's and Python's global generators.
    """
    reachable = _reachable(model, example)
    parameters = {id(parameter): parameter for parameter in model.parameters()}
    gpus = {value.device.index for value in reachable if isinstance(value, torch.Tensor) and value.is_cuda}
    with torch.random.fork_rng(gpus), ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))
        for value in reachable:
            if id(value) not in parameters:
                _keep(value, undo)
        with _ParameterKeeper(parameters.values(), undo):
            yield


@contextmanager
def gradients_preserved(model: Any, example: Any) -> Iterator[None]:
    """To go around `preserved`, for a pass with autograd on."""
    with ExitStack() as undo:
        for value in _reachable(model, example):
            if isinstance(value, torch.Tensor) and value.is_leaf:
                undo.enter_context(_leaf_kept(value))
        yield
