"""How long `im2col` takes."""

from convbench.algorithms.common import gathered_wgrad
from convbench.algorithms.common.estimates import gathered_wgrad_us, grid_us
from convbench.algorithms.common.gather import gather_vector, group_tiles
from convbench.algorithms.common.occupancy import resident_blocks
from convbench.algorithms.im2col.im2col import Config
from convbench.plan.case import Case
from convbench.plan.kernel import Coefficients


def im2col_us(case: Case, c: Config, fit: Coefficients) -> float:
    k, steps = fit.im2col, c.steps(case)
    vector_bytes = gather_vector(case) * case.element_bytes
    products = c.pixels * c.channels * c.row_bytes / k.product_bytes_per_cycle
    copies = (c.pixels + c.channels) * c.row_bytes * (k.copy_cycles / vector_bytes + k.copy_cycles_per_byte)
    stores = c.pixels * c.channels * k.store_cycles_per_output
    stores *= k.single_store_cost if case.y_vector(case.group_out) == 1 else 1
    busy = steps * (products + copies + k.step_cycles) + stores
    latency = steps * (k.plain_load_cycles if vector_bytes == 2 else k.latency_cycles / (c.stages - 1))
    registers = c.pixels * c.channels // c.threads + 64
    resident = resident_blocks(case.device, c.threads, registers, c.shared_bytes(case))
    return grid_us(case, group_tiles(case, c.pixels, c.channels), resident, busy, latency, k.memory_share, fit)


def im2col_wgrad_us(case: Case, c: gathered_wgrad.Config, fit: Coefficients) -> float:
    return gathered_wgrad_us(case, c, case.element_bytes / fit.im2col_wgrad.product_bytes_per_cycle, fit)
