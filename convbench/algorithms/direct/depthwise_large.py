"""Large filters over one input channel a group: see kernels/direct/depthwise_large.cu."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any, NamedTuple

from convbench.algorithms.common.epilogue import epilogue_argument, epilogue_parameters
from convbench.algorithms.common.long_sum import segment_on_fp32_cores, segment_on_tensor_cores
from convbench.algorithms.common.occupancy import resident_blocks
from convbench.algorithms.common.plane_copies import PlaneCopies
from convbench.plan.case import Case, remembered, require
from convbench.plan.launch import Binary, Launch, Plan
from convbench.plan.sizes import ceil_div, dense_strides, evened, round_up
from convbench.plan.structs import Struct, StructType
from convbench.problem import Axes

SOURCE = "direct/depthwise_large.cu"
MIN_TAPS = 64  # under that, loading a patch element by element takes longer than its products
MAX_PASS_ROWS = 32
MAX_BAND_TAPS, MAX_SLIDING_TAPS = 128, 32  # of a pass's row. All are held in registers
BANDED_WARPS, SLIDING_WARPS = ((16, 16), (32, 32), (32, 64)), ((32, 8), (32, 16), (32, 32))  # their rows and columns
ARRANGEMENTS = (1, 1), (1, 2), (2, 1), (2, 2), (1, 4), (4, 1), (2, 4), (4, 2)  # warps down and across

Volumes = StructType(SOURCE, "Volumes")
LargeFilter = StructType(SOURCE, "LargeFilter")


class Config(NamedTuple):
    rows: int  # of a warp
    columns: int
    warps_down: int
    warps_across: int
    transposes: int = 0  # whether it runs on channels-first copies of the operands that lie channels last


def on_planes(form: Case) -> Case:
    return form.keeping_planes("x", "y", "residual")


@remembered
class Shape:
    """What follows from a configuration."""

    def __init__(self, case: Case, c: Config) -> None:
        self.threads = 32 * c.warps_down * c.warps_across
        self.tile_rows, self.tile_columns = c.rows * c.warps_down, c.columns * c.warps_across
        self.is_banded, self.is_1d = case.element_bytes == 2, case.problem.rank == 1
        (out_rows, out_columns), (self.filter_rows, self.filter_columns) = map(self._wrapped, (case.out, case.taps))
        self.down, self.across = ceil_div(out_rows, self.tile_rows), ceil_div(out_columns, self.tile_columns)
        self.blocks = case.problem.batch * case.problem.out_channels * case.out[0] * self.down * self.across
        self.overhangs = self.tile_rows >= 2 * max(out_rows, c.rows) or self.tile_columns >= 2 * max(out_columns, 16)

        self.pass_rows = evened(self.filter_rows, MAX_PASS_ROWS)
        self.pass_columns = evened(self.filter_columns, MAX_BAND_TAPS if self.is_banded else MAX_SLIDING_TAPS)
        column_passes = ceil_div(self.filter_columns, self.pass_columns)
        self.passes = case.taps[0] * ceil_div(self.filter_rows, self.pass_rows) * column_passes
        self.steps = case.taps[0] * self.filter_rows * column_passes  # each adds one row of a pass
        self.diagonals = ceil_div(self.pass_columns + 7, 8)
        if self.is_banded:
            self.read_columns = round_up(c.columns + 8 * (self.diagonals - 1), 16)
            self.filter_words, held = 8 * self.diagonals + 8, self.diagonals + 16
            k_steps = self.diagonals // 2 + 1
            self.segment_steps = segment_on_tensor_cores(self.steps, k_steps, case.depth, case.element_bytes)
        else:
            self.read_columns = round_up(c.columns + self.pass_columns - 1, 4)
            self.filter_words = round_up(self.pass_columns, 4)
            held = self.read_columns + self.filter_words
            self.segment_steps = segment_on_fp32_cores(self.steps, self.pass_columns)

        patch_rows, patch_columns = (
            self.tile_rows + self.pass_rows - 1,
            self.tile_columns - c.columns + self.read_columns,
        )
        self.patch_elements = patch_rows * patch_columns
        patch_bytes = patch_rows * (patch_columns | case.per_chunk) * case.element_bytes
        sum_bytes = 4 * self.tile_rows * (self.tile_columns + 1)
        self.shared_bytes = max(patch_bytes + 4 * self.pass_rows * self.filter_words, sum_bytes)
        registers = c.rows * c.columns // 32 * (2 if self.segment_steps else 1) + held + 56
        self.resident = resident_blocks(case.device, self.threads, registers, self.shared_bytes)

    def _wrapped(self, extents: Axes) -> tuple[int, int]:
        """Rows and columns. Passes divide a full row evenly, as it is a power of two, so none reads into the next."""
        _, high, wide = extents
        return (ceil_div(wide, self.tile_columns), min(wide, self.tile_columns)) if self.is_1d else (high, wide)


def _pixel_fields(case: Case, copies: PlaneCopies, role: str) -> dict[str, Any]:
    image_pitch, *pitches, channel_pitch = copies.strides(role)
    size = case.size if role == "x" else case.out
    # The pitch of an axis of extent 1 is never applied, and may be too large for its field.
    pitch = [each * (extent > 1) for each, extent in zip([0, 0, *pitches][-3:], size, strict=True)]
    return {"image_pitch": image_pitch, "channel_pitch": channel_pitch, "size": size, "pitch": pitch}


def _counts_in_31_bits(case: Case, copies: PlaneCopies) -> bool:
    """The elements that one channel of an image spans."""
    tensors = (_pixel_fields(case, copies, role) for role in copies.all)
    spans = (zip(each["size"], each["pitch"], strict=True) for each in tensors)
    return all(sum((extent - 1) * pitch for extent, pitch in axes) < 2**31 for axes in spans)


def _filter_fields(case: Case) -> dict[str, Struct | int]:
    taps, outputs = prod(case.taps), case.group_out
    tap_pitch, channel_pitch = (-outputs, 1) if case.scatter else (1, taps)
    pitch = [tap_pitch * each for each in dense_strides(case.taps)]
    w = Volumes(image_pitch=taps * outputs, channel_pitch=channel_pitch, size=case.taps, pitch=pitch)
    return {"w": w, "first_tap": (taps - 1) * outputs if case.scatter else 0}


def configs(case: Case) -> Iterator[Config]:
    p = case.problem
    require(case.group_in == 1, "it is for one input channel a group")
    require(max(*p.stride, *p.dilation, case.phases) == 1, "it takes no stride or dilation")
    require(case.depth >= MIN_TAPS, "the filter is too small to gain")
    largest = max(case.depth * case.group_out, *p.size, *p.out_size, *map(abs, p.padding))
    require(largest < 2**29, "it counts taps and coordinates in 29 bits")
    warps = BANDED_WARPS if case.element_bytes == 2 else SLIDING_WARPS
    ways = range(1 + bool(PlaneCopies(case, True).copied))
    countable = [transposes for transposes in ways if _counts_in_31_bits(case, PlaneCopies(case, bool(transposes)))]
    for warp, arrangement, transposes in product(warps, ARRANGEMENTS, countable):
        s = Shape(case, c := Config(*warp, *arrangement, transposes))
        if s.resident and s.blocks < 2**31 and not s.overhangs:
            yield c


def plan(case: Case, c: Config) -> Plan:
    s, copies = Shape(case, c), PlaneCopies(case, bool(c.transposes))
    tensors = {role: Volumes(**_pixel_fields(case, copies, role)) for role in copies.all}
    layer = LargeFilter(
        **{"residual": Volumes.unused()} | tensors,
        **_filter_fields(case),
        padding=case.padding,
        filter_rows=s.filter_rows,
        filter_columns=s.filter_columns,
        group_out=case.group_out,
        groups=case.problem.groups,
        across=s.across,
        down=s.down,
        planes=case.out[0],
    )
    binary = Binary.of(
        SOURCE,
        case.device.arch,
        case.problem.dtype,
        WARP_ROWS=c.rows,
        WARP_COLUMNS=c.columns,
        WARPS_DOWN=c.warps_down,
        WARPS_ACROSS=c.warps_across,
        PASS_ROWS=s.pass_rows,
        PASS_COLUMNS=s.pass_columns,
        IS_1D=s.is_1d,
        SHARED_BYTES=s.shared_bytes,
        SEGMENT_STEPS=s.segment_steps,
        **epilogue_parameters(case),
    )
    arguments = case.x, case.w, case.y, epilogue_argument(case), layer
    return copies.around(Launch(binary, s.blocks, s.threads, s.shared_bytes, arguments))
