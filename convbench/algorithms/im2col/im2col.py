"""Implicit GEMM on the tensor cores, gathered by the threads: see kernels/im2col/im2col.cu."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import gcd
from typing import NamedTuple

from convbench.algorithms.common.folding import folded
from convbench.algorithms.common.gather import gather_parameters, gather_vector, group_tiles, place_bytes, tile_order
from convbench.algorithms.common.geometry import portable_plan
from convbench.algorithms.common.long_sum import segment_on_tensor_cores
from convbench.algorithms.common.occupancy import resident_blocks
from convbench.algorithms.common.repack import AlignedInputs, pixel_rows, tap_rows
from convbench.algorithms.common.scatter import phases_argument, require_few_phases, scatter_parameters
from convbench.algorithms.common.transpose import transposing_weights
from convbench.algorithms.im2col.splits import finishing, partial_bytes, split_pitch
from convbench.plan.case import Case, Refusal, remembered, require
from convbench.plan.kernel import HOPPER
from convbench.plan.launch import WORKSPACE, Plan
from convbench.plan.sizes import CHUNK_BYTES, K_STEP_BYTES, PLACEMENT_BYTES, ceil_div, round_up
from convbench.plan.structs import Pointer, StructType

SOURCE = "im2col/im2col.cu"
# (pixels, channels) of a block, and its warps down and across.
WARPS = {
    (32, 32): (2, 2),
    (64, 16): (4, 1),
    (64, 32): (2, 2),
    (64, 64): (2, 2),
    (64, 128): (2, 2),
    (128, 16): (4, 1),
    (128, 32): (4, 1),
    (128, 64): (2, 2),
    (128, 96): (2, 2),
    (128, 128): (2, 2),
    (128, 256): (2, 4),
    (256, 32): (4, 1),
    (256, 64): (4, 1),
    (256, 128): (4, 2),
}
PIPELINES = ((64, 2), (64, 4), (128, 3), (128, 5))  # bytes of depth in a stage, and stages
MAX_DEPTH = 2**31 - 2**16
MAX_THREAD_ROWS = 32  # of x: a word has a bit for each
MAX_SPLITS, LEAST_SPLIT_BYTES = 32, 512  # a split takes at least so much of the depth
MAX_CACHED_PIXEL_BYTES = 256  # of a tap. With more, the L1 has lost a pixel by the time that the next tap reads it
MAX_NARROW_BYTES = 4  # of a copy. Wider ones cost less than repacking does

Work = StructType(SOURCE, "Work")


class Config(NamedTuple):
    pixels: int
    channels: int
    row_bytes: int
    stages: int
    splits: int = 1  # blocks that share a tile's depth
    through_l1: int = 0  # whether x is kept in the L1
    repacks: int = 0  # whether a first launch copies x and w, and pads their channels to whole chunks


def _on_copies(case: Case, inputs: AlignedInputs) -> Case:
    """The channels that pad them are zeros in both, and add nothing."""
    problem = replace(case.problem, in_channels=round_up(case.group_in, case.per_chunk))
    copied = case.derived(problem, {role: each for role, each in case.layout.items() if role not in ("x", "w")})
    copied.x, copied.w = inputs.x.pointer, inputs.other.pointer
    return copied


@remembered
class Gathering:
    """How a case's operands are copied, whatever the tile."""

    def __init__(self, plain: Case, repacks: int) -> None:
        self.is_one_product = plain.problem.groups == 1 and not plain.scatter
        case = folded(plain) if self.is_one_product else plain
        self.inputs = AlignedInputs(case, pixel_rows(case), bool(repacks), tap_rows(case), bool(repacks))
        self.case = case = _on_copies(case, self.inputs) if repacks else case
        # Those of a scatter lie the other way round, unless one of their sides has length 1.
        self.transposes_weights = bool(case.scatter) and min(case.group_in, case.filter_taps * case.group_out) > 1
        self.vector = case.x_vector(case.group_in) if self.transposes_weights else gather_vector(case)
        self.vector_bytes = self.vector * case.element_bytes
        # Whether the L1 could serve a tap from what the taps before it loaded. Narrower copies always go through it.
        overlaps, pixel_bytes = case.reach[2] > case.stride[2], case.group_in * case.element_bytes
        self.rereads_x = overlaps and self.vector_bytes == CHUNK_BYTES and pixel_bytes <= MAX_CACHED_PIXEL_BYTES


