"""The kernel that takes every weight gradient: see kernels/direct/direct_wgrad.cu."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from convbench.algorithms.common.gather import gather_parameters
from convbench.algorithms.common.gradient import portable_gradient_plan, split_counts
from convbench.algorithms.common.partials import block_sum_bytes
from convbench.plan.case import Case
from convbench.plan.launch import Plan
from convbench.plan.sizes import ceil_div
from convbench.plan.structs import StructType

SOURCE = "direct/direct_wgrad.cu"
THREADS, BLOCKS_PER_SM = 256, 4
UNROLLED_PIXELS = 4

Weights = StructType(SOURCE, "Weights")


class Config(NamedTuple):
    channels: int
    lanes: int
    splits: int = 1


def tiles(case: Case, c: Config) -> int:
    runs = case.problem.groups * ceil_div(case.group_out, c.channels)
    return ceil_div(runs * case.depth, c.lanes)


def steps(case: Case, c: Config) -> int:
    return ceil_div(case.problem.pixels, THREADS // c.lanes * UNROLLED_PIXELS)


def configs(case: Case) -> Iterator[Config]:
    for channels, lanes in product((1, 4, 8), (8, 32, 128)):
        c = Config(channels, lanes)
        if channels < 2 * case.group_out:
            filling = ceil_div(case.device.sms * BLOCKS_PER_SM, tiles(case, c))
            yield from (c._replace(splits=n) for n in split_counts(steps(case, c), UNROLLED_PIXELS, 1, filling))


def resized(case: Case, c: Config) -> Config | None:
    [splits] = split_counts(steps(case, c), UNROLLED_PIXELS, c.splits)
    return c._replace(splits=splits)


def plan(case: Case, c: Config) -> Plan:
    depth, runs = case.depth, ceil_div(case.group_out, c.channels)
    return portable_gradient_plan(
        SOURCE,
        case,
        tiles(case, c),
        c.splits,
        THREADS,
        block_sum_bytes(THREADS, c.channels),
        Weights(tiles=tiles(case, c), depth=depth, runs=runs, splits=c.splits),
        **gather_parameters(case),
        RANK=case.problem.rank,
        CHANNELS=c.channels,
        LANES=c.lanes,
        ROWS=THREADS // c.lanes,
    )
