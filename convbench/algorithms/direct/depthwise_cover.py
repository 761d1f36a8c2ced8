"""The host's side of depthwise.cuh: how threads cover a depthwise problem."""

from math import prod
from typing import NamedTuple

from convbench.algorithms.common.geometry import portable_plan
from convbench.algorithms.common.long_sum import MAX_TERMS
from convbench.algorithms.common.occupancy import resident_blocks
from convbench.algorithms.common.scatter import phases_argument, require_few_phases, scatter_parameters
from convbench.algorithms.direct.depthwise_row import RowShape, even_lanes, require_depthwise_rows
from convbench.plan.case import Case, require
from convbench.plan.launch import Plan
from convbench.plan.sizes import ceil_div
from convbench.plan.structs import StructType

Cover = StructType("direct/depthwise.cuh", "Cover")


class Config(NamedTuple):
    vector: int
    rows: int
    columns: int
    lanes: int
    threads: int


def _row_pitches(case: Case) -> tuple[int, int, int]:
    """Of x, y and the residual, from one row of a lattice to the next."""
    row_pixels = case.scatter.high.stride * case.scatter.wide.extent if case.scatter else case.out[2]
    pixels = case.dilation[1] * row_pixels if case.out[1] > 1 else 0
    return case.dilation[1] * case.x_strides[1], pixels * case.y_pitch, pixels * case.residual_pitch


def require_depthwise(case: Case) -> None:
    require_depthwise_rows(case)
    require(case.group_out == 1 or not case.scatter, "it takes a scatter only with one output channel a group")
    require_few_phases(case)
    require(case.problem.depth <= MAX_TERMS, "the filter is too large for one running sum")
    require(max(_row_pitches(case)) < 2**31, "it counts a row's elements in 31 bits")


def lanes(case: Case, vector: int) -> int:
    """Threads across channels: as many as divide them evenly, up to a warp, and as far as their weights fit."""
    fitting = case.device.shared_bytes // 3 // (4 * prod(case.taps) * vector)
    return even_lanes(case.problem.out_channels // vector, max(1, min(32, fitting)))


class DepthwiseShape(RowShape):
    """What follows from a configuration. A kernel's subclass adds the registers that it needs."""

    registers: int

    def __init__(self, case: Case, c: Config) -> None:
        super().__init__(case, c.vector, c.columns, c.lanes)
        self.config = c
        self.shared_bytes = 4 * prod(case.taps) * (c.lanes + 1) * c.vector
        self.lattices = [min(case.dilation[axis], case.out[axis]) for axis in (1, 2)]
        self.tiles = [ceil_div(case.out[axis], case.dilation[axis] * n) for axis, n in ((1, c.rows), (2, c.columns))]
        self.thread_tiles = case.problem.batch * case.out[0] * prod(self.lattices) * prod(self.tiles)
        self.blocks = case.phases * self.channel_tiles * ceil_div(self.thread_tiles, c.threads // c.lanes)

    def fits(self, most_registers: int) -> bool:
        countable = self.thread_tiles + self.config.threads < 2**31
        legal = countable and self.span_fits and self.resident > 0
        return legal and not self.case.skips(cramped=self.registers > most_registers)

    @property
    def resident(self) -> int:
        return resident_blocks(self.case.device, self.config.threads, min(255, self.registers), self.shared_bytes)

    def plan(self, source: str, **parameters: int) -> Plan:
        case, c = self.case, self.config
        x_row_pitch, y_row_pitch, residual_row_pitch = _row_pitches(case)
        cover = Cover(
            channel_tiles=self.channel_tiles,
            lattices_wide=self.lattices[1],
            tiles_wide=self.tiles[1],
            lattices_high=self.lattices[0],
            tiles_high=self.tiles[0],
            rows=c.rows,
            x_row_pitch=x_row_pitch,
            y_row_pitch=y_row_pitch,
            residual_row_pitch=residual_row_pitch,
            phases=phases_argument(case),
        )
        return portable_plan(
            source,
            case,
            self.blocks,
            c.threads,
            self.shared_bytes,
            cover,
            **self.row_parameters,
            TAPS_DEEP=case.taps[0],
            TAPS_HIGH=case.taps[1],
            STRIDE_HIGH=case.stride[1],
            RESIDUAL_PITCH=case.residual_pitch,
            PHASES_WIDE=case.scatter.wide.stride if case.scatter else 1,
            **scatter_parameters(case),
            THREADS=c.threads,
            SHARED_BYTES=self.shared_bytes,
            BLOCKS_PER_SM=self.resident,
            **parameters,
        )
