"""What the estimates of the Hopper kernels share."""

from math import gcd, prod

from convbench.algorithms.common.estimates import CYCLES_PER_US, epilogue_cycles, overlapped
from convbench.algorithms.hopper.output import StagingBuffer
from convbench.algorithms.hopper.packed import PackedStream
from convbench.algorithms.hopper.tiles import Tiling
from convbench.plan.case import Case
from convbench.plan.kernel import Coefficients
from convbench.plan.sizes import ceil_div

GPC_SMS = 16  # requests for one line from within a GPC are served together


def store_cycles(case: Case, staging: StagingBuffer, sums: int, fit: Coefficients) -> float:
    """How long a warpgroup takes to store this many sums a thread, where TMA cannot."""
    if staging.by_tma:
        return 0
    if "y" in case.planes:
        return sums * (fit.planes.cycles_per_sum + fit.planes.cycles_per_store / staging.vector)
    if not staging.boxes:
        return sums * fit.output.store_cycles_per_sum
    return sums * fit.output.copy_cycles_per_sum / staging.vector**0.5


def planes_cost(case: Case, tiling: Tiling, fit: Coefficients) -> float:
    """What a tile's short runs in the planes of y add, as a share of the problem's traffic."""
    if "y" not in case.planes:
        return 0
    k, p, out_width = fit.planes, case.original.problem, min(tiling.out[2], case.planes["y"].pixels)
    is_one_run = tiling.width >= out_width and tiling.images == 1
    run_bytes = min(tiling.width, out_width) * (tiling.height if is_one_run else 1) * case.element_bytes
    partial_bytes = 32 - gcd(32, run_bytes, out_width * case.element_bytes)  # of a run's first and last sector
    cost = (k.memory_cost_of_runs * 128 + k.memory_cost_of_partial_sectors * partial_bytes) / run_bytes
    return cost * prod(p.y_shape) * case.element_bytes / p.traffic_bytes


def packed_us(s: PackedStream, busy_cycles: float, alone_cycles: float, fit: Coefficients) -> float:
    """From the cycles that one 64-pixel product keeps the SM busy, and that it takes a warpgroup alone."""
    case, block, k = s.case, s.block, fit.packed
    products = block.warpgroups * block.m_repeats
    output_bytes = block.positions * s.channels * case.element_bytes
    stores = store_cycles(case, s.staging, s.channels // 2, fit)
    stores += s.channels // 2 * epilogue_cycles(case, fit, shuffles_terms=True)
    busy = products * (k.busy_share * busy_cycles + k.busy_share_of_stores * stores)
    busy += output_bytes / 64 + s.patch_bytes / 128
    alone = block.m_repeats * (alone_cycles + stores) + k.tile_cycles
    if "y" in case.planes:  # each warp works out its addresses, and waits for the others
        busy += fit.planes.busy_cycles_per_warpgroup * block.warpgroups
        alone += fit.planes.tile_cycles

    per_sm = ceil_div(s.grid, case.device.sms)
    waiting = overlapped(alone, k.latency_cycles / s.slots * (s.rounds > s.slots))
    cycles = s.rounds * overlapped(per_sm * overlapped(busy, s.patch_bytes / k.load_bytes_per_cycle), waiting)
    packing = s.weight_bytes * (per_sm * k.pack_cycles_per_byte + k.pack_cycles_per_thread_byte / s.threads)
    ends = packing + k.last_tile_share * max(busy, alone)

    loaded = s.grid * s.rounds * s.patch_bytes / case.original.problem.traffic_bytes
    memory_share = k.memory_share + k.memory_cost_of_halos * loaded
    if s.channels < case.problem.out_channels:  # blocks then write parts of one line, or even of one sector
        run_bytes = s.channels * case.element_bytes
        memory_share += k.memory_cost_of_partial_lines * (run_bytes % 128 > 0)
        memory_share += k.memory_cost_of_partial_sectors * (run_bytes % 32 > 0)
    memory_share += planes_cost(case, s.tiling, fit)
    streaming_us = overlapped(cycles / CYCLES_PER_US, case.memory_us * memory_share, k.memory_overlap)
    return k.start_us + ends / CYCLES_PER_US + streaming_us
