"""How long kernels/tma.cu takes, roughly and less roughly. The constants are fitted to timings on an H100."""

from convbench.algorithms.case import ceil_div, round_up
from convbench.algorithms.cost import CYCLES_PER_US, overlapped
from convbench.algorithms.tma_pipeline import store_cycles
from convbench.algorithms.tma_shape import MAX_UNROLLED_TAPS, Patch, Shape, View, cluster_sms

GPC_SMS = 16  # requests for one line from within a GPC are served together

# The main loop
STEP_CYCLES = 110.0  # the least that one turn takes
ROLLED_CYCLES = 20.0  # added to a turn where the taps are too many to unroll
NARROW_ROW_CYCLES = 2.6  # added to a wgmma whose operands have rows under 128 bytes
SPLIT_STEP_CYCLES = 460.0  # in which an f32 warpgroup splits and adds, and starts no product
LOAD_CYCLES_PER_ROW = 1.85  # from L2 into one SM
LATENCY_CYCLES = 1600.0  # of a load, which the rings must cover
L2_BYTES_PER_CYCLE = 6300.0
UNSHARED = 0.13  # the part of the requests that could be served together, and is not
ALIASING_COST = 1.3  # of reading x where its pixels lie a multiple of 4 KiB apart
STRADDLING_COST = 1.3  # of groups that do not start on multiples of 64 bytes
OVERLAP = 3.8

# The ends of a tile
TILE_CYCLES = 190.0
STAGE_CYCLES_PER_SUM = 1.66
HIDDEN_EPILOGUE = 0.42  # what remains of it, where another warpgroup multiplies meanwhile
REDUCE_CYCLES_PER_OUTPUT = 0.3

# The ends of the kernel
RESTART_CYCLES = 830.0  # of a block that follows another on its SM
START_US = 1.6
CROWDED_US = 0.33  # where the next kernel has no room to start early
CLUSTER_US = 0.13
FIRST_CYCLES_PER_BYTE = 0.0027
LAST_CYCLES_PER_BYTE = 0.028

# Memory
MEMORY_OVERLAP = 1.89
MEMORY_SHARE = 0.91
DEALT_MEMORY_SHARE = 0.83  # where blocks are dealt out as SMs come free
MEMORY_COST_OF_LARGE_TILES = 0.055  # at 64 KiB of output
MEMORY_COST_OF_PARTIAL_LINES = 0.027


def _wgmma_cycles(view: View, n: int) -> float:
    """Bound by the tensor cores, or by reading the operands from shared memory."""
    if view.split:
        return 3 * max(n / 2, 16)
    return max(n / 2, 16 + n / 4 + NARROW_ROW_CYCLES * (view.row_bytes < 128))


