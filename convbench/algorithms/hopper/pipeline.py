"""The host's side of pipeline.cuh and wgmma.cuh: the limits and parameters that all Hopper kernels have."""

from functools import cache

from convbench.algorithms.common.epilogue import epilogue_parameters
from convbench.algorithms.common.scatter import require_few_phases, scatter_parameters
from convbench.algorithms.hopper.output import StagingBuffer
from convbench.plan.case import Case, require
from convbench.plan.launch import Binary
from convbench.plan.structs import Struct, StructType

MAX_X_SLOTS, MAX_W_SLOTS = 16, 44
BARRIER_BYTES = 1024
MAX_N = 256  # of one wgmma
LEAST_SPARE_REGISTERS = 28  # that ptxas wants beside the sums
MIN_TF32X3_DEPTH = 64
MAP_ELEMENTS = {"f16": "u16", "bf16": "u16", "f32": "f32", "tf32": "tf32"}

Slots = StructType("hopper/pipeline.cuh", "Slots")


def threads_of(warpgroups: int) -> int:
    """Of a block with so many consuming warpgroups, and two warps for the producers."""
    return 128 * warpgroups + 64


def slots_argument(count: int, offset: int, slot_bytes: int, opening: int = -1) -> Struct:
    """`opening` slots are asked for before the first has arrived; -1 for all."""
    return Slots(count=count, offset=offset, bytes=slot_bytes, opening=opening if opening < count else -1)


def require_hopper_limits(case: Case) -> None:
    p = case.problem
    require_few_phases(case)
    require(p.pixels * case.phases < 2**31 - 1024, "TMA's coordinates have 31 bits")
    require(
        p.dtype != "f32" or p.depth >= MIN_TF32X3_DEPTH,
        f"under {MIN_TF32X3_DEPTH} terms, split tf32 products are less accurate than a plain fp32 sum",
    )


def panel_channels(channels: int) -> int:
    """The narrowest panel of a transposed operand that holds these, or else the widest."""
    return next(span for span in (16, 32, 64) if span >= min(channels, 64))


@cache
def _wgmma_macros(n: int) -> dict[str, str]:
    sums = [f"sums[{fragment}][{half}][{side}]" for fragment in range(n // 8) for half in (0, 1) for side in (0, 1)]
    return {
        "WGMMA_SHAPE": f'"m64n{n}"',
        "WGMMA_SUMS": '"{' + ", ".join(f"%{i}" for i in range(len(sums))) + '}"',
        "WGMMA_OUTPUTS": ", ".join(f'"+f"({each})' for each in sums),
        **{f"WGMMA_INPUT_{i}": f'"%{len(sums) + i}"' for i in range(7)},
    }


def pipeline_binary(source: str, case: Case, n: int, instruction_n: int, **parameters: int) -> Binary:
    """`n` is that of a whole product, which instructions of `instruction_n` make up."""
    return Binary.of(
        source,
        "90a",
        case.problem.dtype,
        WGMMA_N=n,
        MAX_X_SLOTS=MAX_X_SLOTS,
        MAX_W_SLOTS=MAX_W_SLOTS,
        BARRIER_BYTES=BARRIER_BYTES,
        **{"W_MULTICAST": 1} | parameters,
        **_wgmma_macros(instruction_n),
    )


def hopper_binary(
    source: str, case: Case, n: int, instruction_n: int, staging: StagingBuffer, **parameters: int
) -> Binary:
    """Of a kernel whose tiles are pixels, and leave through output.cuh."""
    return pipeline_binary(
        source,
        case,
        n,
        instruction_n,
        Y_VECTOR=staging.vector,
        Y_IN_PLANES="y" in case.planes,
        STAGES_OUTPUT=staging.boxes > 0,
        TMA_STORES=staging.by_tma,
        STAGING_ROW_BYTES=staging.row_bytes,
        **epilogue_parameters(case),
        **scatter_parameters(case),
        **parameters,
    )
