"""The configurations of kernels/tma/tma_wgrad.cu that are worth a thought for a case."""

from collections.abc import Iterator
from functools import lru_cache
from heapq import nsmallest
from itertools import product as combinations
from math import gcd, prod

from convbench.algorithms.common.estimates import coefficients_for
from convbench.algorithms.common.gradient import filling_splits, split_counts
from convbench.algorithms.common.occupancy import cluster_sms
from convbench.algorithms.hopper.pipeline import MAX_N, panel_channels
from convbench.algorithms.hopper.pixel_steps import K_STEP_PIXELS, Box, box_counts
from convbench.algorithms.hopper.tiles import even_extents
from convbench.algorithms.tma.wgrad_estimates import gpc_step_bytes, shape_us
from convbench.algorithms.tma.wgrad_shape import PRODUCT_ROWS, Config, Product, Shape, product_of
from convbench.plan.case import Case
from convbench.plan.launch import MAX_BOX
from convbench.plan.sizes import ceil_div, evened, round_up
from convbench.problem import Axes

MAX_TILE_BOXES = 8  # of x: the loader holds the place of each in registers
ARRANGEMENTS = (1, 1), (2, 1), (3, 1), (1, 2), (1, 3), (2, 2)  # warpgroups down and across
MAX_WASTE = 1.5  # of a tile's rows, or of its columns, over those that dw has
TILES_KEPT = 12
FEW_STEPS = 16  # of a block, which may take less time than a launch to add up splits
HALO_COST, ROW_COST, STEP_COST = 0.4, 0.1, 12  # in pixels: of a pixel of the halo, a row of a box, and a step


def _extents(length: int, most: int) -> set[int]:
    """Those that cover the length evenly, and the powers of two, with which a box can always be whole k-steps."""
    powers = (1 << bits for bits in range(9) if 1 << bits <= min(most, 2 * length + K_STEP_PIXELS))
    return {*even_extents(length, most), *powers}


@lru_cache(maxsize=1024)
def _box(batch: int, out: Axes, stride: Axes, halo: int, most_pixels: int) -> Box | None:
    """The one that covers dy with the least to multiply and to load."""
    boxes = []
    for width in _extents(out[2], min(most_pixels, MAX_BOX // stride[2])):
        for height in _extents(out[1], min(most_pixels // width, MAX_BOX // stride[1] - halo)):
            unit = K_STEP_PIXELS // gcd(K_STEP_PIXELS, width * height)
            if most_images := most_pixels // (width * height * unit) * unit:
                boxes.append(Box(width, round_up(evened(batch, most_images), unit), height))

    def cost(box: Box) -> tuple[float, Box]:
        step = box.pixels + HALO_COST * halo * box.width * box.images + ROW_COST * box.images * box.height + STEP_COST
        return prod(box_counts(batch, out, box)) * step, box

    return min(boxes, key=cost, default=None)


def _products(product: Product) -> Iterator[tuple[int, int, int]]:
    """(panel, panels, shifts)"""
    widest = panel_channels(product.bundle_in)
    for panel in sorted({widest, max(16, widest // 2)}):
        boxes = ceil_div(product.bundle_in, panel) * prod(product.case.taps)
        if panel == widest or round_up(product.bundle_in, panel) < round_up(product.bundle_in, widest):
            counts = {evened(boxes, min(MAX_TILE_BOXES, n // panel)) for n in (64, 128, 192, MAX_N)}
            yield from ((panel, panels, 0) for panels in sorted(counts))
        if product.shiftable_taps > 1:
            counts = {evened(product.shiftable_taps, n // panel) for n in (192, MAX_N)}
            yield from ((panel, panels, 1) for panels in sorted(counts))


def _tiles(product: Product) -> Iterator[Config]:
    case = product.case
    rows = ceil_div(product.bundle_out, PRODUCT_ROWS)
    for (panel, panels, shifts), (down, across) in combinations(_products(product), ARRANGEMENTS):
        halo = (panels - 1) * case.dilation[1] * shifts
        boxes = {_box(case.problem.batch, case.out, case.stride, halo, pixels) for pixels in (64, 128, 256)}
        for box in sorted(filter(None, boxes)):
            s = Shape(product, Config(*box, panel, panels, shifts, down, across))
            even = s.channel_tiles * down <= MAX_WASTE * rows and s.box_tiles * s.tile_boxes <= MAX_WASTE * s.boxes
            if even and s.tile_boxes <= MAX_TILE_BOXES:
                yield s.config


def _clusters(tile: Shape) -> Iterator[Config]:
    """The ways in which neighbouring blocks work together on such tiles."""
    c = tile.config
    orders = [c._replace(shares_x=shares_x) for shares_x in (0, 1)]
    ordered = min(orders, key=lambda each: gpc_step_bytes(Shape(tile.product, each)))
    yield from (ordered._replace(split_k=split_k) for split_k in (1, 2, 3, 4, 6, 8) if split_k <= tile.count)
    for each, sharers in zip(orders, (tile.box_tiles, tile.channel_tiles), strict=True):
        yield from (each._replace(multicast=blocks) for blocks in (2, 3, 4, 5) if sharers % blocks == 0)


def _variants(product: Product, tile: Config) -> Iterator[Shape]:
    """The ways to share a tile's pixels among blocks."""
    first = Shape(product, tile)
    for c in _clusters(first):
        room = cluster_sms(product.case.device.sms, c.split_k * c.multicast) // c.split_k
        if first.tiles > room and c.split_k * c.multicast > 2:
            continue
        wanted = filling_splits(first.tiles, room) if first.tiles > room // 2 else [room // first.tiles]
        wanted += [1] * (first.count < FEW_STEPS * c.split_k)
        for splits in split_counts(first.count // c.split_k, c.box.pixels, *wanted):
            whole, half = (Shape(product, c._replace(splits=splits, blocks=blocks)) for blocks in (1, 2))
            if half.fits:
                yield half
            if whole.fits and not (half.fits and half.ring.slots == whole.ring.slots):
                yield whole


def configs(case: Case) -> Iterator[Config]:
    """Where the case skips slow ones, only those of the tiles whose best is estimated to be the fastest."""
    product, fit = product_of(case), coefficients_for(case.device.name)
    tiles = [shapes for tile in _tiles(product) if (shapes := list(_variants(product, tile)))]
    if case.skips_slow:
        tiles = nsmallest(TILES_KEPT, tiles, key=lambda shapes: min(shape_us(shape, fit) for shape in shapes))
    return (shape.config for shapes in tiles for shape in shapes)


def resized(case: Case, c: Config) -> Config | None:
    product = product_of(case)
    steps = Shape(product, c).count // c.split_k
    if not steps or (c.panel, c.panels, c.shifts) not in _products(product):  # an axis may fold away at one size only
        return None
    [splits] = split_counts(steps, c.box.pixels, c.splits)
    c = c._replace(splits=splits)
    return c if Shape(product, c).fits else None