@remembered
class Shape:
    """What follows from a configuration."""

    def __init__(self, plain: Case, c: Config) -> None:
        self.gathering = Gathering(plain, c.repacks)
        case, vector_bytes = self.gathering.case, self.gathering.vector_bytes
        self.warps_down, self.warps_across = WARPS[c.pixels, c.channels]
        self.threads = 32 * self.warps_down * self.warps_across
        self.phase_tiles = group_tiles(case, c.pixels, c.channels)
        self.tiles = self.phase_tiles * case.phases
        self.all_steps = ceil_div(case.depth * case.element_bytes, c.row_bytes)
        self.steps = ceil_div(self.all_steps, c.splits)
        k_steps = c.row_bytes // K_STEP_BYTES
        self.segment_steps = segment_on_tensor_cores(self.steps, k_steps, case.depth, case.element_bytes)
        stage_bytes = (c.pixels + c.channels) * c.row_bytes
        self.shared_bytes = c.pixels * place_bytes(case) + min(c.stages, self.steps) * stage_bytes

        # A thread's copies are unrolled, and each holds an address in registers.
        rows_at_once = self.threads * vector_bytes // c.row_bytes
        copies = ceil_div(c.pixels + c.channels, rows_at_once)
        sums = c.pixels * c.channels // self.threads * (2 if self.segment_steps else 1)
        operands = (c.pixels // self.warps_down + c.channels // self.warps_across) // 2
        registers = sums + operands + copies * (2 if vector_bytes == 2 or case.wide_offsets else 1) + 40
        registers += 8 * (case.problem.dtype == "tf32" and case.device.arch != HOPPER)  # to round the operands
        self.resident = resident_blocks(case.device, self.threads, min(255, registers), self.shared_bytes)
        legal = self.resident > 0 and c.pixels <= MAX_THREAD_ROWS * rows_at_once
        self.fits = legal and not case.skips(cramped=registers > 255 or copies > 32)


def _split_counts(case: Case, c: Config) -> set[int]:
    """None, and as many as give each SM one block, or all that it holds."""
    s = Shape(case, c)
    most = max(1, min(MAX_SPLITS, s.all_steps * c.row_bytes // LEAST_SPLIT_BYTES))
    wanted = (min(most, max(1, case.device.sms * blocks // s.tiles)) for blocks in (1, min(2, s.resident)))
    return {1, *(ceil_div(s.all_steps, ceil_div(s.all_steps, count)) for count in wanted)}


def _gains_from_stages(case: Case, s: Shape, stages: int) -> bool:
    """A block needs steps to fill them. The most take so much room that they suit only one that has an SM to itself."""
    return s.all_steps > 1 if stages < 5 else s.all_steps > 4 and s.tiles <= case.device.sms


def _tilings(case: Case, repacks: int) -> Iterator[Config]:
    for (pixels, channels), (row_bytes, stages) in product(WARPS, PIPELINES):
        if channels >= 2 * max(16, case.group_out):
            continue
        c = Config(pixels, channels, row_bytes, stages, repacks=repacks)
        s = Shape(case, c)
        if s.fits and (stages == 2 or _gains_from_stages(case, s, stages)):
            for splits, through_l1 in product(sorted(_split_counts(case, c)), range(1 + s.gathering.rereads_x)):
                yield c._replace(splits=splits, through_l1=through_l1)


def configs(case: Case) -> Iterator[Config]:
    require_few_phases(case)
    require(case.depth < MAX_DEPTH, "it counts the depth in 31 bits")
    yield from _tilings(case, repacks=0)
    in_place = Gathering(case, 0)
    if (
        in_place.is_one_product
        and in_place.vector_bytes <= MAX_NARROW_BYTES
        and case.depth * case.per_chunk < MAX_DEPTH
    ):
        with suppress(Refusal):  # of a tensor that is too large to copy
            yield from _tilings(case, repacks=1)


def resized(case: Case, c: Config) -> Config | None:
    """With the nearest number of splits that this size is offered."""
    alike = [each for each in configs(case.unpruned()) if each._replace(splits=c.splits) == c]
    return min(alike, key=lambda each: abs(each.splits - c.splits), default=None)


def plan(plain: Case, c: Config) -> Plan:
    s = Shape(plain, c)
    case, inputs = s.gathering.case, s.gathering.inputs
    before, places = list(inputs.launches), dict[str, Pointer]()
    partials = Pointer(WORKSPACE, inputs.workspace_bytes)
    workspace_bytes = inputs.workspace_bytes + round_up(partial_bytes(case, c.splits), PLACEMENT_BYTES)
    if s.gathering.transposes_weights:
        places[case.w.role] = Pointer(WORKSPACE, workspace_bytes)
        before += transposing_weights(case, places[case.w.role])
        workspace_bytes += case.problem.out_channels * case.filter_taps * case.group_in * case.element_bytes
    work = Work(
        order=tile_order(case, c.channels),
        phases=phases_argument(case),
        fewer_taps=[max(1, taps - 1) for taps in case.taps],
        split_blocks=s.tiles,
        phase_blocks=s.phase_tiles,
        splits=c.splits,
        partials=partials if c.splits > 1 else 0,
        split_pitch=split_pitch(case),
    )
    y_vector = case.y_vector(case.group_out)
    [own], _ = portable_plan(
        SOURCE,
        case,
        s.tiles * c.splits,
        s.threads,
        s.shared_bytes,
        work,
        **gather_parameters(case) | {"PADDED": case.padded or case.phases > 1},
        **scatter_parameters(case),
        TILE_PIXELS=c.pixels,
        TILE_CHANNELS=c.channels,
        WARPS_DOWN=s.warps_down,
        WARPS_ACROSS=s.warps_across,
        JOINED=gcd(c.channels // s.warps_across // 8, ceil_div(min(y_vector, 4 if c.splits > 1 else 8), 2)),
        PARTIAL=c.splits > 1,
        ROW_BYTES=c.row_bytes,
        STAGES=c.stages,
        SEGMENT_STEPS=s.segment_steps,
        X_VECTOR=s.gathering.vector,
        X_THROUGH_L1=c.through_l1,
        Y_VECTOR=y_vector,
    )
    after = [finishing(case, c.splits, partials)] if c.splits > 1 else []
    return Plan((*before, own.redirected(places), *after), workspace_bytes)
