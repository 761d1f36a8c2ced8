"""The host's side of gathered_wgrad.cuh."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from convbench.algorithms.common.gather import gather_parameters, place_bytes
from convbench.algorithms.common.gradient import filling_splits, portable_gradient_plan, split_counts
from convbench.algorithms.common.occupancy import resident_blocks
from convbench.plan.case import Case
from convbench.plan.launch import Plan
from convbench.plan.sizes import ceil_div
from convbench.plan.structs import StructType

STEP_PIXELS = {"f16": 32, "bf16": 32, "tf32": 32, "f32": 16}
SPARE_ELEMENTS = 8  # of a row in shared memory
MAX_COPIES = 32  # of a thread in a step: they are unrolled, and each holds an address in registers

WgradOrder = StructType("common/gathered_wgrad.cuh", "WgradOrder")


class Config(NamedTuple):
    channels: int
    columns: int
    warps_down: int
    warps_across: int
    stages: int
    splits: int = 1

    @property
    def threads(self) -> int:
        return 32 * self.warps_down * self.warps_across


class Shape:
    """What follows from a configuration."""

    def __init__(self, case: Case, c: Config) -> None:
        self.step_pixels = STEP_PIXELS[case.problem.dtype]
        self.steps = ceil_div(case.problem.pixels, self.step_pixels)
        self.x_vector, self.dy_vector = case.x_vector(case.group_in), case.y_vector(case.group_out)
        self.column_tiles = ceil_div(case.depth, c.columns)
        self.channel_tiles = ceil_div(case.group_out, c.channels)
        self.tiles = self.column_tiles * self.channel_tiles * case.problem.groups

        row_vectors = c.columns // self.x_vector, c.channels // self.dy_vector
        self.copies = sum(row_vectors) * self.step_pixels // c.threads
        stage_bytes = self.step_pixels * (c.channels + c.columns + 2 * SPARE_ELEMENTS) * case.element_bytes
        self.shared_bytes = c.stages * stage_bytes + 2 * self.step_pixels * place_bytes(case)
        registers = min(255, c.channels * c.columns // c.threads + 68 + 3 * max(0, self.copies - 4))
        self.resident = resident_blocks(case.device, c.threads, registers, self.shared_bytes)
        even = all(c.threads % vectors == 0 and vectors * self.step_pixels % c.threads == 0 for vectors in row_vectors)
        self.fits = even and self.resident > 0 and not case.skips(cramped=self.copies > MAX_COPIES)


def configs(case: Case, tiles: Iterable[tuple[int, int, int, int]]) -> Iterator[Config]:
    """`tiles` are the first four numbers of a Config."""
    for tile in tiles:
        channels, columns, _, _ = tile
        if channels >= 2 * max(17, case.group_out) or columns >= 2 * max(17, case.depth):
            continue
        for stages in (3, 4):
            s = Shape(case, Config(*tile, stages))
            wanted = (
                1,
                *(n for blocks in (1, s.resident) for n in filling_splits(s.tiles, case.device.sms * max(1, blocks))),
            )
            if s.fits:
                yield from (Config(*tile, stages, splits) for splits in split_counts(s.steps, s.step_pixels, *wanted))


def resized(case: Case, c: Config) -> Config | None:
    s = Shape(case, c)
    [splits] = split_counts(s.steps, s.step_pixels, c.splits)
    return c._replace(splits=splits) if s.fits else None


def plan(source: str, case: Case, c: Config) -> Plan:
    s = Shape(case, c)
    order = WgradOrder(
        column_tiles=s.column_tiles, channel_tiles=s.channel_tiles, groups=case.problem.groups, splits=c.splits
    )
    return portable_gradient_plan(
        source,
        case,
        s.tiles,
        c.splits,
        c.threads,
        s.shared_bytes,
        order,
        **gather_parameters(case),
        RANK=case.problem.rank,
        TILE_CHANNELS=c.channels,
        TILE_COLUMNS=c.columns,
        WARPS_DOWN=c.warps_down,
        WARPS_ACROSS=c.warps_across,
        STEP_PIXELS=s.step_pixels,
        STAGES=c.stages,
        X_VECTOR=s.x_vector,
        DY_VECTOR=s.dy_vector,
        BLOCKS_PER_SM=s.resident,
        SHARED_BYTES=s.shared_bytes,
    )
