"""What the kernels' estimates share. An estimate only orders candidates: no reported time comes from one."""

from convbench.algorithms.case import Case, ceil_div
from convbench.device import Device

CYCLES_PER_US = 1750
STARTUP_US = 1.5  # a dependent launch, one trip to memory and one back
REGISTERS_PER_QUARTER = 512  # a lane's registers in each of an SM's four schedulers
BLOCK_OVERHEAD_BYTES = 1024  # shared memory that the driver reserves for each block


def shared_budget_bytes(device: Device, blocks: int) -> int:
    """What each of `blocks` blocks on one SM may ask for."""
    return (device.shared_bytes + BLOCK_OVERHEAD_BYTES) // blocks - BLOCK_OVERHEAD_BYTES


def resident_blocks(device: Device, threads: int, registers: int, shared_bytes: int = 0) -> int:
    """How many such blocks an SM holds; 0 if not even one."""
    warps = 4 * min(12, REGISTERS_PER_QUARTER // (ceil_div(registers, 8) * 8))
    by_shared = (device.shared_bytes + BLOCK_OVERHEAD_BYTES) // (shared_bytes + BLOCK_OVERHEAD_BYTES)
    return min(16, warps // ceil_div(threads, 32), by_shared)


def overlapped(a: float, b: float, sharpness: float = 4) -> float:
    """The time of two activities that mostly overlap: a maximum, rounded off where they are close."""
    return (a**sharpness + b**sharpness) ** (1 / sharpness)


def grid_cycles(device: Device, blocks: int, resident: int, busy_cycles: float, latency_cycles: float) -> float:
    """A grid whose blocks each keep their SM busy for `busy_cycles`, and would take `latency_cycles` more alone."""
    per_sm = ceil_div(blocks, device.sms)
    return overlapped(per_sm * busy_cycles, ceil_div(per_sm, resident) * (busy_cycles + latency_cycles))


def grid_us(
    case: Case, blocks: int, resident: int, busy_cycles: float, latency_cycles: float, memory_share: float = 1
) -> float:
    """Such a grid with its start and its traffic."""
    cycles = grid_cycles(case.device, blocks, resident, busy_cycles, latency_cycles)
    return STARTUP_US + overlapped(cycles / CYCLES_PER_US, case.memory_us * memory_share)
