"""The boxes of pixels that a tile of kernels/tma/tma.cu may have, for each way to fetch them that suits a case."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from convbench.algorithms.hopper.output import output_steps
from convbench.algorithms.hopper.pipeline import MAX_N
from convbench.algorithms.hopper.tiles import even_extents
from convbench.algorithms.tma.gemm import Gemm
from convbench.algorithms.tma.patch import (
    HALO,
    PANEL_PIXELS,
    Fetch,
    axis_taps,
    columns_with_taps_on_n,
    least_work_share,
)
from convbench.plan.case import Case
from convbench.plan.launch import MAX_BOX
from convbench.plan.sizes import ceil_div, evened, round_up

SKIPPING_SHARE = 0.9  # of its steps, that a tile must come under for skipping taps to be worth a try

Box = tuple[int, int, int]  # width, images, height


class Ladder(NamedTuple):
    """Boxes of one kind. Each has more positions than the one before, and covers the output in fewer tiles."""

    boxes: list[Box]
    positions: list[int]
    minus_counts: list[int]  # the tiles that cover the output, negated so that they ascend for `bisect`


Way = tuple[int, Ladder, int]  # a fetch, its boxes, and the number of planes that they repeat over


@lru_cache(maxsize=1024)
def _ladder(
    batch: int,
    high: int,
    wide: int,
    widths: tuple[int, ...],
    halo_wide: int,
    halo_high: int,
    tallest: int = MAX_N,
    ends_with_halo: bool = False,
) -> Ladder:
    """`halo_wide` counts positions that are computed between rows; `halo_high`, rows that are only loaded."""
    best: dict[int, tuple[int, int, Box]] = {}  # by positions: the fewest tiles, and then the fewest pixels to load
    dropped = 0 if ends_with_halo else halo_wide  # after the last row
    for width in widths:
        pitch, across = width + halo_wide, ceil_div(wide, width)
        most_rows = (MAX_N + dropped) // pitch
        for height in even_extents(high, min(tallest, most_rows)):
            per_image = across * ceil_div(high, height)
            for images in even_extents(batch, most_rows // height):
                positions = (pitch * images * height - dropped + 7) // 8 * 8
                entry = per_image * -(-batch // images), pitch * images * (height + halo_high), (width, images, height)
                if positions not in best or entry < best[positions]:
                    best[positions] = entry
    ladder = Ladder([], [], [])
    for positions, (count, _, box) in sorted(best.items()):
        if not ladder.boxes or -count > ladder.minus_counts[-1]:
            ladder.boxes.append(box)
            ladder.positions.append(positions)
            ladder.minus_counts.append(-count)
    return ladder


def _line(length: int, lines: int, halo: int = 0) -> Ladder:
    """Boxes of a single row, whose positions include `halo`."""
    positions = list(range(round_up(halo + 1, 8), min(MAX_N, round_up(length + halo, 8)) + 1, 8))
    widths = [each - halo for each in positions]
    return Ladder([(width, 1, 1) for width in widths], positions, [lines * (-length // width) for width in widths])


def _box_widths(case: Case) -> tuple[int, ...]:
    across = max(output_steps(case)[1], case.stride[2])
    limits = [most for most in (8, 16, 32, 64) if most == 8 or most * across <= MAX_BOX]
    return tuple(sorted({evened(case.out[2], most) for most in limits}))


def _plain_ladders(gemm: Gemm) -> Iterator[Way]:
    """With a load for each tap."""
    case, batch, (deep, high, wide) = gemm.case, gemm.case.problem.batch, gemm.case.out
    if gemm.x_planes:
        yield Fetch.BOX, _line(wide, batch), 1
        if wide <= PANEL_PIXELS and batch > 1:
            yield Fetch.BOX, _ladder(batch, 1, wide, (PANEL_PIXELS,), 0, 0), 1
    elif case.problem.pixels == wide and case.stride[2] == 1:
        yield Fetch.BOX, _line(wide, 1), 1
    elif gemm.runs_fit:
        yield Fetch.RUN, _line(case.problem.pixels, 1), 1
    else:
        yield Fetch.BOX, _ladder(batch, high, wide, _box_widths(case), 0, 0), deep
        if gemm.phases > 1 and wide > 64:
            yield Fetch.BOX, _line(wide, batch * high), deep


def _halo_ladders(gemm: Gemm) -> Iterator[Way]:
    case, batch, (deep, high, wide) = gemm.case, gemm.case.problem.batch, gemm.case.out
    halo_high, halo_wide = (each.halo for each in axis_taps(case, HALO))
    if halo_high:
        yield Fetch.HALO_HIGH, _ladder(batch, high, wide, _box_widths(case), 0, halo_high), deep
    if not halo_wide:
        return
    fetches = [HALO if halo_high else Fetch.HALO_WIDE]
    if halo_high and case.stride[1] > 1 and case.stride[2] == 1:  # a halo under a stride serves few taps
        fetches.append(Fetch.HALO_WIDE)
    for fetch in fetches if batch * high > 1 else ():
        loaded_rows = halo_high if fetch == HALO else 0
        if halo_wide <= 16:
            yield fetch, _ladder(batch, high, wide, (8,), 0, loaded_rows), deep
        if 8 < wide <= MAX_N // 2 - halo_wide:
            yield fetch, _ladder(batch, high, wide, (wide,), halo_wide, loaded_rows), deep
    if wide >= 64:
        yield Fetch.HALO_WIDE, _line(wide, batch * high), deep


def _ladders_with_taps_on_n(gemm: Gemm) -> Iterator[Way]:
    case, batch, (deep, high, wide) = gemm.case, gemm.case.problem.batch, gemm.case.out
    halo_high, halo_wide = (each.halo for each in axis_taps(case, Fetch.HALO_HIGH | Fetch.TAPS_ON_N))
    fetch = Fetch.TAPS_ON_N | (Fetch.HALO_HIGH if halo_high else Fetch.BOX)
    for pitch in (16, 32, 64) if batch * high > 1 else ():
        if pitch >= 3 * halo_wide:
            widths = (min(wide, pitch - halo_wide),)
            yield fetch, _ladder(batch, high, wide, widths, halo_wide, halo_high, ends_with_halo=True), deep
    if not halo_high or high == 1:
        yield Fetch.TAPS_ON_N, _line(wide, batch * high, halo_wide), deep


def _skipping_ladders(gemm: Gemm, others: list[Way]) -> Iterator[Way]:
    """Boxes that may leave out taps. A small one, of several images, leaves out the most."""
    case, batch, (deep, high, wide) = gemm.case, gemm.case.problem.batch, gemm.case.out
    yield from ((fetch | Fetch.SKIPS, boxes, deep) for fetch, boxes, _ in others if fetch != Fetch.RUN and deep > 1)
    yield Fetch.SKIPS, _ladder(batch, high, wide, _box_widths(case), 0, 0), deep
    if batch > 1:
        yield Fetch.SKIPS, _ladder(batch, high, wide, _box_widths(case)[:1], 0, 0, tallest=8), deep


def ways(gemm: Gemm) -> list[Way]:
    found = [*_plain_ladders(gemm), *_halo_ladders(gemm)]
    if columns_with_taps_on_n(gemm):
        found += _ladders_with_taps_on_n(gemm)
    if gemm.phases == 1 and least_work_share(gemm.case) < SKIPPING_SHARE:
        found += _skipping_ladders(gemm, list(found))
    return found
