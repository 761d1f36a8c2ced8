"""Implicit GEMM fed by tensor maps: see kernels/tma.cu."""

from collections.abc import Iterator
from ctypes import Structure, c_int, sizeof

from convbench.algorithms import tma_cost, tma_space
from convbench.algorithms.case import Case, Refusal, ceil_div, require
from convbench.algorithms.geometry import Divisor, divisors
from convbench.algorithms.launch import BIAS, Launch, Plan, TensorMap, Y
from convbench.algorithms.tma_pipeline import (
    BARRIER_BYTES,
    MAP_ELEMENTS,
    MAX_PARTS,
    Slots,
    Staging,
    hopper_binary,
)
from convbench.algorithms.tma_shape import (
    MAX_UNROLLED_TAPS,
    PRODUCER_REGISTERS,
    Config,
    Fetch,
    Shape,
    consumer_registers,
    launch_registers,
    view_of,
)

__all__ = ["ALGORITHM", "Config", "candidates", "estimate_us", "plan"]

ALGORITHM = "tma"
OPENING_BYTES = 64 << 10


class _Walk(Structure):
    _fields_ = (
        ("x_slots", Slots),
        ("w_slots", Slots),
        ("staging", Staging),
        ("reloaded", Divisor * 3),
        ("run", Divisor * 3),
        *((name, c_int * 3) for name in ("stride", "padding", "dilation")),
        *(
            (name, c_int)
            for name in ("loads", "group_in", "shift_down", "shift_across", "group_pitch", "piece_width", "piece_bytes")
        ),
    )


def _shape(case: Case, c: Config) -> Shape:
    view = view_of(case)
    if c in view.listed:
        return view.listed[c]
    patch = view.patch(c.fetch, c.width, c.images, c.height)
    shape = Shape(view, patch, c) if patch else None
    if not (shape and shape.fits):
        raise Refusal("the tile does not fit TMA's box, the registers or shared memory")
    return shape


def candidates(case: Case) -> Iterator[Config]:
    view = view_of(case)
    for shape in tma_space.shapes(view, case.exhaustive):
        view.listed[shape.config] = shape
        yield shape.config


def estimate_us(case: Case, c: Config) -> float:
    return tma_cost.estimate_us(_shape(case, c))


def _x_map(s: Shape) -> TensorMap:
    view, case, patch, x = s.view, s.view.case, s.patch, s.view.sources.x
    element, channels = MAP_ELEMENTS[case.problem.dtype], view.row_bytes // case.element_bytes
    # Rows run (width, height, depth, batch). A box takes them in the order of a tile's columns.
    axes = (*range(case.problem.rank), 3) if patch.fetch == Fetch.RUN else (0, 3, 1, 2)
    extents = x.length, *(x.extents[axis] for axis in axes)
    strides = tuple(x.strides[axis] * case.element_bytes for axis in axes)
    if patch.fetch == Fetch.RUN:
        extents = view.all_channels, *extents[1:]
        steps, corners = (1, *case.problem.stride[::-1], 1), (view.lower[::-1], view.upper[::-1])
        return TensorMap(x.pointer, element, extents, strides, (channels, patch.width), view.row_bytes, steps, corners)
    _, step_high, step_wide = case.stride
    box = channels, patch.width // patch.pieces * step_wide, s.config.images, patch.height * step_high, 1
    return TensorMap(x.pointer, element, extents, strides, box, view.row_bytes, (1, step_wide, 1, step_high, 1))


def _w_map(s: Shape) -> TensorMap:
    case, w = s.view.case, s.view.sources.w
    assert w is not None
    return TensorMap(
        w.pointer,
        MAP_ELEMENTS[case.problem.dtype],
        (w.length, *w.extents[:2], w.planes),
        tuple(stride * case.element_bytes for stride in w.strides[:3]),
        (s.view.row_bytes // case.element_bytes, 1, s.config.channels, w.planes),
        s.view.row_bytes,
    )


def _walk(s: Shape) -> _Walk:
    case, patch, row_bytes = s.view.case, s.patch, s.view.row_bytes
    w_offset = BARRIER_BYTES + s.x_slots * s.x_slot_bytes
    # With a halo the products set the pace, and what counts is how soon they start. Without one, the loads do.
    opening_steps = (
        ceil_div(OPENING_BYTES, s.w_bytes + s.x_bytes // s.shifted) if s.shifted > 1 else s.w_slots + s.x_slots
    )
    return _Walk(
        x_slots=Slots(s.x_slots, BARRIER_BYTES, s.x_slot_bytes, ceil_div(opening_steps, s.shifted)),
        w_slots=Slots(s.w_slots, w_offset, s.w_slot_bytes, opening_steps),
        staging=Staging(BARRIER_BYTES if s.overlaid else w_offset + s.w_slots * s.w_slot_bytes, s.stage.block_bytes),
        reloaded=divisors(case.taps[0], case.taps[1] // patch.shifted_high, case.taps[2] // patch.shifted_wide),
        run=divisors(*case.out),
        stride=case.stride,
        padding=case.padding,
        dilation=case.dilation,
        loads=s.loads,
        group_in=s.view.group_in,
        shift_down=case.dilation[1] * s.config.images * patch.width * row_bytes,
        shift_across=case.dilation[2] * row_bytes,
        group_pitch=patch.group_rows * row_bytes,
        piece_width=patch.width // patch.pieces,
        piece_bytes=s.x_bytes // patch.pieces,
    )


def plan(case: Case, c: Config) -> Plan:
    s = _shape(case, c)
    view, case, tiling = s.view, s.view.case, s.patch.tiling
    require(c.parts <= min(MAX_PARTS, s.loads), "the depth has too few loads for that many parts")
    # Built for as many blocks an SM as its registers allow: one binary then serves every choice of `blocks`.
    roomy = [blocks for blocks in (1, 2, 3) if s.registers <= launch_registers(s.consumers, blocks)]
    bound = max([c.blocks, *roomy])
    threads = 128 * (s.consumers + 1)
    binary = hopper_binary(
        "tma",
        case,
        s.n,
        s.n,
        s.stage,
        PIXELS_ON_M=c.pixels_on_m,
        M_BLOCKS=s.m_blocks,
        GROUPS=c.warpgroups,
        TEAMS=c.teams,
        ROW_BYTES=view.row_bytes,
        K_STEPS=view.k_steps,
        SHIFTED_HIGH=s.patch.shifted_high,
        SHIFTED_WIDE=s.patch.shifted_wide,
        UNROLLS=s.shifted <= MAX_UNROLLED_TAPS and not view.split,
        RELOADS=s.shifted < view.taps,
        RUN_RANK=case.problem.rank if c.fetch == Fetch.RUN else 0,
        PIECES=s.patch.pieces,
        RESIDENT=s.resident,
        GROUPWISE=view.groups > 1,
        GROUP_AXIS=view.group_axis,
        OVERLAID=s.overlaid,
        PARTS=c.parts,
        SHARERS=c.sharers,
        THREADS=threads,
        BLOCKS_PER_SM=bound,
        CONSUMER_REGISTERS=0 if bound in roomy else consumer_registers(s.consumers, bound),
        PRODUCER_REGISTERS=PRODUCER_REGISTERS,
        WALK_BYTES=sizeof(_Walk),
    )
    y_map = tiling.y_map(case, s.stage, view.group_axis)
    arguments = _x_map(s), _w_map(s), y_map, BIAS, Y, tiling.tiles(case, c.channels), _walk(s)
    return view.sources.plan(Launch(binary, s.grid * c.parts, threads, s.shared_bytes, arguments, c.parts * c.sharers))
