"""A GPU as plain data, and the floor that its ceilings put under a problem's time."""

import re
from dataclasses import dataclass, replace
from functools import cache

from convbench.errors import InputError
from convbench.problem import Problem

LAUNCH_US = 1.0  # allowance for one dependent launch in a graph
# Cost of a product on the tensor cores, against a 16-bit one. Full fp32 accuracy takes three tf32 products.
PRODUCT_COST = {"f16": 1, "bf16": 1, "tf32": 2, "f32": 6}


@dataclass(frozen=True)
class Device:
    name: str
    arch: int  # compute capability: 90 for 9.0
    sms: int
    shared_bytes: int  # the most that one block may ask for; an SM has 1 KiB more
    l2_bytes: int
    # Rates. Unless `ceilings_known`, they are rough: good for estimates, and never to be shown or stored.
    half_flops_per_s: float  # dense 16-bit products with fp32 sums
    memory_bytes_per_s: float
    fp32_flops_per_s: float  # without the tensor cores. It is nominal, and bears on no floor

    @property
    def ceilings_known(self) -> bool:
        """Whether this is a known device, and the whole of it."""
        known = known_device(self.name)
        return known is not None and known.sms == self.sms

    def peak_flops_per_s(self, dtype: str) -> float:
        return self.half_flops_per_s / PRODUCT_COST[dtype]

    def floor_us(self, problem: Problem) -> float | None:
        """The floor to show or store. A device whose ceilings are not known has none."""
        return self.rough_floor_us(problem) if self.ceilings_known else None

    def rough_floor_us(self, problem: Problem) -> float:
        """A launch, plus the larger of the arithmetic and the memory traffic at the device's rates."""
        arithmetic_s = problem.flops / self.peak_flops_per_s(problem.dtype)
        return LAUNCH_US + 1e6 * max(arithmetic_s, problem.traffic_bytes / self.memory_bytes_per_s)


# The H100's ceilings are measured: an 8192^3 bf16 product on random data, and a device-to-device copy.
# The H200 is the same chip, and is given the same 90% of its nominal memory rate. The others are nominal figures.
H100 = Device("NVIDIA H100 80GB HBM3", 90, 132, 227 << 10, 50 << 20, 798e12, 3.0e12, 67e12)
KNOWN_DEVICES = {
    "h100": H100,
    "h200": replace(H100, name="NVIDIA H200", l2_bytes=60 << 20, memory_bytes_per_s=4.3e12),
    "a100": Device("NVIDIA A100-SXM4-80GB", 80, 108, 163 << 10, 40 << 20, 312e12, 2.04e12, 19.5e12),
    "rtx4090": Device("NVIDIA GeForce RTX 4090", 89, 128, 99 << 10, 72 << 20, 165e12, 1.01e12, 82.6e12),
    "rtx5090": Device("NVIDIA GeForce RTX 5090", 120, 170, 99 << 10, 96 << 20, 210e12, 1.79e12, 105e12),
}


@cache
def known_device(name: str) -> Device | None:
    """A known device, by its short name or by the name that its driver reports."""
    wanted = re.sub(r"[\s_-]", "", name.lower())
    for short_name, device in KNOWN_DEVICES.items():
        if wanted == short_name or name.lower() == device.name.lower():
            return device
    return None


def named_device(name: str) -> Device:
    """The known device that a user asks for."""
    if device := known_device(name):
        return device
    raise InputError(f"unknown device {name!r}: choose from {', '.join(KNOWN_DEVICES)}")
