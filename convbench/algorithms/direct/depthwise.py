"""Depthwise convolution, a small tile a thread: see kernels/direct/depthwise.cu."""

from collections.abc import Iterator
from itertools import product

from convbench.algorithms.direct.depthwise_cover import Config, DepthwiseShape, lanes, require_depthwise
from convbench.algorithms.direct.depthwise_row import extents, vectors
from convbench.plan.case import Case, remembered
from convbench.plan.launch import Plan
from convbench.plan.sizes import ceil_div

SOURCE = "direct/depthwise.cu"
MAX_UNROLLED_TAPS = 25
MAX_UNROLLED_PRODUCTS = 1100  # more would overflow the instruction cache
MAX_REGISTERS = 232
LOAD_REGISTERS = 48  # held for input rows on their way


@remembered
class Shape(DepthwiseShape):
    def __init__(self, case: Case, c: Config) -> None:
        super().__init__(case, c)
        _, high, wide = case.taps
        self.pass_rows = high if high * wide <= MAX_UNROLLED_TAPS else 1
        self.passes = case.taps[0] * high // self.pass_rows
        self.in_rows = (c.rows - 1) * min(case.stride[1], high) + self.pass_rows
        self.products = c.rows * c.columns * c.vector * self.pass_rows * wide
        self.ahead = max(1, min(self.in_rows, LOAD_REGISTERS // self.row_words))
        live_rows = min(c.rows, ceil_div(self.pass_rows, case.stride[1]))
        self.registers = (
            c.rows * c.columns * c.vector
            + self.row_words * self.ahead
            + min(self.in_columns, c.columns + 2) * self.in_vector
            + (live_rows * wide if c.rows > 1 else 2) * c.vector
            + (52 if self.passes == 1 else 64)
        )


def configs(case: Case) -> Iterator[Config]:
    require_depthwise(case)
    _, high, wide = case.taps
    all_rows = extents(case, 1, (1, 2, 4) if high * wide <= MAX_UNROLLED_TAPS and case.stride[1] <= 8 else (1,))
    all_columns = extents(case, 2, (2, 4, 8, 16) if wide > 3 else (1, 2, 4, 8))
    for vector in vectors(case)[:3] if wide <= 5 else vectors(case)[-3:]:
        across = lanes(case, vector)
        for rows, columns, threads in product(all_rows, all_columns, (128, 256)):
            if rows * columns * vector <= 64:
                shape = Shape(case, Config(vector, rows, columns, across, threads // across * across))
                if shape.products <= MAX_UNROLLED_PRODUCTS and shape.fits(MAX_REGISTERS):
                    yield shape.config


def resized(case: Case, c: Config) -> Config | None:
    return c if any(configs(case)) and c.vector in vectors(case) and Shape(case, c).fits(MAX_REGISTERS) else None


def plan(case: Case, c: Config) -> Plan:
    s = Shape(case, c)
    return s.plan(SOURCE, ROWS=c.rows, PASS_ROWS=s.pass_rows, AHEAD=s.ahead)
