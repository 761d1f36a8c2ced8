"""How long the kernels of the `tma` family take. `tma` also has a rougher count, which orders its tiles."""

from convbench.algorithms.common.estimates import (
    CYCLES_PER_US,
    coefficients_for,
    epilogue_cycles,
    overlapped,
    repack_us,
)
from convbench.algorithms.common.occupancy import cluster_sms
from convbench.algorithms.hopper.estimates import GPC_SMS, packed_us, planes_cost, store_cycles
from convbench.algorithms.hopper.thin_rows import reads_words
from convbench.algorithms.tma import tma_thin
from convbench.algorithms.tma.gemm import Gemm
from convbench.algorithms.tma.patch import Patch
from convbench.algorithms.tma.shape import Config, Shape, shape_of
from convbench.plan.case import Case
from convbench.plan.kernel import Coefficients
from convbench.plan.sizes import ceil_div, round_up


def _wgmma_cycles(gemm: Gemm, n: int, k: Coefficients) -> float:
    """Bound by the tensor cores, or by reading the operands from shared memory."""
    if gemm.tf32x3:
        return 3 * max(n / 2, 16)
    return max(n / 2, 16 + n / 4 + k.narrow_row_cycles * (gemm.row_bytes < 128))


def rough_cycles(gemm: Gemm, patch: Patch, channels: int, pixels_on_m: int, split_k: int) -> float:
    """For a tile, before anything else is chosen."""
    fit = coefficients_for(gemm.case.device.name)
    k, rough = fit.tma, fit.tma_rough
    m, n = (patch.positions, channels) if pixels_on_m else (channels, round_up(patch.positions, 8))
    m_repeats, steps = ceil_div(m, 64), patch.steps(gemm, split_k)
    waves = ceil_div(patch.boxes * gemm.channel_tiles(channels), gemm.case.device.sms)
    weight_rows = channels * (1 + gemm.tf32x3)
    if steps * weight_rows * gemm.row_bytes <= rough.resident_bytes:
        weight_rows //= waves
    load = (patch.rows / patch.reuse + weight_rows) * gemm.row_bytes / rough.load_bytes_per_cycle
    product = gemm.k_steps * m_repeats * _wgmma_cycles(gemm, n, k)
    step = max(product, load, k.step_cycles) + rough.unhidden_share * min(product, load)
    epilogue = m_repeats * n * (rough.store_cycles_per_column if split_k == 1 else rough.reduce_cycles_per_column)
    return (
        waves * (patch.work_share(gemm, waves) * steps * step + rough.tile_cycles)
        + epilogue
        + planes_cost(gemm.case, patch.tiling, fit) * gemm.case.memory_us * CYCLES_PER_US
        + (rough.split_cycles if split_k > 1 else 0)
    )


def _port_cycles(s: Shape, x_bytes: float, w_bytes: float, k: Coefficients) -> float:
    """What these loads take of the port from the L2 into their SM."""
    gemm, c, case = s.gemm, s.config, s.gemm.case
    x_cost = k.strided_row_cost if s.shifted > 1 and max(case.stride) > 1 else 1
    # TMA is slow to fill in zeros: past the last input channel, and in the rows past the last output channel.
    clipped = (case.group_in * case.element_bytes % gemm.row_bytes > 0) / gemm.slices
    outside = -case.problem.out_channels % c.channels / c.channels if s.taps_on_n == 1 else 0
    x_cost += k.clipped_x_cost * clipped
    w_cost = 1 + (k.clipped_w_cost * clipped + k.outside_w_cost * outside) / c.w_multicast
    rows = (x_cost * x_bytes + w_cost * w_bytes) / gemm.row_bytes
    return rows * k.load_cycles_per_row * max(gemm.row_bytes, 64) / 128


def _main_loop_cycles(s: Shape, per_sm: int, together: int, k: Coefficients) -> float:
    """Of one tile, on an SM that computes `per_sm` of them in `together` blocks at a time."""
    gemm, c, case = s.gemm, s.config, s.gemm.case
    # A step: what its products take, and what it takes a warpgroup that has the SM to itself.
    loops_over_taps = s.shifted > 1 and not s.unrolls_taps
    own = gemm.k_steps * s.m_repeats * _wgmma_cycles(gemm, s.n, k) + k.rolled_cycles * loops_over_taps
    least = k.step_cycles + k.ragged_step_cycles * s.patch.ragged
    alone = own + k.tf32x3_step_cycles if gemm.tf32x3 else max(own, least)
    products = s.steps * max(own * c.warpgroups, alone / together)
    if case.scatter and c.pixels_on_m:  # the weights are the operand on N, which wgmma then reads transposed
        products *= k.transposed_weights_cost

    x_bytes, w_bytes = s.block_loads * s.x_bytes, s.steps * s.w_bytes / (s.rounds if s.resident else 1)
    port = _port_cycles(s, x_bytes, w_bytes, k)

    # Trips to memory that the rings are too short to cover.
    x_trips = s.block_loads / (s.x_slots - 0.5) if s.x_slots < s.block_loads * s.rounds else 0
    w_trips = s.steps / (s.w_slots - 1) if not s.resident and s.w_slots < s.steps * s.rounds else 0
    latency = k.latency_cycles * max(x_trips, w_trips) / together
    if s.w_slots < s.steps * s.rounds and not s.resident:  # a warpgroup's products stop at each wait for weights
        products += s.steps * k.streamed_weights_cycles / together

    # The L2, for all SMs. `unshared` is the part of the requests that could be served together, and is not. Pixels
    # that lie a multiple of 4 KiB apart alias.
    x_served = min(1 / c.multicast, k.unshared + max(gemm.groups / s.channel_tiles, s.patch.boxes / GPC_SMS))
    x_served *= k.aliasing_cost if case.group_in * gemm.groups * case.element_bytes % 4096 == 0 else 1
    w_served = min(1 / c.w_multicast, k.unshared + s.channel_tiles * c.split_k / GPC_SMS)
    l2 = s.tiles * c.split_k / per_sm * (x_bytes * x_served + w_bytes * w_served) / k.l2_bytes_per_cycle
    return (products**k.overlap + port**k.overlap + latency**k.overlap + l2**k.overlap) ** (1 / k.overlap)


