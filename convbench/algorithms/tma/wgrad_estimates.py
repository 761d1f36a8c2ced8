"""How long the weight gradients of the `tma` family take."""

from convbench.algorithms.common.estimates import CYCLES_PER_US, gradient_us, overlapped, repack_us
from convbench.algorithms.common.occupancy import cluster_sms
from convbench.algorithms.hopper.estimates import GPC_SMS
from convbench.algorithms.hopper.pixel_steps import K_STEP_PIXELS
from convbench.algorithms.hopper.thin_rows import reads_words
from convbench.algorithms.tma import tma_thin_wgrad
from convbench.algorithms.tma.wgrad_shape import PRODUCT_ROWS, Config, Shape, product_of
from convbench.plan.case import Case
from convbench.plan.kernel import Coefficients
from convbench.plan.sizes import ceil_div


def gpc_step_bytes(s: Shape) -> float:
    """What a block asks of the L2 in a step, if all requests for one line from within a GPC are served together."""
    c = s.config
    x_bytes = s.boxes / s.box_tiles * s.box_bytes
    shared, own = (x_bytes, s.dy_bytes) if c.shares_x else (s.dy_bytes, x_bytes)
    together = min(max(1, GPC_SMS / c.split_k), s.box_tiles * s.channel_tiles)  # tiles
    return shared / min(together, s.sharers) + own / max(1, together / s.sharers)


def shape_us(s: Shape, fit: Coefficients) -> float:
    case, c, k = s.product.case, s.config, fit.tma_wgrad
    blocks = s.tiles * c.splits * c.split_k
    per_sm = ceil_div(blocks, cluster_sms(case.device.sms, c.split_k * c.multicast))
    together = min(per_sm, c.blocks)

    # A step: its products, the port from the L2, the L2 itself, and a trip to memory that the ring is too short for.
    own = c.box.pixels // K_STEP_PIXELS * max(s.n / 2, k.operand_cycles + s.n / 4)
    products = max(own * s.warpgroups, (own + k.step_cycles) / together)
    if together < c.blocks:  # some SMs then get two blocks, while others still run the previous kernel
        products *= k.doubling_cost
    x_rows = s.boxes / s.box_tiles * s.x_box.pixels
    port = k.dy_row_cycles * c.down * c.box.pixels + k.x_row_cycles * x_rows
    step_bytes = s.dy_bytes + 2 * c.panel * x_rows
    shared_bytes = step_bytes - s.dy_bytes if c.shares_x else s.dy_bytes
    requested_bytes = step_bytes - shared_bytes * (1 - 1 / c.multicast)
    l2 = (gpc_step_bytes(s) + k.unshared * requested_bytes) * blocks / per_sm / k.l2_bytes_per_cycle
    latency = k.latency_cycles / (s.ring.slots - 1) / together if s.ring.slots < s.ring.steps else 0
    step = (products**k.overlap + port**k.overlap + l2**k.overlap + latency**k.overlap) ** (1 / k.overlap)

    sums = PRODUCT_ROWS * s.n * s.warpgroups
    stored = sums / c.split_k / s.product.bundle_groups * (4 if c.splits > 1 else 2)
    ends = k.first_cycles_per_byte * step_bytes + k.store_cycles_per_byte * stored + k.sum_cycles * s.n / c.split_k
    ends += (k.cluster_cycles + k.reduce_cycles_per_sum * sums * (c.split_k - 1) / c.split_k) * (c.split_k > 1)
    if s.product.bundle_groups > 1:  # the sums within a group are picked out singly
        ends += k.diagonal_cycles * s.n * s.warpgroups / c.split_k
    # Several blocks that read parts of one line fetch it from memory more than once.
    partial_lines = s.box_tiles > 1 and c.multicast == 1 and (s.product.x.length % 64 or c.panel * s.tile_boxes % 64)
    memory_share = k.memory_share if c.blocks == 1 else k.roomy_memory_share  # the next kernel's loads start early
    memory_us = case.memory_us * (memory_share + k.memory_cost_of_partial_lines * bool(partial_lines))
    streaming_us = overlapped(per_sm * s.ring.steps * step / CYCLES_PER_US, memory_us, k.memory_overlap)
    crowded = together * 2 * s.shared_bytes > case.device.shared_bytes  # the next kernel cannot start early
    start_us = (
        k.start_us
        + k.crowded_us * crowded
        + k.multicast_us * (c.multicast > 1)
        + repack_us(case, s.product.inputs, fit)
    )
    return start_us + streaming_us + per_sm / together * ends / CYCLES_PER_US + gradient_us(case, c.splits, fit)


def tma_wgrad_us(case: Case, c: Config, fit: Coefficients) -> float:
    return shape_us(Shape(product_of(case), c), fit)


def tma_thin_wgrad_us(plain: Case, c: tma_thin_wgrad.Config, fit: Coefficients) -> float:
    case, k = tma_thin_wgrad.thin_form(plain), fit.tma_thin_wgrad
    s = tma_thin_wgrad.Shape(case, c)
    per_sm = ceil_div(s.tiles * s.splits, case.device.sms)
    gather = k.word_gather_cycles if reads_words(case) else k.gather_cycles
    own = c.m_repeats * s.box.pixels // K_STEP_PIXELS * max(c.channels / 2, gather + c.channels / 4)
    alone = k.alone_share * own + k.step_cycles
    busy = overlapped(own * c.warpgroups, s.step_bytes / k.load_bytes_per_cycle)
    cycles = s.ring.steps * per_sm * overlapped(busy, alone / min(per_sm, c.blocks))
    stores = k.store_cycles_per_sum * min(s.depth, 64 * c.warpgroups * c.m_repeats) * c.channels * per_sm
    streaming_us = overlapped(cycles / CYCLES_PER_US, case.memory_us * k.memory_share)
    start_us = k.start_us + repack_us(case, tma_thin_wgrad.inputs_of(case), fit)
    return start_us + streaming_us + (stores + alone) / CYCLES_PER_US + gradient_us(case, s.splits, fit)
