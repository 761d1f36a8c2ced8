"""Depthwise convolution, a tall strip a thread: see kernels/depthwise_strip.cu."""

from collections.abc import Iterator
from itertools import product
from math import prod

from convbench.algorithms.case import Case, ceil_div, remembered, require
from convbench.algorithms.depthwise_cover import Config, Cover, extents, lanes, require_depthwise, vectors
from convbench.algorithms.launch import Plan

__all__ = ["ALGORITHM", "Config", "candidates", "estimate_us", "plan"]

ALGORITHM = "direct"
THREADS = 128
LOAD_REGISTERS = 30  # held for input rows on their way

# Fitted to timings on an H100
STEP_INSTRUCTIONS = 36.0
TRIPS_PER_STEP = 1.66


@remembered
class _Shape(Cover):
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


def candidates(case: Case) -> Iterator[Config]:
    require_depthwise(case)
    require(case.taps[1] > 1, "it is for filters of several rows")
    all_rows, all_columns = extents(case, 1, (7, 14, 28, 64)), extents(case, 2, (2, 4, 7))
    for vector in vectors(case):
        across = lanes(case, vector)
        for rows, columns in product(all_rows, all_columns):
            shape = _Shape(case, Config(vector, rows, columns, across, THREADS // across * across))
            if shape.fits(240):
                yield shape.config


def estimate_us(case: Case, c: Config) -> float:
    s = _Shape(case, c)
    steps = c.rows + (s.live - 1 if s.tiles[0] > 1 else 0)
    return s.estimate_us(
        steps * (s.step_products + STEP_INSTRUCTIONS), steps * s.step_rows, steps / s.ahead * TRIPS_PER_STEP
    )


def plan(case: Case, c: Config) -> Plan:
    s = _Shape(case, c)
    return s.plan("depthwise_strip", AHEAD=s.ahead)
