"""How long `tiling2d` and `matmul` take."""

from convbench.algorithms.common import gathered_wgrad
from convbench.algorithms.common.estimates import coefficients_for, gathered_wgrad_us, grid_cycles, grid_us
from convbench.algorithms.common.gather import gather_vector, group_tiles
from convbench.algorithms.tiling2d.matmul import Product
from convbench.algorithms.tiling2d.product import MAX_VECTOR, Config, tiles_for
from convbench.algorithms.tiling2d.tiling2d import resident
from convbench.device import Device
from convbench.plan.case import Case
from convbench.plan.kernel import Coefficients
from convbench.plan.sizes import ceil_div


def _block_cycles(c: Config, whole_depth: int, vector: int, k: Coefficients) -> tuple[float, float]:
    """How long a block keeps its SM busy, and how much longer it takes alone."""
    products, factors = c.thread_rows * c.thread_columns, c.thread_rows + c.thread_columns
    step = c.depth * (products + factors * k.factor_cycles) + k.step_cycles
    step += c.loads(vector) * (k.load_cycles + k.load_cycles_per_element * vector)
    steps = ceil_div(whole_depth, c.depth)
    return steps * step * c.threads / 128, steps * k.step_latency_cycles


def tiling2d_us(case: Case, c: Config, fit: Coefficients) -> float:
    k = fit.tiling2d
    busy, latency = _block_cycles(c, case.problem.depth, gather_vector(case, MAX_VECTOR), k)
    return grid_us(case, group_tiles(case, c.rows, c.columns), resident(case, c), busy, latency, k.memory_share, fit)


def matmul_tiles(product: Product, device: Device) -> list[Config]:
    """The fastest first."""
    k = coefficients_for(device.name).tiling2d

    def cycles(tile: Config) -> float:
        busy, latency = _block_cycles(tile, product.depth, product.narrowest_vector, k)
        return grid_cycles(device, product.blocks(tile), product.resident(device, tile), busy, latency)

    return sorted(tiles_for(product.depth), key=cycles)


def tiling2d_wgrad_us(case: Case, c: gathered_wgrad.Config, fit: Coefficients) -> float:
    return gathered_wgrad_us(case, c, 1 / fit.tiling2d_wgrad.products_per_cycle, fit)
