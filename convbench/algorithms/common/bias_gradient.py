"""The gradient of a bias: see kernels/common/bias_gradient.cu."""

from convbench.algorithms.common.long_sum import MAX_TERMS
from convbench.algorithms.common.partials import Partials, block_sum_bytes
from convbench.plan.case import Case
from convbench.plan.launch import Binary, Launch
from convbench.plan.sizes import ceil_div, evened
from convbench.plan.structs import Pointer, StructType

SOURCE = "common/bias_gradient.cu"
THREADS, BLOCKS_PER_SM = 256, 4
MAX_LANES = 16
THREAD_LOADS = 8  # that it has in flight
UNSPLIT_TURNS = 2  # of those loads, which take less time than a launch to add up splits

Columns = StructType(SOURCE, "Columns")


def bias_gradient(case: Case, offset_bytes: int) -> tuple[Launch, Partials]:
    """For a case as the caller has it. Any partial sums lie at this offset in the workspace."""
    p = case.problem
    vector = case.y_vector(p.out_channels)
    lanes = evened(p.out_channels // vector, MAX_LANES)
    rows, channel_tiles = THREADS // lanes, ceil_div(p.out_channels, lanes * vector)
    turns = ceil_div(p.pixels, rows * THREAD_LOADS)
    filling = min(turns, ceil_div(case.device.sms * BLOCKS_PER_SM, channel_tiles)) if turns > UNSPLIT_TURNS else 1
    splits = max(filling, ceil_div(turns, MAX_TERMS // THREAD_LOADS))
    partials = Partials(Pointer("dbias"), p.out_channels, splits, offset_bytes)
    columns = Columns(
        dy=Pointer("dy"),
        sums=partials.first if splits > 1 else partials.total,
        pixels=p.pixels,
        dy_pitch=case.y_pitch,
        sums_pitch=partials.pitch,
        channel_tiles=channel_tiles,
        channels=p.out_channels,
        splits=splits,
    )
    binary = Binary.of(SOURCE, case.device.arch, p.dtype, LANES=lanes, ROWS=rows, VECTOR=vector)
    threads = lanes * rows
    return Launch(binary, channel_tiles * splits, threads, block_sum_bytes(threads, vector), (columns,)), partials
