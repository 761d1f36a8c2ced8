"""Timing layers inside PyTorch, under the conditions that they meet in a model."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from statistics import median
from time import perf_counter
from typing import Any

import torch
from torch import nn

from convbench.cuda.driver import describe
from convbench.torch.report import Times

Forward = Callable[[Any, Any, Any], Any]  # of input, weight and bias

GRAPH_CALLS, GRAPH_ROUNDS = 8, 9
HOST_CALLS, HOST_ROUNDS = 5, 6


def _device_us(forwards: Sequence[Forward], x: Any, w: Any, bias: Any) -> list[float]:
    """In a CUDA graph, with weights that are not in the L2.

    A PyTorch kernel writes the input before each call, as the layer before would. So the input is in the L2 if it
    fits, and no launch overlaps another of convbench's. A graph of those kernels alone is subtracted.
    """
    weights = [w.new_empty_strided(w.shape, w.stride()) for _ in range(GRAPH_CALLS)]
    for weight in weights:
        memory_of(weight).copy_(memory_of(w))
    x_memory, stream, graphs = memory_of(x), torch.cuda.Stream(), []
    evictor = torch.empty(2 * describe(x.device.index).l2_bytes, dtype=torch.uint8, device=x.device)
    for forward in (*forwards, lambda *_: None):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # so that nothing is loaded or planned during the capture
            x_memory.neg_()
            forward(x, w, bias)
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], stream=stream, capture_error_mode="thread_local"):
            for weight in weights:
                x_memory.neg_()
                forward(x, weight, bias)
    *times_us, control_us = replay_us(graphs, GRAPH_ROUNDS, evictor.zero_)
    return [max(0.0, time_us - control_us) / GRAPH_CALLS for time_us in times_us]


def memory_of(tensor: Any) -> Any:
    """All of a tensor's storage, as one axis."""
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,))


def replay_us(graphs: Sequence[Any], rounds: int, before: Callable[[], object] = lambda: None) -> list[float]:
    """Each graph's median time. They take turns, after one round that does not count."""
    spans = []
    for graph in [*graphs] * (1 + rounds):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        before()
        start.record()
        graph.replay()
        end.record()
        spans.append((start, end))
    torch.cuda.synchronize()
    times_us = [1e3 * start.elapsed_time(end) for start, end in spans[len(graphs) :]]
    return [median(times_us[i :: len(graphs)]) for i in range(len(graphs))]


@cache
def _other_layers(device: Any) -> Callable[[], object]:
    """A small model on its input. Its weights are not drawn, as that would move the random generator."""
    with torch.inference_mode(False), torch.device("meta"):
        layers = nn.Sequential(nn.BatchNorm2d(8), nn.SiLU(), nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1))
        x = torch.zeros(1, 8, 4, 4, dtype=torch.float16, device=device)
        return partial(layers.half().to_empty(device=device).eval(), x)


def _host_us(works: Sequence[Callable[[], object]], device: Any) -> list[float]:
    """Other layers run between the calls, as in a model. In a tight loop Python would seem quicker than it is there."""
    times_us: list[list[float]] = [[] for _ in works]
    for _ in range(HOST_ROUNDS):
        for work, own_us in zip(works, times_us, strict=True):
            torch.cuda.synchronize()
            for _ in range(HOST_CALLS):
                _other_layers(device)()
                start = perf_counter()
                work()
                own_us.append(1e6 * (perf_counter() - start))
    return list(map(median, times_us))


def race(forwards: Sequence[Forward], tensors: Sequence[Any], calls: Sequence[Callable[[], object]]) -> list[Times]:
    """The GPU time of each function, and the host time of each call.

    The three tensors must each have a storage of their own. The first one's signs change.
    """
    with torch.cuda.device(tensors[0].device):
        hosts_us = _host_us(calls, tensors[0].device)
        return list(map(Times, _device_us(forwards, *tensors), hosts_us))
