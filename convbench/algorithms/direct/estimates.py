"""How long the kernels of the `direct` family take."""

from math import prod

from convbench.algorithms.common.estimates import (
    CYCLES_PER_US,
    epilogue_cycles,
    gradient_us,
    grid_us,
    overlapped,
    transposes_us,
)
from convbench.algorithms.common.occupancy import resident_blocks
from convbench.algorithms.common.plane_copies import PlaneCopies
from convbench.algorithms.direct import (
    depthwise,
    depthwise_banded,
    depthwise_cover,
    depthwise_large,
    depthwise_planes,
    depthwise_strip,
    depthwise_wgrad,
    direct,
    direct_wgrad,
    grouped,
    narrow_wgrad,
)
from convbench.algorithms.direct.depthwise_cover import DepthwiseShape
from convbench.algorithms.hopper.estimates import packed_us
from convbench.plan.case import Case
from convbench.plan.kernel import Coefficients
from convbench.plan.sizes import ceil_div


def direct_us(case: Case, c: direct.Config, fit: Coefficients) -> float:
    k, vector = fit.direct, direct.x_vector(case)
    steps, taps = case.problem.depth // vector, case.problem.depth // case.group_in
    converted = (c.pixels + c.channels) * vector if case.element_bytes == 2 else 0
    step = c.pixels * c.channels * vector + converted + k.load_instructions * (c.pixels + c.channels)
    instructions = steps * step + k.tap_instructions * taps + k.start_instructions
    instructions += k.source_instructions * c.pixels * case.filter_taps * bool(case.scatter)
    resident = resident_blocks(case.device, direct.THREADS, c.pixels * c.channels + 6 * (c.pixels + c.channels) + 24)
    x_pitch, y_pitch = (n * case.element_bytes for n in (case.x_strides[2] * case.stride[2], case.y_pitch))
    warp_pixels, run_bytes = c.pixels * 32 // c.lanes, c.lanes * c.channels * case.element_bytes

    # L1 serves one line a cycle. Each run of channels of a warp lies in a line of its own, and so does each wide pixel.
    pixel_lines = min(ceil_div(run_bytes * case.group_in, 128 * case.group_out), max(x_pitch / 128, c.lanes / 32))
    lines = steps * (warp_pixels * pixel_lines + c.channels * c.lanes)
    # Where the lines that the warps walk along do not stay in L1, each step asks the L2 again.
    walked_bytes = resident * direct.THREADS / 32 * warp_pixels * pixel_lines * 128
    missed = min(1, (walked_bytes / k.l1_bytes) ** 2) if steps > taps else 0
    stores = warp_pixels * ceil_div(c.channels, case.y_vector(case.group_out))
    l2_cycles = k.load_cycles_per_sector * missed * steps * warp_pixels * pixel_lines
    l2_cycles += k.store_cycles_per_sector * stores * min(ceil_div(run_bytes, 32), y_pitch / 32)
    busy = overlapped(instructions, direct.THREADS / 32 * overlapped(lines * k.cycles_per_line, l2_cycles))
    return grid_us(case, direct.blocks(case, c), resident, busy, k.step_cycles * steps, k.memory_share, fit)


def _cover_us(
    s: DepthwiseShape, products: float, rows_loaded: int, trips_to_memory: float, memory_cost: float, fit: Coefficients
) -> float:
    """From one thread's counts."""
    case, c, k = s.case, s.config, fit.depthwise
    loads, stores = rows_loaded * s.in_columns, c.rows * c.columns
    converted = s.in_vector if case.element_bytes == 2 else 0
    staged = prod(case.taps) * c.lanes * c.vector / c.threads
    accesses = loads * (k.load_instructions + converted) + stores * (k.store_instructions + c.vector)
    instructions = products + accesses + k.weight_instructions * staged
    if case.scatter:  # each weight is looked up, and each product asks whether the phase has its tap
        phase_instructions = k.phase_instructions * rows_loaded if case.phases > 1 else 0
        instructions += k.scattered_weight_instructions * staged + phase_instructions
        trips_to_memory += k.trips_per_scattered_weight * staged
        memory_cost *= 1 + k.memory_cost_of_wide_vectors * c.vector / s.resident
    instructions += k.epilogue_instructions_per_cycle * stores * c.vector * epilogue_cycles(case, fit)
    run_bytes = c.lanes * c.vector * case.element_bytes
    apart = min(1, c.columns * case.problem.out_channels * case.element_bytes / 128)  # tiles that share no line
    lines = (loads + stores) * ceil_div(run_bytes, 128) * max(1, 32 / c.lanes * apart) + prod(case.taps) * c.vector
    busy = ceil_div(c.threads, 32) * overlapped(instructions / k.instructions_per_cycle, lines * k.cycles_per_line)
    short_runs = 128 / run_bytes * (s.channel_tiles > 1)
    memory_share = memory_cost * (k.memory_share + k.memory_cost_of_short_runs * short_runs)
    return grid_us(case, s.blocks, s.resident, busy, k.trip_cycles * trips_to_memory, memory_share, fit)


