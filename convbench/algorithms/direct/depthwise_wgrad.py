"""The weight gradient of a depthwise layer: see kernels/direct/depthwise_wgrad.cu."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from convbench.algorithms.common.gradient import portable_gradient_plan, split_counts
from convbench.algorithms.common.occupancy import resident_blocks
from convbench.algorithms.common.partials import block_sum_bytes
from convbench.algorithms.direct.depthwise_row import RowShape, even_lanes, extents, require_depthwise_rows, vectors
from convbench.plan.case import Case, remembered, require
from convbench.plan.launch import Plan
from convbench.plan.sizes import ceil_div, evened
from convbench.plan.structs import StructType

SOURCE = "direct/depthwise_wgrad.cu"
MAX_FILTER_ROWS = 9  # of a block
MAX_REGISTERS = 232

Strips = StructType(SOURCE, "Strips")


class Config(NamedTuple):
    vector: int
    columns: int
    lanes: int
    walkers: int
    splits: int = 1


def _filter_rows(case: Case) -> int:
    return evened(case.taps[0] * case.taps[1], MAX_FILTER_ROWS)


@remembered
class Shape(RowShape):
    """What follows from a configuration."""

    def __init__(self, case: Case, c: Config) -> None:
        super().__init__(case, c.vector, c.columns, c.lanes)
        self.threads = c.lanes * _filter_rows(case) * c.walkers
        self.row_tiles = ceil_div(case.taps[0] * case.taps[1], _filter_rows(case))
        self.tiles = self.channel_tiles * self.row_tiles
        self.lattices = min(case.dilation[2], case.out[2])
        self.across = ceil_div(case.out[2], case.dilation[2] * c.columns)
        self.steps = case.problem.batch * case.out[0] * case.out[1] * self.lattices * self.across
        self.walker_steps = ceil_div(self.steps, c.walkers * c.splits)

        sums = c.vector * case.taps[2]
        self.shared_bytes = block_sum_bytes(self.threads, sums)
        self.registers = sums + self.row_words + c.columns * ceil_div(c.vector * case.element_bytes, 4) + 52
        self.resident = resident_blocks(case.device, self.threads, min(255, self.registers), self.shared_bytes)
        self.fits = self.span_fits and self.resident > 0 and not case.skips(cramped=self.registers > MAX_REGISTERS)


def configs(case: Case) -> Iterator[Config]:
    require_depthwise_rows(case)
    require(case.problem.pixels < 2**29, "it counts its steps in 31 bits")
    for vector, columns, threads in product(vectors(case)[:3], extents(case, 2, (4, 8, 14)), (256, 512)):
        runs = case.problem.out_channels // vector
        for lanes in sorted({even_lanes(runs, most) for most in (16, 32)}):
            c = Config(vector, columns, lanes, max(1, threads // (lanes * _filter_rows(case))))
            s = Shape(case, c)
            wanted = (case.device.sms * blocks // s.tiles for blocks in (1, s.resident))
            if s.fits and (threads == 256 or c.walkers > 1):
                yield from (c._replace(splits=n) for n in split_counts(ceil_div(s.steps, c.walkers), columns, *wanted))


def resized(case: Case, c: Config) -> Config | None:
    s = Shape(case, c)
    [splits] = split_counts(ceil_div(s.steps, c.walkers), c.columns, c.splits)
    return c._replace(splits=splits) if any(configs(case)) and c.vector in vectors(case) and s.fits else None


def plan(case: Case, c: Config) -> Plan:
    s = Shape(case, c)
    strips = Strips(
        channel_tiles=s.channel_tiles,
        row_tiles=s.row_tiles,
        lattices=s.lattices,
        across=s.across,
        steps=s.steps,
        walker_steps=s.walker_steps,
    )
    return portable_gradient_plan(
        SOURCE,
        case,
        s.tiles,
        c.splits,
        s.threads,
        s.shared_bytes,
        strips,
        **s.row_parameters,
        FILTER_ROWS=_filter_rows(case),
        WALKERS=c.walkers,
        BLOCKS_PER_SM=s.resident,
    )
