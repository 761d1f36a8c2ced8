"""The host's side of depthwise_row.cuh: a thread's part of a row."""

from functools import lru_cache

from convbench.plan.case import Case, require
from convbench.plan.sizes import ceil_div, evened, round_up

MAX_SPAN = 64  # input columns of a thread: a bit each in a mask


def require_depthwise_rows(case: Case) -> None:
    require(case.group_in == 1, "it is for one input channel a group")
    axes = zip(case.size, case.padding, case.stride, case.dilation, case.reach, strict=True)
    furthest = max(2 * (n + abs(p) + r) + MAX_SPAN * s * d for n, p, s, d, r in axes)
    require(furthest * case.phases < 2**31, "it counts coordinates in 31 bits")


def vectors(case: Case) -> list[int]:
    """The runs of output channels that are aligned, and whose inputs are one aligned run; widest first."""
    multiplier, most = case.group_out, case.y_vector(case.problem.out_channels)
    return [
        vector
        for vector in (8, 4, 2, 1)
        if vector <= most
        and (multiplier % vector == 0 or (vector % multiplier == 0 and vector // multiplier <= case.x_vector()))
    ]


@lru_cache(maxsize=1024)
def even_lanes(count: int, most: int) -> int:
    return min(range(min(most, 8, count), min(most, count) + 1), key=lambda lanes: (round_up(count, lanes), -lanes))


def extents(case: Case, axis: int, choices: tuple[int, ...]) -> list[int]:
    """Tile extents no larger than the choices, trimmed to cover a lattice of the axis evenly."""
    length = ceil_div(case.out[axis], case.dilation[axis])
    return sorted({evened(length, choice) for choice in choices})


class RowShape:
    def __init__(self, case: Case, vector: int, columns: int, lanes: int) -> None:
        self.case = case
        self.span_fits = (columns - 1) * case.stride[2] + case.taps[2] <= MAX_SPAN
        self.in_columns = (columns - 1) * min(case.stride[2], case.taps[2]) + case.taps[2]  # that are read
        self.in_vector = ceil_div(vector, case.group_out)
        self.row_words = self.in_columns * ceil_div(self.in_vector * case.element_bytes, 4)
        self.channel_tiles = ceil_div(case.problem.out_channels, lanes * vector)
        self._thread = {"VECTOR": vector, "COLUMNS": columns, "LANES": lanes}

    @property
    def row_parameters(self) -> dict[str, int]:
        case = self.case
        return self._thread | {
            "MULTIPLIER": case.group_out,
            "TAPS_WIDE": case.taps[2],
            "STRIDE_WIDE": case.stride[2],
            "DILATION_WIDE": case.dilation[2],
            "X_PITCH": case.x_strides[2],
            "Y_PITCH": case.y_pitch,
        }
