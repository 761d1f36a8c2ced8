"""How long kernels/tma.cu takes, roughly and less roughly."""

from convbench.algorithms.case import ceil_div, round_up
from convbench.algorithms.cost import CYCLES_PER_US, STARTUP_US, overlapped
from convbench.algorithms.tma_shape import Patch, Shape, View, cluster_sms

LOAD_BYTES_PER_CYCLE = 52  # from L2 into one SM
STEP_CYCLES = 90  # the least that one turn of the main loop takes


def _product_cycles(view: View, m_blocks: int, n: int) -> float:
    """A step's wgmmas, bound by the tensor cores or by reading their operands from shared memory."""
    return view.k_steps * m_blocks * (3 * max(n / 2, 20) if view.split else max(n / 2, 16 + n / 4))


def rough_cycles(view: View, patch: Patch, channels: int, pixels_on_m: int, parts: int) -> float:
    m, n = (patch.columns, channels) if pixels_on_m else (channels, round_up(patch.columns, 8))
    m_blocks, shifted = ceil_div(m, 64), patch.shifted_high * patch.shifted_wide
    steps = ceil_div(view.chunks * view.taps // shifted, parts) * shifted
    waves = ceil_div(patch.boxes * ceil_div(view.case.problem.out_channels, channels), view.case.device.sms)
    weight_rows = channels * (1 + view.split)
    if steps * weight_rows * view.row_bytes <= 150 << 10:
        weight_rows //= waves
    load = (patch.rows / shifted + weight_rows) * view.row_bytes / LOAD_BYTES_PER_CYCLE
    product = _product_cycles(view, m_blocks, n)
    step = max(product, load, STEP_CYCLES) + 0.2 * min(product, load)
    return waves * (steps * step + 150) + m_blocks * n * (4 if parts == 1 else 10) + (400 if parts > 1 else 0)


def estimate_us(s: Shape) -> float:
    view, c = s.view, s.config
    case = view.case
    per_sm = ceil_div(s.tiles * c.parts, cluster_sms(case.device.sms, c.parts))
    products = s.steps * max(_product_cycles(view, s.m_blocks * c.groups, s.n), STEP_CYCLES)
    load_bytes = s.block_loads * s.x_bytes + s.steps * s.w_bytes / (s.rounds if s.resident else 1)
    main = overlapped(products, load_bytes / LOAD_BYTES_PER_CYCLE)
    outputs = s.columns * c.channels
    epilogue = (400 + outputs / 7) if c.parts > 1 else (200 + outputs / 40) if c.staged else outputs / 12
    hidden = c.teams > 1 or c.blocks > 1
    cycles = per_sm * (overlapped(main, epilogue / 2) if hidden else main + epilogue) + hidden * epilogue
    cycles += outputs * case.element_bytes / 64 / c.parts
    return view.sources.estimate_us + STARTUP_US + overlapped(cycles / CYCLES_PER_US, case.memory_us)
