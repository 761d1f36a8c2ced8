"""A case as the product that kernels/tma/tma.cu computes."""

from functools import lru_cache
from math import prod

from convbench.algorithms.common.folding import folded
from convbench.algorithms.common.repack import AlignedInputs, Rows, pixel_rows, tap_rows
from convbench.algorithms.hopper.pipeline import panel_channels, require_hopper_limits
from convbench.plan.case import Case, require
from convbench.plan.channels_first import output_planes
from convbench.plan.launch import CORNER_LIMITS, MAX_CLUSTER, MAX_TRAVERSAL_STRIDE
from convbench.plan.scatter import Scatter
from convbench.plan.sizes import K_STEP_BYTES, ceil_div, round_up

MIN_GROUP_IN = 16
K_STEPS = 4, 3, 2, 1  # that a slice may have


@lru_cache(maxsize=1024)
def _mean_taps(scatter: Scatter, rounds: int) -> float:
    """Of the block that has the most, as `peel_phase` in tiles.cuh deals out the phases."""
    taps = scatter.phase_taps()
    pairs = [(taps, taps[::-1])[number % 2] for number in range(rounds)]
    firsts = range(min(len(taps), 64))
    return max(sum(pairs[n][(first + n // 2 * 2) % len(taps)] for n in range(rounds)) for first in firsts) / rounds


def on_planes(form: Case) -> Case:
    """TMA starts a load on 16 bytes, so it can follow no filter along a plane. Only 16-bit operands are transposed."""
    p, x = form.problem, form.planes.get("x")
    is_pointwise = p.size == p.out_size and max(*p.kernel, *p.stride, p.groups, form.phases) == 1 and not form.padded
    reads_x = x and is_pointwise and x.pixels > 1 and x.vector(form.element_bytes) == 8
    return form.keeping_planes(*output_planes(form), *(["x"] if reads_x else []))


class Gemm:
    """A case's first group, folded, with what all configurations share."""

    def __init__(self, original: Case) -> None:
        require_hopper_limits(original)
        self.original = original
        self.groups, self.group_in = original.problem.groups, original.group_in
        require(
            self.groups == 1 or self.group_in >= MIN_GROUP_IN,
            f"it takes groups of {MIN_GROUP_IN} input channels and up",
        )
        self.case = case = folded(original)
        p = case.problem
        require(max(p.stride) <= MAX_TRAVERSAL_STRIDE, f"TMA takes strides up to {MAX_TRAVERSAL_STRIDE}")
        self.tf32x3 = p.dtype == "f32"
        self.taps, self.phases = prod(p.kernel), case.phases
        self.uneven = bool(case.scatter and case.scatter.uneven)
        self.w_transposed = bool(case.scatter) and case.element_bytes == 2

        # A tensor map has five axes. Where none is left for the groups, no box may pass a group's end.
        self.group_axis, self.unclipped = self.groups > 1 and p.rank < 3, self.groups > 1 and p.rank == 3
        self.all_channels = (self.groups - 1) * self.group_in + p.in_channels
        whole = [steps for steps in K_STEPS if p.in_channels * case.element_bytes % (K_STEP_BYTES * steps) == 0]
        require(whole or not self.unclipped, "in 3D it takes groups whose channels are a multiple of 32 bytes")

        # The slice of 32 to 128 bytes that wastes least, where a step costs about as much as 24 more bytes.
        all_k_steps = ceil_div(p.in_channels * case.element_bytes, K_STEP_BYTES)
        self.k_steps = min(
            whole if self.unclipped else K_STEPS,
            key=lambda steps: ceil_div(all_k_steps, steps) * (steps + 0.75 + (steps == 3) / 4),
        )
        self.slices = ceil_div(all_k_steps, self.k_steps)
        require(self.slices * self.taps * MAX_CLUSTER < 2**31, "it counts the steps of the depth in 31 bits")
        self.row_bytes = 128 if self.k_steps > 2 else K_STEP_BYTES * self.k_steps

        self.x_planes = case.planes.get("x")
        self.x_row_bytes = K_STEP_BYTES * self.k_steps if self.x_planes else self.row_bytes  # of a pixel's slice

        # The corners of an im2col map, and whether one can fetch this case as runs of pixels.
        self.lower = tuple(-padding for padding in p.padding)
        self.upper = tuple(end - reach + 1 for end, reach in zip(p.padding_end, p.reach, strict=True))
        limit = CORNER_LIMITS[p.rank]
        self.runs_fit = all(-limit <= c < limit for c in self.lower + self.upper) and max(p.reach) < 2 * limit
        self.runs_fit &= self.phases == 1 and not self.x_planes  # a phase's pixels are no run in the output

        pixels = pixel_rows(case)
        extents, strides = list(pixels.extents), list(pixels.strides)
        if self.group_axis:
            extents[2], strides[2] = self.groups, self.group_in
        copy_x = case.x_vector(*strides) < case.per_chunk and not self.x_planes
        if self.group_axis and (copy_x or self.k_steps not in whole):
            self.runs_fit = False  # a run would read on into the next group
        x = Rows(case.x, p.in_channels if self.group_axis else self.all_channels, tuple(extents), tuple(strides))
        w = self._weight_rows()
        copy_w = self.tf32x3 or (case.scatter is not None and not self.w_transposed)
        copy_w |= case.w_vector(w.length) < case.per_chunk
        self.inputs = AlignedInputs(case, x, copy_x, w, copy_w)

    def _weight_rows(self) -> Rows:
        case, p, parts = self.case, self.case.problem, 1 + self.tf32x3
        if not case.scatter:
            return tap_rows(case, self.groups)._replace(parts=parts)
        in_pitch = case.filter_taps * p.out_channels
        group_pitch = p.in_channels * in_pitch
        if self.w_transposed:
            extents = case.filter_taps, p.in_channels, self.groups, 1
            return Rows(case.w, p.out_channels, extents, (p.out_channels, in_pitch, group_pitch, 0))
        extents = p.out_channels, self.groups, case.filter_taps, 1
        return Rows(case.w, p.in_channels, extents, (1, group_pitch, p.out_channels, 0), parts, in_pitch)

    def channel_tiles(self, channels: int) -> int:
        """Of all groups and phases."""
        return self.phases * self.groups * ceil_div(self.case.problem.out_channels, channels)

    def panel_channels(self, channels: int) -> int:
        """Of a tile's transposed weights; 0 where they are not."""
        return panel_channels(channels) if self.w_transposed else 0

    def w_bytes(self, channels: int) -> int:
        """Of one step."""
        if self.w_transposed:
            return round_up(channels, self.panel_channels(channels)) * self.k_steps * K_STEP_BYTES
        return channels * self.row_bytes * (1 + self.tf32x3)

    def phase_share(self, rounds: int) -> float:
        """The busiest block's mean steps a tile, as a share of those of phase 0."""
        if not (self.uneven and self.case.scatter):
            return 1
        return max(_mean_taps(self.case.scatter, min(rounds, 4 * self.phases)) / self.taps, 1 / self.slices / self.taps)


@lru_cache(maxsize=16)
def gemm_of(case: Case) -> Gemm:
    return Gemm(case)
