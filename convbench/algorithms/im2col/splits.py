"""The sums of a split depth, and the launch that finishes them: see kernels/im2col/finish_splits.cu."""

from convbench.algorithms.common.epilogue import epilogue_argument, epilogue_parameters
from convbench.algorithms.common.geometry import output_pixels
from convbench.plan.case import Case, require
from convbench.plan.launch import Binary, Launch
from convbench.plan.sizes import ceil_div
from convbench.plan.structs import Pointer, StructType

SOURCE = "im2col/finish_splits.cu"
THREADS = 256
MAX_VECTOR = 4  # sums in one access

SplitSums = StructType(SOURCE, "SplitSums")


def split_pitch(case: Case) -> int:
    """The sums of one split."""
    return output_pixels(case) * case.problem.out_channels


def partial_bytes(case: Case, splits: int) -> int:
    return 4 * splits * split_pitch(case) if splits > 1 else 0


def finishing(case: Case, splits: int, partials: Pointer) -> Launch:
    vector = min(MAX_VECTOR, case.y_vector(case.group_out))
    runs = split_pitch(case) // vector
    require(runs + THREADS < 2**31, "it counts the outputs of a split depth in 31 bits")
    sums = SplitSums(
        partials=partials,
        split_pitch=split_pitch(case),
        y_pitch=case.y_pitch,
        pixel_runs=case.problem.out_channels // vector,
        runs=runs,
        splits=splits,
    )
    parameters = {"THREADS": THREADS, "Y_VECTOR": vector, **epilogue_parameters(case)}
    binary = Binary.of(SOURCE, case.device.arch, case.problem.dtype, **parameters)
    return Launch(binary, ceil_div(runs, THREADS), THREADS, 0, (sums, epilogue_argument(case), case.y))
