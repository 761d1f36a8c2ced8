"""Depthwise layers that lie channels first: see kernels/direct/depthwise_planes.cu."""

from collections.abc import Iterator
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from convbench.algorithms.common.epilogue import epilogue_argument, epilogue_parameters
from convbench.algorithms.common.occupancy import resident_blocks, shared_budget_bytes
from convbench.algorithms.common.planes import output_arguments, output_vector
from convbench.plan.case import Case, remembered, require
from convbench.plan.channels_first import output_planes
from convbench.plan.launch import Binary, Launch, Plan
from convbench.plan.sizes import CHUNK_BYTES, ceil_div, evened, round_up
from convbench.plan.structs import StructType

SOURCE = "direct/depthwise_planes.cu"
MAX_TAPS = 121  # all are held in registers
MAX_UNROLLED_PRODUCTS = 1600  # more would overflow the instruction cache
MAX_UNROLLED_LOADS = 400
MAX_REGISTERS = 232

PlaneTiles = StructType(SOURCE, "PlaneTiles")


class Config(NamedTuple):
    rows: int
    columns: int
    threads: int


def on_planes(form: Case) -> Case:
    return form.keeping_planes("x", *output_planes(form))


def _run(extent: int, tiles: int, step: int, reach: int, padding: int, spanned: int) -> int:
    """The most places on an axis that lie between the first and the last input of `spanned` tiles in a row.

    A plane has `tiles` of them, `step` apart, and each reads `reach` places.
    """
    unread = ceil_div(spanned - 1, tiles) * max(0, extent - tiles * step)  # at the ends of planes
    return (spanned - 1) * step + reach + padding + unread


@remembered
class Shape:
    """What follows from a configuration."""

    def __init__(self, case: Case, c: Config) -> None:
        (_, height, width), (_, out_height, out_width) = case.size, case.out
        step_high, step_wide = c.rows * case.stride[1], c.columns * case.stride[2]
        self.is_1d = height == out_height == 1
        self.x_vector, self.y_vector = gcd(case.per_chunk, width, step_wide), output_vector(case, out_width, c.columns)
        self.lead = -case.padding[2] % self.x_vector
        self.in_rows = step_high - case.stride[1] + case.reach[1]
        self.in_columns = round_up(self.lead + step_wide - case.stride[2] + case.reach[2], self.x_vector)
        self.loads = self.in_rows * self.in_columns // self.x_vector
        self.products = c.rows * c.columns * prod(case.taps)

        self.down, self.across = ceil_div(out_height, c.rows), ceil_div(out_width, c.columns)
        self.tiles = case.problem.batch * case.problem.groups * self.down * self.across
        self.blocks = ceil_div(self.tiles, c.threads)
        if self.is_1d:
            copied = _run(width, self.across, step_wide, self.in_columns, case.padding[2] + self.lead, c.threads)
        else:
            rows_of_tiles = 1 + ceil_div(c.threads - 1, self.across)
            copied = width * _run(height, self.down, step_high, self.in_rows, case.padding[1], rows_of_tiles)
        planes = 1 + ceil_div(c.threads - 1, self.down * self.across)
        self.filter_bytes = round_up(planes * prod(case.taps) * case.element_bytes, CHUNK_BYTES)
        self.shared_bytes = self.filter_bytes + round_up(copied * case.element_bytes, CHUNK_BYTES) + CHUNK_BYTES

        live_rows = min(c.rows, ceil_div(case.reach[1], case.stride[1]))
        registers = prod(case.taps) + live_rows * c.columns + 2 * self.in_columns + 24
        self.resident = resident_blocks(case.device, c.threads, registers, self.shared_bytes)
        self.fits = (
            self.shared_bytes <= shared_budget_bytes(case.device, 2)
            and self.tiles < 2**31 - c.threads
            and self.products <= MAX_UNROLLED_PRODUCTS
            and self.loads <= MAX_UNROLLED_LOADS
            and not case.skips(cramped=registers > MAX_REGISTERS)
        )


def configs(case: Case) -> Iterator[Config]:
    p, x = case.problem, case.planes.get("x")
    require(case.group_in == case.group_out == 1, "it is for depthwise problems with one output channel a group")
    require(x and "y" in case.planes, "it is for tensors that lie channels first")
    require(
        x and x.is_dense(p.groups) and x.alignment_bytes == CHUNK_BYTES, "it needs x dense, and aligned to 16 bytes"
    )
    require(p.rank < 3 and prod(p.kernel) <= MAX_TAPS, f"it takes 1D and 2D filters of up to {MAX_TAPS} taps")
    padded = (extent + 2 * (start + reach) for extent, start, reach in zip(p.size, p.padding, p.reach, strict=True))
    require(max(prod(padded), prod(p.out_size)) < 2**30, "it counts the pixels of a plane in 30 bits")
    _, out_height, out_width = case.out
    all_rows = sorted({evened(out_height, most) for most in (2, 4, 8, 16)})
    all_columns = [each for each in (1, 2, 4, 8, 16) if each < 2 * out_width and (each < 16 or out_height == 1)]
    for config in map(Config._make, product(all_rows, all_columns, (128, 256))):
        if Shape(case, config).fits:
            yield config


def resized(case: Case, c: Config) -> Config | None:
    return c if any(configs(case)) and Shape(case, c).fits else None


def plan(case: Case, c: Config) -> Plan:
    s = Shape(case, c)
    tiles = PlaneTiles(
        **output_arguments(case),
        across=s.across,
        down=s.down,
        channels=case.problem.groups,
        count=s.tiles,
        run_offset=s.filter_bytes,
        height=case.size[1],
        width=case.size[2],
        out_height=case.out[1],
        out_width=case.out[2],
        padding_high=case.padding[1],
        padding_wide=case.padding[2],
    )
    binary = Binary.of(
        SOURCE,
        case.device.arch,
        case.problem.dtype,
        THREADS=c.threads,
        ROWS=c.rows,
        COLUMNS=c.columns,
        TAPS_HIGH=case.taps[1],
        TAPS_WIDE=case.taps[2],
        STRIDE_HIGH=case.stride[1],
        STRIDE_WIDE=case.stride[2],
        DILATION_HIGH=case.dilation[1],
        DILATION_WIDE=case.dilation[2],
        IS_1D=s.is_1d,
        X_VECTOR=s.x_vector,
        LEAD=s.lead,
        Y_VECTOR=s.y_vector,
        **epilogue_parameters(case),
    )
    arguments = case.x, case.w, case.y, epilogue_argument(case), tiles
    return Plan((Launch(binary, s.blocks, c.threads, s.shared_bytes, arguments),))
