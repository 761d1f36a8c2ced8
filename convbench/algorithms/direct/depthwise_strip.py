"""Depthwise convolution, a tall strip a thread: see kernels/direct/depthwise_strip.cu."""

from collections.abc import Iterator
from itertools import product
from math import prod

from convbench.algorithms.direct.depthwise_cover import Config, DepthwiseShape, lanes, require_depthwise
from convbench.algorithms.direct.depthwise_row import extents, vectors
from convbench.plan.case import Case, remembered, require
from convbench.plan.launch import Plan
from convbench.plan.sizes import ceil_div

SOURCE = "direct/depthwise_strip.cu"
THREADS = 128
MAX_REGISTERS = 240
LOAD_REGISTERS = 30  # held for input rows on their way


@remembered
class Shape(DepthwiseShape):
    def __init__(self, case: Case, c: Config) -> None:
        super().__init__(case, c)
        self.live = ceil_div(case.taps[1], case.stride[1])
        self.step_rows = case.taps[0] * min(case.stride[1], case.taps[1])
        self.step_products = prod(case.taps) * c.columns * c.vector
        step_words = self.step_rows * self.row_words
        self.ahead = max(1, min(3, LOAD_REGISTERS // step_words, 800 // self.step_products))
        self.registers = (
            (prod(case.taps) + self.live * c.columns + 1) * c.vector
            + step_words * self.ahead
            + self.step_rows * self.in_columns * self.in_vector
            + 30
        )


def configs(case: Case) -> Iterator[Config]:
    require_depthwise(case)
    require(case.taps[1] > 1, "it is for filters of several rows")
    all_rows, all_columns = extents(case, 1, (7, 14, 28, 64)), extents(case, 2, (2, 4, 7))
    for vector in vectors(case):
        across = lanes(case, vector)
        for rows, columns in product(all_rows, all_columns):
            shape = Shape(case, Config(vector, rows, columns, across, THREADS // across * across))
            if shape.fits(MAX_REGISTERS):
                yield shape.config


def resized(case: Case, c: Config) -> Config | None:
    return c if any(configs(case)) and c.vector in vectors(case) and Shape(case, c).fits(MAX_REGISTERS) else None


def plan(case: Case, c: Config) -> Plan:
    s = Shape(case, c)
    return s.plan(SOURCE, AHEAD=s.ahead)
