"""Implicit GEMM fed by tensor maps: see kernels/tma/tma.cu."""

from convbench.algorithms.common.epilogue import epilogue_argument
from convbench.algorithms.hopper.pipeline import BARRIER_BYTES, MAP_ELEMENTS, hopper_binary, slots_argument
from convbench.algorithms.hopper.recompute import originals
from convbench.algorithms.hopper.tiles import MAX_TILES
from convbench.algorithms.tma.patch import PANEL_PIXELS, Fetch
from convbench.algorithms.tma.shape import (
    PRODUCER_REGISTERS,
    Config,
    Shape,
    consumer_registers,
    launch_registers,
    shape_of,
)
from convbench.plan.case import Case, require
from convbench.plan.launch import MAX_CLUSTER, Launch, Plan, TensorMap
from convbench.plan.layout import Planes
from convbench.plan.sizes import K_STEP_BYTES, ceil_div
from convbench.plan.structs import Struct, StructType

SOURCE = "tma/tma.cu"
OPENING_BYTES = 64 << 10  # that a block asks for before its first load has arrived: see `Slots` in pipeline.cuh

Walk = StructType("tma/walk.cuh", "Walk")
Nothing = StructType(SOURCE, "Nothing")


def _x_planes_map(s: Shape, planes: Planes) -> TensorMap:
    case = s.gemm.case
    extents = planes.pixels, case.problem.in_channels, case.problem.batch, 1
    strides = planes.channel_pitch * case.element_bytes, planes.image_pitch * case.element_bytes, 0
    box = PANEL_PIXELS, s.gemm.x_row_bytes // case.element_bytes, s.config.images, 1
    return TensorMap(case.x, MAP_ELEMENTS[case.problem.dtype], extents, strides, box, PANEL_PIXELS * case.element_bytes)


def _x_map(s: Shape) -> TensorMap:
    gemm, case, patch, x = s.gemm, s.gemm.case, s.patch, s.gemm.inputs.x
    element, channels = MAP_ELEMENTS[case.problem.dtype], gemm.row_bytes // case.element_bytes
    # Rows run (width, height, depth, batch). A box takes them in the order of a tile's positions.
    axes = (*range(case.problem.rank), 3) if patch.fetch == Fetch.RUN else (0, 3, 1, 2)
    extents = x.length, *(x.extents[axis] for axis in axes)
    strides = tuple(x.strides[axis] * case.element_bytes for axis in axes)
    if patch.fetch == Fetch.RUN:
        extents = gemm.all_channels, *extents[1:]
        steps, corners = (1, *case.problem.stride[::-1], 1), (gemm.lower[::-1], gemm.upper[::-1])
        return TensorMap(x.pointer, element, extents, strides, (channels, patch.width), gemm.row_bytes, steps, corners)
    _, step_high, step_wide = case.stride
    box = channels, patch.width // patch.pieces * step_wide, s.config.images, patch.height * step_high, 1
    return TensorMap(x.pointer, element, extents, strides, box, gemm.row_bytes, (1, step_wide, 1, step_high, 1))


def _w_map(s: Shape) -> TensorMap:
    gemm, case, w = s.gemm, s.gemm.case, s.gemm.inputs.other
    element, strides = MAP_ELEMENTS[case.problem.dtype], tuple(stride * case.element_bytes for stride in w.strides)
    if panel := gemm.panel_channels(s.config.channels):
        box = panel, 1, gemm.k_steps * K_STEP_BYTES // case.element_bytes, 1
        return TensorMap(w.pointer, element, (w.length, *w.extents[:3]), strides[:3], box, panel * case.element_bytes)
    extents = w.length, case.filter_taps, gemm.groups * case.problem.out_channels, w.parts
    if case.scatter:  # its copy has the taps outermost
        strides = strides[2], strides[0], strides[3]
    box = gemm.row_bytes // case.element_bytes, s.taps_on_n, s.w_rows // s.taps_on_n, w.parts
    return TensorMap(w.pointer, element, extents, strides[:3], box, gemm.row_bytes)


