"""The weight gradient fed by tensor maps: see kernels/tma/tma_wgrad.cu."""

from convbench.algorithms.common.gradient import Gradient
from convbench.algorithms.hopper.pixel_steps import pixel_map
from convbench.algorithms.tma.wgrad_shape import PRODUCT_ROWS, Config, Shape, product_of
from convbench.plan.case import Case, require
from convbench.plan.launch import Launch, Plan
from convbench.plan.structs import Struct, StructType

SOURCE = "tma/tma_wgrad.cu"

Filter = StructType(SOURCE, "Filter")


def _filter(s: Shape) -> Struct:
    product, case, c = s.product, s.product.case, s.config
    return Filter(
        box_tiles=s.box_tiles,
        channel_tiles=s.channel_tiles,
        bundles=product.bundles,
        slices=s.slices,
        box_taps=s.box_taps,
        group_out=case.group_out,
        boxes=s.boxes,
        box_pitch=s.box_pitch,
        box_bytes=s.box_bytes,
        panel_pitch=2 * c.panel * c.width * c.images * case.dilation[1] if c.shifts else s.box_pitch,
        taps_high=case.taps[1],
        dilation=case.dilation,
        tap_pitch=product.tap_pitch,
        depth=case.depth,
        group_in=case.group_in,
        bundle_in=product.bundle_in,
        bundle_out=product.bundle_out,
        out_channels=product.out_channels,
    )


def plan(case: Case, c: Config) -> Plan:
    product = product_of(case)
    s, gradient = Shape(product, c), Gradient(product.case, c.splits, product.inputs.workspace_bytes)
    require(s.fits, "the tile does not fit TMA's box, the registers or shared memory")
    binary = s.ring.binary(
        SOURCE,
        s.n,
        s.warpgroups,
        M_REPEATS=1,
        WARPGROUPS_DOWN=c.down,
        PANEL_CHANNELS=c.panel,
        SHIFTS=bool(c.shifts),
        SPLIT_K=c.split_k,
        OWNED_RUN=2,
        MULTICAST=c.multicast,
        SHARES_X=bool(c.shares_x),
        **gradient.parameters,
    )
    maps = pixel_map(product.x, c.panel, s.x_box, product.case.stride), pixel_map(product.dy, PRODUCT_ROWS, c.box)
    arguments = *maps, gradient.argument(), s.ring.argument(), _filter(s)
    launch = Launch(
        binary, s.tiles * c.splits * c.split_k, s.threads, s.shared_bytes, arguments, c.split_k * c.multicast
    )
    return gradient.plan(*product.inputs.launches, launch)
