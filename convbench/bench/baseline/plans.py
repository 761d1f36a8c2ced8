"""cuDNN's execution plans for a problem, through its frontend, on CuPy's memory and streams."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import cache
from typing import Any

import cupy as cp

from convbench.algorithms.instruments.sides import Sides
from convbench.bench.baseline.library import cudnn, cudnn_handle
from convbench.cuda.launcher import Addresses, Run
from convbench.plan.case import DEFAULT_SLOPE
from convbench.plan.layout import channels_first_strides
from convbench.plan.sizes import dense_strides
from convbench.problem import Axes, Problem

WORKSPACE_BYTES = 1 << 30

Note, Mode = cudnn.numerical_note, cudnn.heur_mode
DATA_TYPES = {
    "f16": cudnn.data_type.HALF,
    "bf16": cudnn.data_type.BFLOAT16,
    "f32": cudnn.data_type.FLOAT,
    "tf32": cudnn.data_type.FLOAT,
}
REFUSALS = (cudnn.cudnnGraphNotSupportedError, RuntimeError)
# cuDNN has no hardswish.
ACTIVATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "none": lambda _graph, y: y,
    "relu": lambda graph, y: graph.relu(y),
    "relu6": lambda graph, y: graph.relu(y, lower_clip=0.0, upper_clip=6.0),
    "leaky_relu": lambda graph, y: graph.leaky_relu(y, DEFAULT_SLOPE),
    "silu": lambda graph, y: graph.swish(y),
    "gelu": lambda graph, y: graph.gelu(y),
    "gelu_tanh": lambda graph, y: graph.gelu_approx_tanh(y),
    "sigmoid": lambda graph, y: graph.sigmoid(y),
    "tanh": lambda graph, y: graph.tanh(y),
}


class Fusion(StrEnum):
    PLAIN = "plain"
    FUSED = "fused"
    RESIDUAL_FIRST = "residual-first"  # before the bias, as cuDNN's precompiled fusions have it


def fusions_of(problem: Problem) -> list[Fusion]:
    """The graphs that hold the whole of its epilogue."""
    if problem.direction != "forward" or problem.activation not in ACTIVATIONS:
        return []
    return [Fusion.FUSED, Fusion.RESIDUAL_FIRST] if problem.residual == "before" and problem.bias else [Fusion.FUSED]


@cache
def workspace() -> Any:
    return cp.empty(WORKSPACE_BYTES, cp.uint8)


def _described(shape: Axes, layout: str) -> dict[str, list[int]]:
    """A shape as cuDNN wants it: channels second, and 1D as 2D of height 1."""
    outer, *spatial, channels = shape
    spatial = [1] * (2 - len(spatial)) + spatial
    strides_of = channels_first_strides if layout == "channels_first" else dense_strides
    outer_stride, *strides, channel_stride = strides_of((outer, *spatial, channels))
    return {"dim": [outer, channels, *spatial], "stride": [outer_stride, channel_stride, *strides]}


def end_padding(p: Problem) -> Axes:
    """cuDNN works out the windows from the image and its padding, and has no output padding.

    Of the paddings that give the right number, this is the nearest to that at the start: more plans take an even one.
    It is negative, which cuDNN does not take, where an output padding leaves a whole stride that no window reaches.
    """
    image, _, windows = (operand.shape[1:-1] for operand in Sides.of(p))
    ends = []
    for axis, start in enumerate(p.padding):
        least = (windows[axis] - 1) * p.stride[axis] + p.reach[axis] - image[axis] - start
        ends.append(min(max(start, least), least + p.stride[axis] - 1))
    return tuple(ends)


class CudnnPlans:
    """What cuDNN's heuristics offer for a problem, plain or fused, less any dbias. `names` has the best guess first."""

    def __init__(self, p: Problem, dtype: str, fusion: Fusion, modes: Iterable[Any], shunned: Iterable[Any]) -> None:
        fp32 = cudnn.data_type.FLOAT
        self._graph = graph = cudnn.pygraph(
            io_data_type=DATA_TYPES[dtype], intermediate_data_type=fp32, compute_data_type=fp32, handle=cudnn_handle()
        )
        self._bindings: list[tuple[Any, str]] = []

        shapes = {operand.role: operand.shape for operand in p.operands}

        def tensor(role: str) -> Any:
            broadcast = (1,) * (p.rank + 2 - len(shapes[role])) + shapes[role]
            self._bindings.append((graph.tensor(**_described(broadcast, p.layout)), role))
            return self._bindings[-1][0]

        def axes(values: Axes, unit: int) -> list[int]:
            return [unit] * (2 - p.rank) + list(values)

        sides, padding_end = Sides.of(p), end_padding(p)
        geometry = {
            "pre_padding": axes(p.padding, 0),
            "post_padding": axes(padding_end, 0),
            "stride": axes(p.stride, 1),
            "dilation": axes(p.dilation, 1),
        }
        if p.operation == "gather":
            y = graph.conv_fprop(image=tensor(sides.image.role), weight=tensor(sides.filter.role), **geometry)
        elif p.operation == "scatter":
            y = graph.conv_dgrad(loss=tensor(sides.windows.role), filter=tensor(sides.filter.role), **geometry)
        else:
            y = graph.conv_wgrad(image=tensor(sides.image.role), loss=tensor(sides.windows.role), **geometry)
        layout = _described(sides.result.shape, p.layout)
        y.set_dim(layout["dim"]).set_stride(layout["stride"])  # cuDNN cannot infer those of a gradient
        if fusion == Fusion.RESIDUAL_FIRST:
            y = graph.add(y, tensor("residual"))
        if fusion != Fusion.PLAIN:
            if p.bias:
                y = graph.bias(y, tensor("bias"))
            if p.residual == "before" and fusion == Fusion.FUSED:
                y = graph.add(y, tensor("residual"))
            y = ACTIVATIONS[p.activation](graph, y)
            if p.residual == "after":
                y = graph.add(y, tensor("residual"))
        y.set_output(True).set_dim(layout["dim"]).set_stride(layout["stride"])
        self._bindings.append((y, sides.result.role))

        self._indices = self._offered(modes, shunned) if min(padding_end) >= 0 else {}
        self.names = list(self._indices)

    def _offered(self, modes: Iterable[Any], shunned: Iterable[Any]) -> dict[str, int]:
        """Each plan's index, by its name."""
        graph, indices = self._graph, dict[str, int]()
        try:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans(list(modes))
            graph.deselect_numeric_notes(list(shunned))
            for index in range(graph.get_execution_plan_count()):
                indices.setdefault(graph.get_plan_name_at_index(index), index)
        except REFUSALS:
            pass
        return indices

    @classmethod
    def for_baseline(cls, problem: Problem, fusion: Fusion) -> "CudnnPlans":
        shunned = [Note.TENSOR_CORE] if problem.dtype == "f32" else []
        return cls(problem, problem.dtype, fusion, (Mode.A, Mode.B, Mode.FALLBACK), shunned)

    @classmethod
    def for_reference(cls, problem: Problem) -> "CudnnPlans":
        """Plain fp32 sums, without the epilogue."""
        shunned = Note.TENSOR_CORE, Note.FFT, Note.WINOGRAD, Note.DOWN_CONVERT_INPUTS, Note.REDUCED_PRECISION_REDUCTION
        return cls(problem, "f32", Fusion.PLAIN, (Mode.A, Mode.FALLBACK), shunned)

    def build(self, name: str) -> Run | None:
        """None if the plan is not on offer, does not build, or wants too much workspace."""
        try:
            index = self._indices[name]
            self._graph.build_plan_at_index(index)
            if self._graph.get_workspace_size_plan_at_index(index) > WORKSPACE_BYTES:
                return None
        except (KeyError, *REFUSALS):
            return None
        handle, scratch = cudnn_handle(), workspace().data.ptr

        def run(addresses: Addresses, stream: int) -> None:
            cudnn.set_stream(handle, stream)
            bound = {tensor: addresses[role] for tensor, role in self._bindings}
            self._graph.execute_plan_at_index(bound, scratch, index, handle=handle)

        return run