def depthwise_us(case: Case, c: depthwise_cover.Config, fit: Coefficients) -> float:
    s = depthwise.Shape(case, c)
    trips = s.passes * ceil_div(s.in_rows, s.ahead)
    return _cover_us(s, s.passes * s.products, s.passes * s.in_rows, trips, 1, fit)


def depthwise_strip_us(case: Case, c: depthwise_cover.Config, fit: Coefficients) -> float:
    s, k = depthwise_strip.Shape(case, c), fit.depthwise_strip
    steps = c.rows + (s.live - 1 if s.tiles[0] > 1 else 0)
    trips = steps / s.ahead * k.trips_per_step
    products = steps * (s.step_products + k.step_instructions)
    if case.scatter:
        return _cover_us(s, k.scatter_cost * products, steps * s.step_rows, trips, k.scatter_memory_cost, fit)
    return _cover_us(s, products, steps * s.step_rows, trips, 1, fit)


def depthwise_banded_us(case: Case, c: depthwise_banded.Config, fit: Coefficients) -> float:
    stream, k, high = depthwise_banded.stream_of(case, c), fit.depthwise_banded, case.taps[1]
    warp_products = (4 * c.rows * high + 6 * (high - 1)) * depthwise_banded.quads(case) / 2
    tile = 4 * depthwise_banded.WARPGROUPS * warp_products * k.cycles_per_product
    tile += stream.patch_bytes * k.cycles_per_patch_byte + k.tile_cycles
    streaming_us = overlapped(stream.rounds * tile / CYCLES_PER_US, case.memory_us * k.memory_share)
    return k.start_us + k.last_tile_share * tile / CYCLES_PER_US + streaming_us


def depthwise_planes_us(case: Case, c: depthwise_planes.Config, fit: Coefficients) -> float:
    s, k = depthwise_planes.Shape(case, c), fit.depthwise_planes
    outputs, warps = c.rows * c.columns, c.threads // 32
    stores = outputs // s.y_vector
    converted = s.in_rows * (s.in_columns - s.lead) if case.element_bytes == 2 else 0
    instructions = s.products + converted + k.load_instructions * s.loads + k.store_instructions * stores
    instructions += k.weight_instructions * prod(case.taps) + k.start_instructions
    instructions += k.epilogue_instructions_per_cycle * outputs * epilogue_cycles(case, fit)
    # Each row of tiles in a warp stores a run of its own.
    runs = max(1, 32 / s.across)
    sectors = stores * (c.columns * case.element_bytes + k.sectors_per_run * runs)
    busy = warps * overlapped(instructions / k.instructions_per_cycle, sectors * k.cycles_per_sector)
    memory_share = k.memory_share + k.memory_cost_of_long_runs * s.shared_bytes / 65536
    return grid_us(case, s.blocks, max(1, s.resident), busy, k.trip_cycles, memory_share, fit)


def depthwise_large_us(case: Case, c: depthwise_large.Config, fit: Coefficients) -> float:
    s, k, copies = depthwise_large.Shape(case, c), fit.depthwise_large, PlaneCopies(case, bool(c.transposes))
    warps, outputs = s.threads // 32, s.tile_rows * s.tile_columns
    if s.is_banded:
        products = c.rows * c.columns // 128 * (s.diagonals + 1) / 2 * k.cycles_per_mma
        step = overlapped(products, (c.rows * s.read_columns / 64 + s.diagonals) * k.cycles_per_shared_read)
    else:
        step = (c.columns * s.pass_columns + s.read_columns) * k.cycles_per_warp_product
    loaded = s.passes * (s.patch_elements + s.pass_rows * s.filter_words)
    # Neighbouring pixels of a channels-last tensor lie in different sectors.
    apart = {role: min(32, copies.strides(role)[-2] * case.element_bytes) / 32 for role in copies.all}
    sectors = s.passes * s.patch_elements * apart.pop("x") + outputs * sum(apart.values())
    busy = s.steps * warps * step + (loaded + outputs) * k.cycles_per_element + sectors * k.cycles_per_sector
    latency = loaded / (12 * s.threads) * k.trip_cycles + s.steps * step * max(0, 4 - warps)
    return grid_us(case, s.blocks, s.resident, busy, latency, 1, fit) + transposes_us(case, copies.copied, fit)


