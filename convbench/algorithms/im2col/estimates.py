"""How long `im2col` takes."""

from math import prod

from convbench.algorithms.common import gathered_wgrad
from convbench.algorithms.common.estimates import (
    gathered_wgrad_us,
    grid_us,
    overlapped,
    partials_us,
    repack_us,
    transposes_us,
)
from convbench.algorithms.im2col.im2col import Config, Gathering, Shape
from convbench.algorithms.im2col.splits import partial_bytes
from convbench.plan.case import Case
from convbench.plan.kernel import Coefficients


def _other_launches_us(case: Case, c: Config, fit: Coefficients) -> float:
    time_us = partials_us(case, partial_bytes(case, c.splits), fit) + fit.gradient.launch_us * (c.splits > 1)
    gathering = Gathering(case, c.repacks)
    time_us += repack_us(case, gathering.inputs, fit)
    if gathering.transposes_weights:
        time_us += transposes_us(case, [each for each in case.original.operands if each.role == "w"], fit)
    return time_us


def im2col_us(case: Case, c: Config, fit: Coefficients) -> float:
    s, k, copy_bytes = Shape(case, c), fit.im2col, Gathering(case, c.repacks).vector_bytes
    steps = s.steps * case.filter_taps / (prod(case.taps) * case.phases)  # the mean of all phases
    products = c.pixels * c.channels * c.row_bytes / k.product_bytes_per_cycle
    copies = (c.pixels + c.channels) * c.row_bytes * (k.copy_cycles / copy_bytes + k.copy_cycles_per_byte)
    copies *= k.cached_copy_share if c.through_l1 else 1
    reads = (c.pixels * s.warps_across + c.channels * s.warps_down) * c.row_bytes * k.read_cycles_per_byte
    stores = c.pixels * c.channels * k.store_cycles_per_output
    stores *= k.single_store_cost if case.y_vector(case.group_out) == 1 else 1
    busy = steps * (overlapped(products, copies + reads, k.overlap) + k.step_cycles) + stores + k.block_cycles
    latency = (
        steps * (k.plain_load_cycles if copy_bytes == 2 else k.latency_cycles / (c.stages - 1)) + k.first_trip_cycles
    )
    latency += k.alone_share * busy * 128 / s.threads  # a few warps cannot keep the tensor cores busy
    own_us = grid_us(case, s.tiles * c.splits, s.resident, busy, latency, k.memory_share, fit)
    return own_us + _other_launches_us(case, c, fit)


def im2col_wgrad_us(case: Case, c: gathered_wgrad.Config, fit: Coefficients) -> float:
    return gathered_wgrad_us(case, c, case.element_bytes / fit.im2col_wgrad.product_bytes_per_cycle, fit)
