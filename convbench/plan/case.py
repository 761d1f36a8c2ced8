"""A problem as a kernel meets it: on a device, with its operands laid out in memory."""

from collections.abc import Iterable
from copy import copy
from functools import cached_property, lru_cache
from math import gcd, prod
from typing import NamedTuple

from convbench.device import Device
from convbench.errors import InputError
from convbench.plan.layout import Layout, Placement, Planes, dense_layout
from convbench.plan.scatter import Scatter
from convbench.plan.sizes import CHUNK_BYTES
from convbench.plan.structs import Pointer
from convbench.problem import Operand, Problem

# For what follows from a case and a configuration: it is needed to list it, and again for its estimate.
remembered = lru_cache(maxsize=256)


class Refusal(InputError):
    """A kernel, or one configuration of it, cannot run a case. The message says why."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


DEFAULT_SLOPE = 0.01  # PyTorch's


class Extras(NamedTuple):
    """What a library call may add to its problem's epilogue. None of it bears on the tuning."""

    scale_dtype: str | None = None  # None where there is no scale
    bias_dtype: str | None = None  # None for the problem's
    negative_slope: float = DEFAULT_SLOPE


NO_EXTRAS = Extras()


class Case:
    """Its per-axis fields are (depth, height, width): a lower rank gains leading axes of extent 1.

    An operand that `layout` leaves out is dense and aligned. The kernels take contiguous channels, an output and a
    residual whose pixels lie one pitch apart, and dense weights, scale and bias. In a weight gradient the pixels
    of both inputs lie one pitch apart. Any operand may also lie as `planes`, the weights only densely: see
    channels_first.py.
    """

    # A kernel sees a case in its plain form (plain_form.py), which says whose addresses these are.
    x, w, y = Pointer("x"), Pointer("w"), Pointer("y")
    scatter: Scatter | None = None  # if so, `problem` is its first phase

    def __init__(
        self,
        problem: Problem,
        device: Device,
        layout: Layout | None = None,
        exhaustive: bool = False,
        extras: Extras = NO_EXTRAS,
    ) -> None:
        self.problem, self.device, self.extras = problem, device, extras
        self._source: Case | None = None
        dense = dense_layout(problem)
        self.layout = dense | (layout or {})
        self.is_dense = all(self.layout[role] == placement for role, placement in dense.items())
        tensors = (each for each in problem.operands if len(each.shape) > 1)
        self.planes = {role: found for role, _, shape, _ in tensors if (found := Planes.of(shape, self.layout[role]))}
        # Guesses keep the list of candidates short: at their time, and at their registers. They bar none: an
        # exhaustive case lists all that are legal, and only the compiler says which of those spill.
        self.skips_slow = self.skips_cramped = not exhaustive

        ones, zeros = (1,) * (3 - problem.rank), (0,) * (3 - problem.rank)
        self.size, self.out, self.taps = ones + problem.size, ones + problem.out_size, ones + problem.kernel
        self.stride, self.dilation = ones + problem.stride, ones + problem.dilation
        self.padding, self.reach = zeros + problem.padding, ones + problem.reach
        self.group_in, self.group_out = problem.in_channels // problem.groups, problem.out_channels // problem.groups
        self.element_bytes = problem.element_bytes
        # The stride of an axis of extent 1 is never applied, so it must not count against alignment.
        x_axes = zip(self.placement("x").strides[:-1], problem.x_shape, strict=False)
        batch_stride, *strides = (stride if extent > 1 else 0 for stride, extent in x_axes)
        self.x_batch_stride, self.x_strides = batch_stride, (*zeros, *strides)
        self.y_pitch = self.placement("y").strides[-2]
        self.residual_pitch = self.layout["residual"].strides[-2] if "residual" in dense else 0

    def placement(self, role: str) -> Placement:
        """Of x, w or y, or of the gradient that takes its place."""
        return self.layout.get(role) or self.layout[f"d{role}"]

    def _vector(self, role: str, multiples: Iterable[int]) -> int:
        return gcd(max(1, self.placement(role).alignment_bytes // self.element_bytes), *multiples)

    def x_vector(self, *runs: int) -> int:
        """The most elements in one aligned load from x, where it is read in runs of these lengths."""
        return self._vector("x", (self.x_batch_stride, *self.x_strides, *runs))

    def w_vector(self, *runs: int) -> int:
        return self._vector("w", runs)

    def y_vector(self, *runs: int) -> int:
        """A residual is read as y is written."""
        own = self._vector("y", (self.y_pitch, *runs))
        return self._vector("residual", (own, self.residual_pitch)) if self.residual_pitch else own

    def unpruned(self) -> "Case":
        """The same, listing all legal candidates."""
        case = copy(self)
        case.skips_slow = case.skips_cramped = False
        return case

    def keeping_planes(self, *roles: str) -> "Case":
        """The same, with only these of its planes."""
        case = copy(self)
        case.planes = {role: planes for role, planes in self.planes.items() if role in roles}
        return case

    def derived(self, problem: Problem, layout: Layout) -> "Case":
        """Another problem on the same memory."""
        case = Case(problem, self.device, layout, extras=self.extras)
        case.x, case.w, case.y, case.scatter, case._source = self.x, self.w, self.y, self.scatter, self.original
        case.planes, case.skips_slow, case.skips_cramped = self.planes, self.skips_slow, self.skips_cramped
        return case

    @property
    def original(self) -> "Case":
        """As the caller has it."""
        return self._source or self

    @property
    def phases(self) -> int:
        return self.scatter.phases if self.scatter else 1

    @property
    def filter_taps(self) -> int:
        """Of all phases."""
        return self.scatter.taps if self.scatter else prod(self.taps)

    @property
    def depth(self) -> int:
        """The weights of one output channel, in the first phase."""
        return prod(self.taps) * self.group_in

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """The problem's, with the extras."""
        scale_dtype, bias_dtype, _ = self.extras
        operands = [
            each._replace(dtype=bias_dtype or each.dtype) if each.role == "bias" else each
            for each in self.problem.operands
        ]
        if scale_dtype:
            operands.append(Operand("scale", scale_dtype, (self.problem.out_channels,)))
        return tuple(operands)

    def skips(self, cramped: bool) -> bool:
        """Whether to leave out a configuration, given a guess that its registers do not suffice."""
        return cramped and self.skips_cramped

    @property
    def per_chunk(self) -> int:
        return CHUNK_BYTES // self.element_bytes

    @cached_property
    def padded(self) -> bool:
        return any(self.problem.padding) or any(self.problem.padding_end)

    @cached_property
    def wide_offsets(self) -> bool:
        """Whether an offset may not fit in 31 bits."""
        p = self.problem
        x_span = 1 + sum((n - 1) * stride for n, stride in zip(p.x_shape, self.placement("x").strides, strict=True))
        weights = p.out_channels * self.filter_taps * self.group_in
        return max(x_span, weights, (p.pixels * self.phases + 4096) * self.y_pitch) >= 2**31

    @cached_property
    def memory_us(self) -> float:
        return 1e6 * self.original.problem.traffic_bytes / self.device.memory_bytes_per_s