def rough_cycles(view: View, patch: Patch, channels: int, pixels_on_m: int, parts: int) -> float:
    """For a tile, before anything else is chosen."""
    m, n = (patch.columns, channels) if pixels_on_m else (channels, round_up(patch.columns, 8))
    m_blocks, shifted = ceil_div(m, 64), patch.shifted_high * patch.shifted_wide
    steps = ceil_div(view.chunks * view.taps // shifted, parts) * shifted
    waves = ceil_div(patch.boxes * view.channel_tiles(channels), view.case.device.sms)
    weight_rows = channels * (1 + view.split)
    if steps * weight_rows * view.row_bytes <= 150 << 10:
        weight_rows //= waves
    load = (patch.rows / shifted + weight_rows) * view.row_bytes / 56
    product = view.k_steps * m_blocks * _wgmma_cycles(view, n)
    step = max(product, load, STEP_CYCLES) + 0.2 * min(product, load)
    return waves * (steps * step + 100) + m_blocks * n * (6 if parts == 1 else 14) + (400 if parts > 1 else 0)


def _main_loop_cycles(s: Shape, per_sm: int, together: int) -> float:
    """Of one tile, on an SM that computes `per_sm` of them in `together` blocks at a time."""
    view, c, case = s.view, s.config, s.view.case
    own = view.k_steps * s.m_blocks * _wgmma_cycles(view, s.n) + ROLLED_CYCLES * (s.shifted > MAX_UNROLLED_TAPS)
    alone = own + SPLIT_STEP_CYCLES if view.split else max(own, STEP_CYCLES)
    products = s.steps * max(own * c.warpgroups, alone / together)

    x_bytes, w_bytes = s.block_loads * s.x_bytes, s.steps * s.w_bytes / (s.rounds if s.resident else 1)
    port = (x_bytes + w_bytes) / view.row_bytes * LOAD_CYCLES_PER_ROW * max(view.row_bytes, 64) / 128

    x_trips = s.block_loads / (s.x_slots - 0.5) if s.x_slots < s.block_loads * s.rounds else 0
    w_trips = s.steps / (s.w_slots - 1) if not s.resident and s.w_slots < s.steps * s.rounds else 0
    latency = LATENCY_CYCLES * max(x_trips, w_trips) / together

    x_served = min(1 / c.sharers, UNSHARED + max(view.groups / s.channel_tiles, s.patch.boxes / GPC_SMS))
    x_served *= ALIASING_COST if case.group_in * view.groups * case.element_bytes % 4096 == 0 else 1
    w_served = min(1, UNSHARED + s.channel_tiles * c.parts / GPC_SMS)
    l2 = s.tiles * c.parts / per_sm * (x_bytes * x_served + w_bytes * w_served) / L2_BYTES_PER_CYCLE
    return (products**OVERLAP + port**OVERLAP + latency**OVERLAP + l2**OVERLAP) ** (1 / OVERLAP)


def _sm_cycles(s: Shape, per_sm: int, together: int) -> float:
    c, main = s.config, _main_loop_cycles(s, per_sm, together)
    if c.parts > 1:
        epilogue = REDUCE_CYCLES_PER_OUTPUT * s.columns * c.channels
    else:
        epilogue = TILE_CYCLES + s.sums * STAGE_CYCLES_PER_SUM + store_cycles(s.view.case, s.stage, s.sums)
    restarts = per_sm / s.rounds * RESTART_CYCLES if c.rounds else 0
    if (in_flight := c.teams * together) == 1:
        return per_sm * (main + epilogue) + restarts
    return per_sm * max(main + HIDDEN_EPILOGUE * epilogue, (main + epilogue) / in_flight) + epilogue / 2 + restarts


def estimate_us(s: Shape) -> float:
    c, case = s.config, s.view.case
    sms = cluster_sms(case.device.sms, c.parts * c.sharers)
    per_sm, together = ceil_div(s.tiles * c.parts, sms), min(c.blocks, ceil_div(s.grid * c.parts, sms))
    output_bytes = s.columns * c.channels * case.element_bytes

    partial_lines = s.channel_tiles > 1 and c.channels * case.element_bytes % 128 > 0
    memory_share = DEALT_MEMORY_SHARE if c.rounds else MEMORY_SHARE
    memory_share += MEMORY_COST_OF_LARGE_TILES * output_bytes / 65536 + MEMORY_COST_OF_PARTIAL_LINES * partial_lines
    memory_us = s.view.groups * case.memory_us * memory_share
    busy_us = overlapped(_sm_cycles(s, per_sm, together) / CYCLES_PER_US, memory_us, MEMORY_OVERLAP)
    if s.view.groups > 1 and s.view.group_in * case.element_bytes % 64:
        busy_us *= STRADDLING_COST

    ends = FIRST_CYCLES_PER_BYTE * (s.x_bytes + s.w_bytes) + LAST_CYCLES_PER_BYTE * output_bytes / c.parts
    crowded = together * 2 * s.shared_bytes > case.device.shared_bytes
    start_us = s.view.sources.estimate_us + START_US + CROWDED_US * crowded + CLUSTER_US * (c.parts * c.sharers > 1)
    return start_us + ends / CYCLES_PER_US + busy_us
