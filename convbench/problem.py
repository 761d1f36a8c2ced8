"""What to compute: a convolution's shape, its checks, and its cost in FLOPs and bytes. Knows no GPU."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from math import ceil, gcd, prod
from typing import Any, ClassVar, NamedTuple

from convbench.problem_values import MAX_EXTENT, Axes, PerAxis, ProblemError, flag, is_list, per_axis, whole, word

__all__ = [
    "AXIS_FIELDS",
    "ELEMENT_BYTES",
    "FIELDS",
    "FLAG_FIELDS",
    "MAX_EXTENT",
    "SHAPE_FIELDS",
    "VARIANT_DEFAULTS",
    "Axes",
    "Operand",
    "PerAxis",
    "Problem",
    "ProblemError",
    "axes_text",
]

ELEMENT_BYTES = {"f16": 2, "bf16": 2, "f32": 4, "tf32": 4}
# What sets a problem apart from a plain forward convolution. `output_padding` comes with `transposed`.
VARIANT_DEFAULTS: dict[str, Any] = {
    "direction": "forward",
    "transposed": False,
    "activation": "none",
    "residual": "none",
    "layout": "channels_last",
}


def axes_text(axes: Axes) -> str:
    """(3, 3) as `3x3`."""
    return "x".join(map(str, axes))


def _named_padding(name: str, size: Axes, reach: Axes, stride: Axes) -> tuple[Axes, Axes]:
    """`same` gives ceil(size / stride) outputs and puts an odd element at the end, as TensorFlow and ONNX do."""
    if name.lower() not in ("same", "valid"):
        raise ProblemError("padding", f"expected numbers, 'same' or 'valid'; got {name!r}")
    totals = [
        max(0, (extent - 1) // step * step + span - extent) if name.lower() == "same" else 0
        for extent, span, step in zip(size, reach, stride, strict=True)
    ]
    return tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)


class Operand(NamedTuple):
    """A tensor that a problem reads or writes."""

    role: str
    dtype: str
    shape: Axes
    written: bool = False

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype]


@dataclass(frozen=True, init=False)
class Problem:
    """A layer that convolves x[N, *size, C] with w[K, *kernel, C / groups] into y[N, *out_size, K].

    `direction` says whether to compute y or a gradient. A transposed layer has w[C, *kernel, K / groups], and its
    padding is cut from y. Shapes are written channels last, whatever the `layout` in memory.

    Problems are equal when they compute the same thing: `name` and `count` do not take part.
    """

    dtype: str
    batch: int
    in_channels: int
    out_channels: int
    size: Axes
    kernel: Axes
    stride: Axes
    padding: Axes
    padding_end: Axes
    dilation: Axes
    groups: int
    bias: bool
    direction: str
    transposed: bool
    output_padding: Axes
    activation: str
    residual: str
    layout: str
    name: str = field(compare=False)
    count: int = field(compare=False)
    least_padding: ClassVar[int] = 0

    def __init__(
        self,
        *,
        in_channels: int,
        out_channels: int,
        size: Sequence[int],
        kernel: PerAxis,
        dtype: str = "f16",
        batch: int = 1,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        padding_end: PerAxis | None = None,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = False,
        direction: str = "forward",
        transposed: bool = False,
        output_padding: PerAxis = 0,
        activation: str = "none",
        residual: str = "none",
        layout: str = "channels_last",
        name: str = "",
        count: int = 1,
    ) -> None:
        if not is_list(size) or not 1 <= len(size) <= 3:
            raise ProblemError("size", f"expected the extents of one to three axes, got {size!r}")
        rank, values = len(size), vars(self)
        if isinstance(output_padding, tuple) and set(output_padding) == {0}:
            output_padding = 0  # so that `replace` can change the rank without naming it
        values.update(
            dtype=word("dtype", dtype),
            batch=whole("batch", batch),
            in_channels=whole("in_channels", in_channels),
            out_channels=whole("out_channels", out_channels),
            size=per_axis("size", size, rank),
            kernel=per_axis("kernel", kernel, rank),
            stride=per_axis("stride", stride, rank),
            dilation=per_axis("dilation", dilation, rank),
            groups=whole("groups", groups),
            bias=flag("bias", bias),
            direction=word("direction", direction),
            transposed=flag("transposed", transposed),
            output_padding=per_axis("output_padding", output_padding, rank, 0),
            activation=word("activation", activation),
            residual=word("residual", residual),
            layout=word("layout", layout),
            count=whole("count", count),
        )
        if isinstance(padding, str):
            if transposed and padding.lower() == "same":
                raise ProblemError("padding", "a transposed layer takes numbers, as in PyTorch, and not 'same'")
            padding, implied_end = _named_padding(padding, self.size, self.reach, self.stride)
            if padding_end is not None:
                raise ProblemError("padding_end", "cannot be given with 'same' or 'valid' padding")
            padding_end = implied_end
        values.update(
            padding=per_axis("padding", padding, rank, self.least_padding),
            padding_end=per_axis(
                "padding_end", padding if padding_end is None else padding_end, rank, self.least_padding
            ),
        )
        self._check()
        values.update(name=name or self.summary)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle may be older than a field, which then takes its default."""
        Problem.__init__(self, **{name: state[name] for name in FIELDS if name in state})

    def _check(self) -> None:
        for name, channels in (("in_channels", self.in_channels), ("out_channels", self.out_channels)):
            if channels % self.groups:
                raise ProblemError("groups", f"{self.groups} does not divide {name} ({channels})")
        for name in ("activation", "residual"):
            if self.direction != "forward" and getattr(self, name) != "none":
                raise ProblemError(name, f"is only for the forward direction, and this is {self.direction}")
        if self.transposed:
            self._check_transposed_axes()
        else:
            self._check_axes()
        if (weights := prod(self.w_shape[1:])) > MAX_EXTENT:
            raise ProblemError("kernel", f"a filter may hold at most {MAX_EXTENT} weights, this one has {weights}")

    def _check_axes(self) -> None:
        if any(self.output_padding):
            raise ProblemError("output_padding", "is only for a transposed layer")
        for axis, (extent, span) in enumerate(zip(self._padded_size, self.reach, strict=True)):
            if span > extent:
                raise ProblemError(
                    "kernel",
                    f"the filter does not fit on axis {axis}: {self.kernel[axis]} taps with dilation "
                    f"{self.dilation[axis]} span {span} elements, and the padded input has {extent}",
                )
            if extent > MAX_EXTENT:
                raise ProblemError("padding", f"axis {axis} is longer than {MAX_EXTENT} once padded")

    def _check_transposed_axes(self) -> None:
        for axis, extent in enumerate(self._uncut_size):
            extra, stride, dilation = self.output_padding[axis], self.stride[axis], self.dilation[axis]
            if extra >= max(stride, dilation):
                raise ProblemError(
                    "output_padding",
                    f"must be under the stride ({stride}) or the dilation ({dilation}) of axis {axis}, got {extra}",
                )
            if self.out_size[axis] < 1:
                raise ProblemError("padding", f"cuts away all {extent} outputs of axis {axis}")
            if extent > MAX_EXTENT:
                raise ProblemError("size", f"axis {axis} of the output is longer than {MAX_EXTENT}")

    @property
    def _padded_size(self) -> Axes:
        return tuple(map(sum, zip(self.size, self.padding, self.padding_end, strict=True)))

    @property
    def _uncut_size(self) -> Axes:
        """Of a transposed layer's output, before the padding is cut from it."""
        axes = zip(self.size, self.stride, self.reach, self.output_padding, strict=True)
        return tuple((extent - 1) * step + span + extra for extent, step, span, extra in axes)

    @property
    def rank(self) -> int:
        return len(self.size)

    @cached_property
    def reach(self) -> Axes:
        """How many elements the dilated filter spans on each axis."""
        return tuple((taps - 1) * gap + 1 for taps, gap in zip(self.kernel, self.dilation, strict=True))

    @cached_property
    def out_size(self) -> Axes:
        """Of y, in every direction."""
        if self.transposed:
            cuts = zip(self._uncut_size, self.padding, self.padding_end, strict=True)
            return tuple(extent - start - end for extent, start, end in cuts)
        axes = zip(self._padded_size, self.reach, self.stride, strict=True)
        return tuple((extent - span) // step + 1 for extent, span, step in axes)

    @property
    def x_shape(self) -> Axes:
        return self.batch, *self.size, self.in_channels

    @property
    def w_shape(self) -> Axes:
        if self.transposed:
            return self.in_channels, *self.kernel, self.out_channels // self.groups
        return self.out_channels, *self.kernel, self.in_channels // self.groups

    @property
    def y_shape(self) -> Axes:
        return self.batch, *self.out_size, self.out_channels

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """Layouts, buffers, cuDNN's tensors and the traffic all follow from this list."""
        x, w, y, bias = self.x_shape, self.w_shape, self.y_shape, (self.out_channels,)
        if self.direction == "dgrad":
            read, written = {"dy": y, "w": w}, {"dx": x}
        elif self.direction == "wgrad":
            read, written = {"x": x, "dy": y}, {"dw": w}
            if self.bias:
                written["dbias"] = bias
        else:
            read, written = {"x": x, "w": w}, {"y": y}
            if self.bias:
                read["bias"] = bias
            if self.residual != "none":
                read["residual"] = y
        return tuple(
            Operand(role, "f32" if role == "dbias" else self.dtype, shape, role in written)
            for role, shape in (read | written).items()
        )

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype]

    @cached_property
    def pixels(self) -> int:
        """Positions of y in the whole batch: the rows of the forward matrix product."""
        return self.batch * prod(self.out_size)

    @property
    def key(self) -> list[Any]:
        """All that equality goes by, to sort on or to store under."""
        return [getattr(self, name) for name in SHAPE_FIELDS]

    @property
    def has_epilogue(self) -> bool:
        return self.bias or self.activation != "none" or self.residual != "none"

    @property
    def precision(self) -> str:
        """f16 and bf16 run the same instructions at the same rate."""
        return "f16" if self.dtype == "bf16" else self.dtype

    @property
    def tuning_key(self) -> Hashable:
        """Equal for problems that one tuning serves: those that differ only in their epilogue, or as f16 and bf16."""
        return self.precision, *(getattr(self, name) for name in _TUNED_FIELDS)

    @property
    def kind(self) -> str:
        """What decides which kernels compete for the problem."""
        if self.groups > 1:
            return "depthwise" if self.groups == self.in_channels else "grouped"
        if self.in_channels % 8 or self.out_channels % 8:
            return "thin"
        return "pointwise" if prod(self.kernel) == 1 else "dense"

    @property
    def _sides(self) -> tuple[Axes, Axes]:
        """The shapes of x and y: first the one that the filter slides over, then the one with a position a window."""
        return (self.y_shape, self.x_shape) if self.transposed else (self.x_shape, self.y_shape)

    @property
    def operation(self) -> str:
        """What a kernel has to do. A transposed layer is a plain one with x and y changing places.

        `gather` gives a position for each window, `scatter` the tensor that the filter slides over, and `wgrad` the
        gradient of the filter.
        """
        if self.direction == "wgrad":
            return "wgrad"
        return "scatter" if self.direction == ("forward" if self.transposed else "dgrad") else "gather"

    @cached_property
    def depth(self) -> int:
        """The most products that are summed into one element of the result."""
        *windows, channels = self._sides[1]
        if self.direction == "wgrad":
            return prod(windows)
        if self.operation == "scatter":
            # Of an axis's taps, one in every stride / gcd(stride, dilation) lands on a given element.
            axes = zip(self.kernel, self.stride, self.dilation, strict=True)
            landing = (ceil(taps / (step // gcd(step, gap))) for taps, step, gap in axes)
            return channels // self.groups * prod(landing)
        return prod(self.w_shape[1:])

    @cached_property
    def flops(self) -> int:
        """Each weight meets each window once, in every direction."""
        return 2 * prod(self._sides[1][:-1]) * prod(self.w_shape)

    @property
    def operand_bytes(self) -> int:
        return sum(operand.elements * operand.element_bytes for operand in self.operands)

    @cached_property
    def traffic_bytes(self) -> int:
        """The fewest bytes to move: each operand once, less the input that a stride steps over."""
        every_operand = self.operand_bytes
        if self.operation == "scatter":  # what the stride steps over is written all the same
            return every_operand
        if self.transposed and self.direction == "wgrad" and self.bias:  # dbias sums all of dy
            return every_operand
        (batch, *size, channels), (_, *windows, _) = self._sides
        covered = (min(extent, count * taps) for extent, count, taps in zip(size, windows, self.kernel, strict=True))
        return every_operand - self.element_bytes * batch * channels * (prod(size) - prod(covered))

    @property
    def variant(self) -> str:
        """What sets it apart from a plain forward convolution, such as `relu residual_before`. May be empty."""
        changed = (name for name, default in VARIANT_DEFAULTS.items() if getattr(self, name) != default)
        spelt_out = {"transposed": "transposed", "residual": f"residual_{self.residual}"}
        return " ".join(spelt_out.get(name) or getattr(self, name) for name in changed)

    @property
    def summary(self) -> str:
        """All of it in a few words, such as `f16 n32 64-64 56x56 k3x3 p1x1`. Unequal problems read differently."""
        return f"{self.dtype} n{self.batch} {self.shape_text} {self.variant}".rstrip()

    @property
    def shape_text(self) -> str:
        """The layer's channels, size and filter."""
        optional = (
            (f"s{axes_text(self.stride)}", max(self.stride) > 1),
            (f"p{axes_text(self.padding)}", any(self.padding)),
            (f"e{axes_text(self.padding_end)}", self.padding_end != self.padding),
            (f"o{axes_text(self.output_padding)}", any(self.output_padding)),
            (f"d{axes_text(self.dilation)}", max(self.dilation) > 1),
            (f"g{self.groups}", self.groups > 1),
            ("bias", self.bias),
        )
        channels = f"{self.in_channels}-{self.out_channels}"
        words = [channels, axes_text(self.size), f"k{axes_text(self.kernel)}"]
        return " ".join([*words, *(text for text, present in optional if present)])


SHAPE_FIELDS = tuple(each.name for each in fields(Problem) if each.compare)
FIELDS = ("name", "count", *SHAPE_FIELDS)
AXIS_FIELDS = tuple(each.name for each in fields(Problem) if each.type is Axes)
FLAG_FIELDS = tuple(each.name for each in fields(Problem) if each.type is bool)
# Every field separates tunings, unless it is named here. The precision stands for the dtype.
_TUNED_FIELDS = tuple(name for name in SHAPE_FIELDS if name not in ("dtype", "bias", "activation", "residual"))
