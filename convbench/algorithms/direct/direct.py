"""The kernel that takes every valid problem: see kernels/direct/direct.cu."""

from collections.abc import Iterator
from typing import NamedTuple

from convbench.algorithms.common.gather import gather_parameters, gather_vector
from convbench.algorithms.common.geometry import output_pixels, portable_plan, whole_geometry
from convbench.algorithms.common.long_sum import segment_on_fp32_cores
from convbench.plan.case import Case
from convbench.plan.launch import Plan
from convbench.plan.sizes import ceil_div
from convbench.plan.structs import StructType

SOURCE = "direct/direct.cu"
THREADS = 128
THREAD_TILES = ((1, 1), (4, 1), (1, 4), (2, 2), (2, 4), (4, 4), (2, 8), (4, 8), (8, 8))  # pixels, channels

Runs = StructType(SOURCE, "Runs")


class Config(NamedTuple):
    pixels: int
    channels: int
    lanes: int


def _channel_tiles(case: Case, c: Config) -> int:
    return ceil_div(case.problem.groups * ceil_div(case.group_out, c.channels), c.lanes)


def blocks(case: Case, c: Config) -> int:
    return _channel_tiles(case, c) * ceil_div(output_pixels(case), THREADS // c.lanes * c.pixels)


def x_vector(case: Case) -> int:
    """The weights of a scatter lie the other way round, and are read one by one."""
    return 1 if case.scatter else gather_vector(case)


def _segment_steps(case: Case) -> int:
    vector = x_vector(case)
    return segment_on_fp32_cores(case.problem.depth // vector, vector)


def configs(case: Case) -> Iterator[Config]:
    most_sums = 32 if _segment_steps(case) else 64
    for pixels, channels in THREAD_TILES:
        if channels < 2 * case.group_out and not case.skips(cramped=pixels * channels > most_sums):
            runs = case.problem.groups * ceil_div(case.group_out, channels)
            yield from (Config(pixels, channels, lanes) for lanes in (1, 4, 32) if lanes < 2 * runs)


def plan(case: Case, c: Config) -> Plan:
    return portable_plan(
        SOURCE,
        case,
        blocks(case, c),
        THREADS,
        0,
        Runs(channel_tiles=_channel_tiles(case, c), of_group=ceil_div(case.group_out, c.channels)),
        whole_geometry,
        **gather_parameters(case),
        SCATTERS=bool(case.scatter),
        THREADS=THREADS,
        SEGMENT_STEPS=_segment_steps(case),
        PIXELS=c.pixels,
        CHANNELS=c.channels,
        LANES=c.lanes,
        ONE_VECTOR=x_vector(case) == case.group_in,
        X_VECTOR=x_vector(case),
        Y_VECTOR=min(c.channels, case.y_vector(case.group_out)),
    )
