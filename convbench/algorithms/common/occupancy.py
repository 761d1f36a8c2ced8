"""How many blocks an SM holds, and how many SMs clusters reach."""

from functools import cache

from convbench.device import H100, Device
from convbench.plan.sizes import ceil_div

REGISTERS_PER_QUARTER = 512  # a lane's registers in each of an SM's four schedulers
BLOCK_OVERHEAD_BYTES = 1024  # shared memory that the driver reserves for each block
H100_GPC_SMS = 18, 18, 16, 16, 16, 16, 16, 8  # as far as clusters of 3 and up can use them


def shared_budget_bytes(device: Device, blocks: int) -> int:
    """What each of `blocks` blocks on one SM may ask for."""
    return (device.shared_bytes + BLOCK_OVERHEAD_BYTES) // blocks - BLOCK_OVERHEAD_BYTES


def resident_blocks(device: Device, threads: int, registers: int, shared_bytes: int = 0) -> int:
    """How many such blocks an SM holds; 0 if not even one."""
    warps = 4 * min(12, REGISTERS_PER_QUARTER // (ceil_div(registers, 8) * 8))
    by_shared = (device.shared_bytes + BLOCK_OVERHEAD_BYTES) // (shared_bytes + BLOCK_OVERHEAD_BYTES)
    return min(16, warps // ceil_div(threads, 32), by_shared)


@cache
def cluster_sms(sms: int, size: int) -> int:
    """The SMs that clusters of this size reach. One of over 2 blocks must lie within a GPC."""
    return sms if size <= 2 else max(1, sms * sum(gpc // size * size for gpc in H100_GPC_SMS) // H100.sms)
