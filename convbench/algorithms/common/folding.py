"""The simplest problem that computes the same thing on the same memory.

A patch embedding becomes a product over long rows, a strided 1x1 filter a plain one on a view, a 1x3x3 filter a 2D one,
and overlapping frames of a signal a short filter over many channels. That lengthens TMA's rows, and lifts its limit on
the stride.
"""

from dataclasses import dataclass, replace
from math import gcd

from convbench.plan.case import Case
from convbench.plan.launch import MAX_TRAVERSAL_STRIDE
from convbench.plan.layout import Placement
from convbench.plan.scatter import Scatter, ScatterAxis
from convbench.plan.sizes import dense_strides
from convbench.problem import MAX_EXTENT, Axes, Problem

SHORT_ROW_BYTES = 64


@dataclass
class _Axis:
    size: int
    out: int
    pitch: int  # the input's stride in memory
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    padding_end: int = 0

    @property
    def unpadded(self) -> bool:
        return self.padding == 0 and (self.out - 1) * self.stride + (self.taps - 1) * self.dilation < self.size

    @property
    def plain(self) -> bool:
        """Whether each output reads the one input at its own position."""
        return self.taps == self.stride == 1 and self.unpadded

    def as_plain(self) -> "_Axis":
        return _Axis(self.out, self.out, self.pitch * self.stride)

    def in_blocks(self, block: int) -> "_Axis":
        size, taps, stride = self.size // block, self.taps // block, self.stride // block
        padding_end = (self.size + self.padding_end) // block - size
        return _Axis(size, self.out, self.pitch * block, taps, stride, 1, self.padding // block, padding_end)

    def absorbs(self, inner: "_Axis") -> bool:
        """Join a plain axis with the plain one inside it, if they are one run in memory."""
        joinable = self.size == 1 or inner.size == 1 or self.pitch == inner.size * inner.pitch
        if not (self.plain and inner.plain and joinable and self.size * inner.size <= MAX_EXTENT):
            return False
        self.pitch = inner.pitch if inner.size > 1 else self.pitch
        self.size = self.out = self.size * inner.size
        return True


def folded(case: Case) -> Case:
    """The case's first group, as a problem of its own."""
    p = case.problem
    if case.phases > 1:
        return _on_same_memory(case, replace(p, groups=1, in_channels=case.group_in, out_channels=case.group_out))
    batch_pitch, *pitches, _ = case.layout["x"].strides
    if "x" in case.planes:  # then the pixels of one image do not run on into the next
        batch_pitch = 0
    fields = (p.size, p.out_size, pitches, p.kernel, p.stride, p.dilation, p.padding, p.padding_end)
    axes = [_Axis(*values) for values in zip(*fields, strict=True)]

    # From the innermost axis out, taps that are contiguous and that no two outputs share are more channels.
    channels = case.group_in
    for index, axis in reversed(list(enumerate(axes))):
        disjoint = axis.dilation == 1 and (axis.stride >= axis.taps or axis.out == 1)
        contiguous = axis.pitch == channels and all(inner.taps == 1 for inner in axes[index + 1 :])
        contiguous &= not case.scatter  # whose weights have their taps between the input and the output channels
        if axis.unpadded and (axis.taps == 1 or (disjoint and contiguous)):
            channels *= axis.taps
            axes[index] = axis.as_plain()

    # Where windows overlap along the innermost axis, blocks that they all take whole or not at all are more channels.
    last = axes[-1]
    worthwhile = channels * case.element_bytes < SHORT_ROW_BYTES or last.stride > MAX_TRAVERSAL_STRIDE
    if worthwhile and last.dilation == 1 and last.pitch == channels:
        block = gcd(last.stride, last.taps, last.padding, 0 if last.unpadded else last.size)
        channels, axes[-1] = channels * block, last.in_blocks(block)

    # Disjoint windows on the outermost axis are more samples.
    batch, first = _Axis(p.batch, p.batch, batch_pitch), axes[0]
    disjoint = first.unpadded and first.dilation == 1 and first.stride >= first.taps
    if first.stride > MAX_TRAVERSAL_STRIDE and disjoint and batch.absorbs(first.as_plain()):
        axes[0] = _Axis(first.taps, 1, first.pitch, first.taps)

    joined = [batch]
    for axis in axes:
        if not (joined[-1].absorbs(axis) or (axis.plain and axis.size == 1)):
            joined.append(axis)
    batch, *axes = joined if len(joined) > 1 else [_Axis(1, 1, batch.size * batch.pitch), batch]

    problem = replace(
        p,
        groups=1,
        batch=batch.size,
        in_channels=channels,
        out_channels=case.group_out,
        size=tuple(axis.size for axis in axes),
        kernel=tuple(axis.taps for axis in axes),
        stride=tuple(axis.stride for axis in axes),
        dilation=tuple(axis.dilation for axis in axes),
        padding=tuple(axis.padding for axis in axes),
        padding_end=tuple(axis.padding_end for axis in axes),
    )
    result = _on_same_memory(case, problem, (batch.pitch, *(axis.pitch for axis in axes), 1))
    if case.scatter:
        result.scatter = Scatter(*map(ScatterAxis, result.out, result.taps))
    return result


def _on_same_memory(case: Case, problem: Problem, x_strides: Axes = ()) -> Case:
    layout = {}
    for role, _, shape, _ in problem.operands:
        strides, alignment_bytes = case.layout[role]
        if role == "x":
            layout[role] = Placement(x_strides or strides, alignment_bytes)
        elif role in ("w", "dw"):
            layout[role] = Placement(dense_strides(shape), alignment_bytes)
        elif role != "bias":
            layout[role] = Placement.pitched(shape, strides[-2], alignment_bytes)
    return case.derived(problem, layout)
