"""The host's side of gather.cuh."""

from convbench.plan.case import Case
from convbench.plan.sizes import ceil_div
from convbench.plan.structs import Struct, StructType

TileOrder = StructType("common/gather.cuh", "TileOrder")


def tile_order(case: Case, tile_channels: int) -> Struct:
    return TileOrder(channel_tiles=ceil_div(case.group_out, tile_channels), groups=case.problem.groups)


def group_tiles(case: Case, pixels: int, channels: int) -> int:
    """How many tiles of this size cover the products of all groups."""
    return ceil_div(case.problem.pixels, pixels) * ceil_div(case.group_out, channels) * case.problem.groups


def gather_vector(case: Case, most: int = 8) -> int:
    """The widest vector of channels that both x and w allow."""
    return min(most, case.x_vector(case.group_in), case.w_vector(case.group_in))


def place_bytes(case: Case) -> int:
    """The size of a Place."""
    return 24 if case.wide_offsets else 16


def gather_parameters(case: Case) -> dict[str, int]:
    return {"PADDED": case.padded, "WIDE_OFFSETS": case.wide_offsets}