def grouped_us(case: Case, c: grouped.Config, fit: Coefficients) -> float:
    s, k = grouped.Shape(case, c), fit.grouped
    products = s.products
    gather = k.gather_cycles * max(min(2, case.stride[2]), grouped.conflicts(c.width))
    busy = products * max(s.bundle_out / 2, gather + s.bundle_out / 4)
    time_us = packed_us(s.stream, busy, products * (k.alone_cycles_per_product + s.bundle_out / 2), fit)
    if case.phases > 1:  # its stores are runs of one tile's channels, a stride apart
        time_us += k.memory_cost_of_strided_runs * case.memory_us * 128 / (s.stream.channels * case.element_bytes)
    return time_us


def direct_wgrad_us(case: Case, c: direct_wgrad.Config, fit: Coefficients) -> float:
    k, steps = fit.direct_wgrad, ceil_div(direct_wgrad.steps(case, c), c.splits)
    pixel = k.pixel_cycles + k.channel_cycles * c.channels + k.row_cycles * max(1, 32 // c.lanes) * (1 + c.channels)
    pixel += k.scattered_cycles * min(32, c.lanes) / min(32, case.group_in)
    busy = steps * direct_wgrad.UNROLLED_PIXELS * pixel + k.end_cycles * c.channels
    blocks, resident = direct_wgrad.tiles(case, c) * c.splits, direct_wgrad.BLOCKS_PER_SM
    own_us = grid_us(case, blocks, resident, busy, steps * k.step_cycles, k.memory_share, fit)
    return own_us + gradient_us(case, c.splits, fit)


def depthwise_wgrad_us(case: Case, c: depthwise_wgrad.Config, fit: Coefficients) -> float:
    s, k = depthwise_wgrad.Shape(case, c), fit.depthwise_wgrad
    loads, warps = s.in_columns + c.columns, ceil_div(s.threads, 32)
    converted = s.in_columns * s.in_vector + c.columns * c.vector if case.element_bytes == 2 else 0
    step = c.columns * c.vector * case.taps[2] + converted + k.load_instructions * loads + k.step_instructions
    step += k.strip_instructions / min(case.out[1], s.walker_steps)
    lines = loads * ceil_div(c.lanes * c.vector * case.element_bytes, 128) * 32 / c.lanes
    busy = warps * s.walker_steps * overlapped(step / k.instructions_per_cycle, lines * k.cycles_per_line)
    busy += c.vector * case.taps[2] * (k.sum_cycles * warps + k.store_cycles * s.threads / c.walkers)
    own_us = grid_us(case, s.tiles * c.splits, s.resident, busy, k.trip_cycles * s.walker_steps, k.memory_share, fit)
    return own_us + gradient_us(case, c.splits, fit)


def narrow_wgrad_us(case: Case, c: narrow_wgrad.Config, fit: Coefficients) -> float:
    s, k = narrow_wgrad.Shape(case, c), fit.narrow_wgrad
    per_sm, warps = ceil_div(s.tiles * s.splits, case.device.sms), 4 * s.warpgroups
    rows_read = min(s.patch.height, c.height * case.taps[1])
    conflicts = min(2, case.stride[2]) * (1 + k.short_row_cost * (c.width < 8))
    reads = k.read_cycles * (rows_read * s.tap_pairs * conflicts + c.height / 2)
    busy = (warps + k.idle_warps / per_sm) * overlapped(k.product_cycles * s.products, reads)
    step = overlapped(
        overlapped(busy, s.step_bytes / k.load_bytes_per_cycle), k.latency_cycles / (s.ring.slots - 0.5) / per_sm
    )
    cycles = s.ring.steps * (per_sm * step + k.step_cycles)
    ends = k.first_cycles_per_byte * s.step_bytes + k.last_step_share * busy
    ends += k.store_cycles * per_sm * c.channels / 8 * case.taps[1] * case.taps[2]
    memory_share = k.memory_share + k.memory_cost_of_blocks * c.blocks
    memory_share += k.memory_cost_of_short_runs * 64 / min(c.channels, case.problem.in_channels)
    if case.problem.in_channels % 16:  # every other pixel starts in the middle of a sector
        memory_share += k.memory_cost_of_partial_sectors * 32 / c.channels
    streaming_us = overlapped(cycles / CYCLES_PER_US, case.memory_us * memory_share)
    return k.start_us + streaming_us + ends / CYCLES_PER_US + gradient_us(case, s.splits, fit)