def _walk(s: Shape) -> Struct:
    case, patch, row_bytes = s.gemm.case, s.patch, s.gemm.row_bytes
    w_offset = BARRIER_BYTES + s.x_slots * s.x_slot_bytes
    # With a halo the products set the pace, and what counts is how soon they start. Without one, the loads do.
    opening_steps = (
        ceil_div(OPENING_BYTES, s.w_bytes + s.x_bytes // s.shifted) if s.shifted > 1 else s.w_slots + s.x_slots
    )
    return Walk(
        x_slots=slots_argument(s.x_slots, BARRIER_BYTES, s.x_slot_bytes, ceil_div(opening_steps, s.shifted)),
        w_slots=slots_argument(s.w_slots, w_offset, s.w_slot_bytes, opening_steps),
        staging=s.staging.argument(
            case, BARRIER_BYTES if s.overlaid else w_offset + s.w_slots * s.w_slot_bytes, patch.tiling
        ),
        reloaded=(case.taps[0], patch.high.loads, patch.wide.loads),
        run=case.out,
        size=case.size,
        taps=case.taps,
        stride=case.stride,
        padding=case.padding,
        dilation=case.dilation,
        slices=s.gemm.slices,
        loads=s.loads,
        steps=s.steps,
        group_in=s.gemm.group_in,
        shift_down=patch.high.shift_pixels * s.config.images * patch.width * row_bytes,
        shift_across=patch.wide.shift_pixels * row_bytes,
        octet_pitch=patch.octet_rows * row_bytes,
        piece_width=patch.width // patch.pieces * case.stride[2],
        piece_bytes=s.x_bytes // patch.pieces,
        last_position=patch.positions - 1,
    )


def plan(case: Case, c: Config) -> Plan:
    s = shape_of(case, c)
    gemm, case, tiling = s.gemm, s.gemm.case, s.patch.tiling
    require(
        c.split_k <= min(MAX_CLUSTER, s.patch.most_splits(gemm)), "the depth has too few loads for that many splits"
    )
    # Built for as many blocks an SM as its registers allow: one binary then serves every choice of `blocks`.
    roomy = [blocks for blocks in (1, 2, 3) if s.registers <= launch_registers(s.all_warpgroups, blocks)]
    bound = max([c.blocks, *roomy])
    threads = 128 * (s.all_warpgroups + 1)
    binary = hopper_binary(
        SOURCE,
        case,
        s.n,
        s.n,
        s.staging,
        PIXELS_ON_M=c.pixels_on_m,
        M_REPEATS=s.m_repeats,
        WARPGROUPS=c.warpgroups,
        CONSUMERS=c.consumers,
        ROW_BYTES=gemm.row_bytes,
        K_STEPS=gemm.k_steps,
        SHIFTED_HIGH=s.patch.high.shifted,
        SHIFTED_WIDE=s.patch.wide.shifted,
        UNROLLS_TAPS=s.unrolls_taps,
        UNEVEN=gemm.uneven,
        RAGGED=s.patch.ragged,
        SKIPS=s.skips,
        TAPS_ON_N=s.taps_on_n,
        W_ROWS=s.w_rows,
        PANEL_CHANNELS=gemm.panel_channels(c.channels),
        RELOADS=s.loads > gemm.slices,
        RUN_RANK=case.problem.rank if c.fetch == Fetch.RUN else 0,
        PIECES=s.patch.pieces,
        X_IN_PLANES=bool(gemm.x_planes),
        RESIDENT_WEIGHTS=s.resident,
        TILES_BY_GROUP=gemm.groups > 1,
        GROUP_AXIS=gemm.group_axis,
        OVERLAID=s.overlaid,
        SPLIT_K=c.split_k,
        OWNED_RUN=1,
        MULTICAST=c.multicast,
        W_MULTICAST=c.w_multicast,
        THREADS=threads,
        BLOCKS_PER_SM=bound,
        CONSUMER_REGISTERS=0 if bound in roomy else consumer_registers(s.all_warpgroups, bound),
        PRODUCER_REGISTERS=PRODUCER_REGISTERS,
        SEGMENT_STEPS=s.segment_steps,
    )
    arguments = (
        _x_planes_map(s, gemm.x_planes) if gemm.x_planes else _x_map(s),
        _w_map(s),
        s.staging.maps(case, tiling, gemm.group_axis),
        epilogue_argument(case),
        tiling.argument(case, c.channels, s.staging.by_tma, s.grid if gemm.uneven else MAX_TILES),
        _walk(s),
        originals(gemm.original) if gemm.tf32x3 else Nothing.unused(),
    )
    return gemm.inputs.plan(Launch(binary, s.grid * c.split_k, threads, s.shared_bytes, arguments, c.cluster))
