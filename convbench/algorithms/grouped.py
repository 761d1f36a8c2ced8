"""Narrow groups on the tensor cores, with the weights in registers: see kernels/grouped.cu."""

from collections.abc import Iterator
from ctypes import Structure, c_int
from itertools import product
from math import gcd
from typing import NamedTuple

from convbench.algorithms.case import Case, ceil_div, require, round_up
from convbench.algorithms.cost import CYCLES_PER_US, STARTUP_US, overlapped, resident_blocks
from convbench.algorithms.geometry import Divisor, divisors, portable_plan
from convbench.algorithms.launch import Plan

ALGORITHM = "direct"
MAX_WEIGHT_REGISTERS = 150


class Config(NamedTuple):
    bundles: int
    n_tiles: int
    pixel_warps: int
    images: int
    height: int
    width: int


class _Cover(Structure):
    _fields_ = (("slabs", Divisor), ("across", Divisor), ("down", Divisor), ("tiles", c_int))


def _bundle_groups(case: Case) -> int:
    return 8 // gcd(8, case.group_in, case.group_out)


def _steps(case: Case) -> int:
    return ceil_div(case.problem.depth * _bundle_groups(case), 16)


class _Shape:
    """What follows from a configuration."""

    def __init__(self, case: Case, c: Config) -> None:
        groups = c.bundles * _bundle_groups(case)
        self.in_chunks, self.out_chunks = groups * case.group_in // 8, groups * case.group_out // 8
        self.threads = 32 * c.pixel_warps * self.out_chunks // c.n_tiles
        self.pixels = round_up(c.images * c.height * c.width, 16)
        self.patch_pixels = (
            c.images
            * ((c.height - 1) * case.stride[1] + case.reach[1])
            * ((c.width - 1) * case.stride[2] + case.reach[2])
        )
        self.shared_bytes = 16 * (2 * self.patch_pixels * (self.in_chunks | 1) + self.pixels * (self.out_chunks | 1))
        self.registers = (2 * _steps(case) + 6) * c.n_tiles + 48
        self.resident = min(6, resident_blocks(case.device, self.threads, self.registers, self.shared_bytes))
        self.slabs = case.problem.groups // groups
        self.across, self.down = ceil_div(case.out[2], c.width), ceil_div(case.out[1], c.height)
        slab_tiles = self.across * self.down * ceil_div(case.problem.batch, c.images)
        self.tiles = self.slabs * slab_tiles
        self.rounds = ceil_div(slab_tiles, max(1, case.device.sms * self.resident // self.slabs))
        self.blocks = self.slabs * ceil_div(slab_tiles, self.rounds)


def _boxes(case: Case) -> list[tuple[int, int, int]]:
    """Tiles of about 32 to 256 pixels that cover the output evenly."""
    _, out_high, out_wide = case.out
    boxes = set()
    for pixels in (32, 64, 128, 256):
        width = ceil_div(out_wide, ceil_div(out_wide, pixels // min(out_high, 4 if pixels == 32 else 8)))
        height = ceil_div(out_high, ceil_div(out_high, pixels // width))
        boxes.add((min(case.problem.batch, max(1, pixels // (width * out_high))), height, width))
    return sorted(boxes)


def candidates(case: Case) -> Iterator[Config]:
    p, bundle_groups = case.problem, _bundle_groups(case)
    require(p.groups > 1 and p.rank < 3 and case.element_bytes == 2, "it is for 16-bit groups in 1D and 2D")
    require(p.groups % bundle_groups == 0, "its groups must bundle into multiples of 8 channels")
    require(case.x_vector() == case.y_vector() == 8, "it needs pointers and strides that are multiples of 16 bytes")
    require(2 * _steps(case) <= MAX_WEIGHT_REGISTERS, "a group's weights do not fit in registers")
    require(p.pixels * p.groups < 2**31, "it counts tiles in 31 bits")
    all_bundles, bundle_chunks = p.groups // bundle_groups, bundle_groups * case.group_out // 8
    bundle_channels = bundle_groups * max(case.group_in, case.group_out)
    slab_sizes = {
        max(n for n in range(1, max(1, channels // bundle_channels) + 1) if all_bundles % n == 0)
        for channels in (32, 64, 128)
    }
    for bundles, n_tiles in product(sorted(slab_sizes), (1, 2, 3, 4)):
        if bundle_chunks % n_tiles or 2 * _steps(case) * n_tiles > MAX_WEIGHT_REGISTERS:
            continue
        channel_warps = bundles * bundle_chunks // n_tiles
        for pixel_warps, box in product(sorted({max(1, warps // channel_warps) for warps in (4, 8)}), _boxes(case)):
            config = Config(bundles, n_tiles, pixel_warps, *box)
            shape = _Shape(case, config)
            if shape.resident and shape.in_chunks <= shape.threads <= 512:
                yield config


def estimate_us(case: Case, c: Config) -> float:
    s, steps = _Shape(case, c), _steps(case)
    units = round_up(s.pixels, 16 * c.pixel_warps) / 16 * s.out_chunks / c.n_tiles
    chunks = s.patch_pixels * s.in_chunks + s.pixels * s.out_chunks
    busy = units * (steps * max(4 * case.stride[2], 1.8 * c.n_tiles) + 6) + chunks * 0.3
    alone = units / (s.threads / 32) * steps * (20 + 8 * c.n_tiles) + 600
    per_sm = ceil_div(s.blocks, case.device.sms)
    cycles = s.rounds * overlapped(per_sm * busy, ceil_div(per_sm, s.resident) * alone)
    weights = per_sm * s.threads / 32 * steps * c.n_tiles * 16
    partial_lines = 1.1 if s.in_chunks < 8 else 1.0
    return STARTUP_US + weights / CYCLES_PER_US + overlapped(cycles / CYCLES_PER_US, case.memory_us * partial_lines)


def plan(case: Case, c: Config) -> Plan:
    s = _Shape(case, c)
    return portable_plan(
        "grouped",
        case,
        s.blocks,
        s.threads,
        s.shared_bytes,
        _Cover(*divisors(s.slabs, s.across, s.down), s.tiles),
        BUNDLES=c.bundles,
        N_TILES=c.n_tiles,
        IMAGES=c.images,
        HEIGHT=c.height,
        WIDTH=c.width,
        GROUP_IN=case.group_in,
        GROUP_OUT=case.group_out,
        BUNDLE_GROUPS=_bundle_groups(case),
        TAPS_HIGH=case.taps[1],
        TAPS_WIDE=case.taps[2],
        STRIDE_HIGH=case.stride[1],
        STRIDE_WIDE=case.stride[2],
        DILATION_HIGH=case.dilation[1],
        DILATION_WIDE=case.dilation[2],
        W_VECTOR=min(2, case.w_vector(case.group_in)),
        Y_VECTOR=8,
        BLOCKS_PER_SM=s.resident,
    )