def _sm_cycles(s: Shape, per_sm: int, together: int, fit: Coefficients) -> float:
    c, k = s.config, fit.tma
    main = s.patch.work_share(s.gemm, per_sm) * _main_loop_cycles(s, per_sm, together, k)
    if c.split_k > 1:
        epilogue = k.reduce_cycles_per_output * s.positions * c.channels
        epilogue += k.gathered_residual_cycles * s.sums / c.split_k * bool(s.gemm.case.residual_pitch)
    elif s.taps_on_n > 1:
        epilogue = k.tile_cycles + s.sums * k.term_cycles_per_sum
        epilogue += k.store_cycles_per_run * s.positions * s.gemm.case.problem.out_channels / s.staging.vector
    else:
        epilogue = k.tile_cycles + s.sums * k.stage_cycles_per_sum + store_cycles(s.gemm.case, s.staging, s.sums, fit)
    if "y" in s.gemm.case.planes:  # a consumer's stores wait for the memory, where TMA's would not hold it up
        epilogue += fit.planes.stall_cycles_per_byte * s.positions * c.channels * s.gemm.case.element_bytes / c.split_k
    epilogue += s.sums / c.split_k * epilogue_cycles(s.gemm.case, fit, shuffles_terms=bool(c.pixels_on_m))
    restarts = per_sm / s.rounds * k.restart_cycles if c.rounds else 0
    if (in_flight := c.consumers * together) == 1:
        return per_sm * (main + epilogue) + restarts
    tile = max(main + k.hidden_epilogue * epilogue, (main + epilogue) / in_flight)
    return per_sm * tile + k.last_epilogue_share * epilogue + restarts


def tma_us(original: Case, c: Config, fit: Coefficients) -> float:
    s, k = shape_of(original, c), fit.tma
    case = s.gemm.case
    sms = cluster_sms(case.device.sms, c.cluster)
    per_sm, together = ceil_div(s.tiles * c.split_k, sms), min(c.blocks, ceil_div(s.grid * c.split_k, sms))
    output_bytes = s.positions * c.channels * case.element_bytes

    memory_share = k.dealt_memory_share if c.rounds else k.memory_share
    memory_share += k.memory_cost_of_large_tiles * output_bytes / 65536 + planes_cost(case, s.patch.tiling, fit)
    if s.channel_tiles > 1 and "y" not in case.planes:  # blocks then write parts of one line, or even of one sector
        run_bytes = c.channels * case.element_bytes
        memory_share += k.memory_cost_of_partial_lines * (run_bytes % 128 > 0)
        memory_share += k.memory_cost_of_partial_sectors * (run_bytes % 32 > 0)
    memory_us = case.memory_us * memory_share
    busy_us = overlapped(_sm_cycles(s, per_sm, together, fit) / CYCLES_PER_US, memory_us, k.memory_overlap)
    if s.gemm.groups > 1 and s.gemm.group_in * case.element_bytes % 64:  # groups straddle 64-byte lines
        busy_us *= k.straddling_cost
    if s.gemm.uneven and s.shifted > 1:  # a phase with few taps loads the halo of the one with the most
        busy_us *= k.uneven_halo_cost
    if case.scatter and c.blocks > 1:
        busy_us *= k.short_ring_cost
    if c.blocks > 1 and s.grid * c.split_k <= sms:  # two blocks may land on one SM, and leave another idle
        busy_us *= k.doubling_cost_after_copy if s.gemm.inputs.workspace_bytes else 1
        busy_us *= k.doubling_cost_in_clusters if c.cluster > 1 else 1

    ends = k.first_cycles_per_byte * (s.x_bytes + s.w_bytes) + k.last_cycles_per_byte * output_bytes / c.split_k
    crowded = together * 2 * s.shared_bytes > case.device.shared_bytes  # the next kernel cannot start early
    start_us = k.start_us + k.crowded_us * crowded + k.cluster_us * (c.cluster > 1)
    return repack_us(case, s.gemm.inputs, fit) + start_us + ends / CYCLES_PER_US + busy_us


def tma_thin_us(case: Case, c: tma_thin.Config, fit: Coefficients) -> float:
    stream, k = tma_thin.Shape(case, c).stream, fit.tma_thin
    tensor_cycles = stream.k_steps * (3 if case.problem.dtype == "f32" else 1) * c.channels / 2
    gathers = stream.k_steps * (1 if reads_words(stream.case) else k.half_word_cost)
    if case.problem.dtype == "f32":
        gathers *= k.splitting_cost
    busy = max(tensor_cycles, tensor_cycles / 2 + k.busy_cycles_per_k_step * gathers)
    alone = tensor_cycles + k.alone_cycles_per_k_step * gathers + k.alone_cycles
    return repack_us(case, tma_thin.inputs_of(case), fit) + packed_us(stream, busy, alone, fit)
