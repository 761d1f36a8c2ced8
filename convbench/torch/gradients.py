"""Which gradients of a convolution a training step computes.

It is read from the graph that autograd builds. No backward pass runs, so none of the model's hooks for one does.
"""

import gc
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from convbench.formats.importers.imported import Skipped, in_direction
from convbench.library.arrays.torch_private import inside_autograd_function
from convbench.problem import Problem

_HIDDEN = "an autograd.Function, such as a reentrant checkpoint, hides its gradients"


@contextmanager
def autograd_on() -> Iterator[None]:
    with torch.inference_mode(False), torch.enable_grad():
        yield


class Gradients:
    """Of one call. `computed` is final after `note_live_graph`."""

    def __init__(self, layer: Problem, arguments: Mapping[str, Any], y: Any) -> None:
        self.computed: list[Problem | Skipped] = []
        self._needed: list[Problem | Skipped] = []
        self._hook: weakref.ref[Any] | None = None
        if y.grad_fn is None:
            if not torch.is_grad_enabled() and inside_autograd_function():
                self.computed = [Skipped(layer.name, _HIDDEN)]
            return
        x, w, bias = arguments["input"], arguments["weight"], arguments.get("bias")
        if x.requires_grad:
            self._needed.append(in_direction(layer, "dgrad"))
        if w.requires_grad:
            self._needed.append(in_direction(replace(layer, bias=bias is not None and bias.requires_grad), "wgrad"))

        def hook(_: Any) -> None:  # runs if the model calls for a backward pass itself
            self.computed = self._needed

        # With no batch axis y is a view, whose own node an in-place operator would replace.
        node = y.grad_fn if x.dim() == w.dim() else y.grad_fn.next_functions[0][0]
        node.register_prehook(hook)
        self._hook = weakref.ref(hook)  # it lives as long as the node

    def note_if_live(self) -> None:
        if self._hook and self._hook():
            self.computed = self._needed


def note_live_graph(calls: Iterable[Gradients | None]) -> None:
    """After the pass: a loss can depend only on what the model returned or kept, which keeps those nodes alive."""
    gc.collect()
    for gradients in filter(None, calls):
        gradients.note_if_live()
