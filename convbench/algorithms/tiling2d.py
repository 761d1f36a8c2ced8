"""Implicit GEMM on the fp32 cores: see kernels/tiling2d.cu. Its tiles serve `matmul` too."""

from collections.abc import Iterator
from typing import NamedTuple

from convbench.algorithms.case import Case, ceil_div, require
from convbench.algorithms.cost import grid_us, resident_blocks
from convbench.algorithms.geometry import divisors, gather_vector, group_tiles, portable_plan
from convbench.algorithms.launch import Plan
from convbench.device import Device

ALGORITHM = "tiling2d"
MAX_VECTOR = 4

# Fitted to timings on an H100
FACTOR_CYCLES = 0.42
LOAD_CYCLES = 29.0
STEP_CYCLES = 97.0
STEP_LATENCY_CYCLES = 440.0
MEMORY_SHARE = 1.63


class Config(NamedTuple):
    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int

    @property
    def threads(self) -> int:
        return self.rows * self.columns // (self.thread_rows * self.thread_columns)

    @property
    def shared_bytes(self) -> int:
        return 2 * 4 * self.depth * (self.rows + self.columns + 8)

    def loads(self, vector: int) -> int:
        """Vectors that a thread fetches in a step."""
        return ceil_div((self.rows + self.columns) * self.depth, vector * self.threads)

    def resident(self, device: Device, vector: int, registers_per_load: int) -> int:
        sums, factors = self.thread_rows * self.thread_columns, 2 * (self.thread_rows + self.thread_columns)
        registers = sums + factors + self.loads(vector) * (vector + registers_per_load) + 20
        return resident_blocks(device, self.threads, min(registers, 255), self.shared_bytes)

    def cycles(self, depth: int, vector: int) -> tuple[float, float]:
        """How long a block keeps its SM busy, and how much longer it takes alone."""
        products, factors = self.thread_rows * self.thread_columns, self.thread_rows + self.thread_columns
        step = self.depth * (products + factors * FACTOR_CYCLES) + STEP_CYCLES
        step += self.loads(vector) * (LOAD_CYCLES + 2 * vector)
        steps = ceil_div(depth, self.depth)
        return steps * step * self.threads / 128, steps * STEP_LATENCY_CYCLES

    def constants(self) -> dict[str, int]:
        return {
            "TILE_ROWS": self.rows,
            "TILE_COLUMNS": self.columns,
            "TILE_DEPTH": self.depth,
            "THREAD_ROWS": self.thread_rows,
            "THREAD_COLUMNS": self.thread_columns,
        }


TILES = (
    Config(32, 32, 16, 4, 4),
    Config(64, 16, 16, 4, 4),
    Config(64, 32, 16, 4, 4),
    Config(64, 64, 16, 4, 4),
    Config(64, 64, 16, 8, 4),
    Config(128, 32, 8, 8, 4),
    Config(128, 64, 8, 8, 8),
    Config(128, 64, 16, 8, 8),
    Config(128, 128, 8, 8, 8),
    Config(128, 128, 16, 8, 8),
    Config(128, 128, 8, 16, 8),
    Config(256, 128, 16, 16, 8),
)


def _resident(case: Case, c: Config) -> int:
    return c.resident(case.device, gather_vector(case, MAX_VECTOR), 7 + 2 * case.wide)


def candidates(case: Case) -> Iterator[Config]:
    require(case.problem.dtype != "tf32", "it uses no tensor cores: ask for f32")
    vector = gather_vector(case, MAX_VECTOR)
    for tile in TILES:
        most_loads = 4 if tile.thread_rows * tile.thread_columns > 64 else 12
        if tile.columns < 2 * max(17, case.group_out) and tile.loads(vector) <= most_loads:
            yield tile


def estimate_us(case: Case, c: Config) -> float:
    cycles = c.cycles(case.problem.depth, gather_vector(case, MAX_VECTOR))
    return grid_us(case, group_tiles(case, c.rows, c.columns), _resident(case, c), *cycles, MEMORY_SHARE)


def plan(case: Case, c: Config) -> Plan:
    return portable_plan(
        "tiling2d",
        case,
        group_tiles(case, c.rows, c.columns),
        c.threads,
        c.shared_bytes,
        *divisors(ceil_div(case.group_out, c.columns), case.problem.groups),
        **c.constants(),
        BLOCKS_PER_SM=min(4, _resident(case, c)),
        X_VECTOR=gather_vector(case, MAX_VECTOR),
        Y_VECTOR=min(MAX_VECTOR, case.y_vector(case.group_out)),
    )
