"""How far an output may lie from the reference, for inputs drawn from a standard normal distribution."""

from math import sqrt
from typing import NamedTuple

from convbench.algorithms.common.long_sum import MAX_TERMS
from convbench.bench.reference.slabs import MAX_PIXELS
from convbench.problem import Problem

FP32_ULP = 2.0**-23
# Half a unit in the last place of the output; for tf32, the rounding of two operands.
RELATIVE = {"f16": 2.0**-11, "bf16": 2.0**-8, "tf32": 2.0**-10, "f32": 4 * FP32_ULP}
# An activation magnifies the error of a sum by its steepest slope, which for the others is 1 or less.
STEEPEST = {"silu": 1.1, "gelu": 1.13, "gelu_tanh": 1.13, "hardswish": 1.5}


class Bound(NamedTuple):
    """|output - reference| <= relative * |reference| + absolute"""

    relative: float
    absolute: float


def _depth(problem: Problem, role: str) -> int:
    return problem.pixels if role == "dbias" else problem.depth


def rounding_error(problem: Problem, role: str = "y") -> float:
    """Of an fp32 sum that rounds to nearest: a random step for each term, each an ulp of the running sum.

    A weight gradient is taken in pieces, of which the reference's slabs are the longest. Their errors are independent.
    """
    depth = _depth(problem, role)
    longest = min(depth, MAX_PIXELS) if problem.operation == "wgrad" else depth
    return 8 * FP32_ULP * (sqrt(depth * longest) + 16)


def bound(problem: Problem, role: str = "y") -> Bound:
    """For the written operand `role`. Only dbias has a bound of its own.

    A dropped product moves an output by 0.6 on average, far more than this allows at any real filter's depth. A dropped
    tile of 64 pixels moves each weight's gradient by 6, and at millions of pixels this allows about 2 beside the
    rounding of the result, or 9 for tf32.
    """
    depth, absolute = _depth(problem, role), rounding_error(problem, role)
    if problem.dtype != "f32":
        # Tensor cores truncate, so their errors add up along a running sum: once an instruction, which takes 8 or 16
        # products. They have that sum's sign, so those of several running sums are independent.
        absolute += FP32_ULP * sqrt(depth) * min(depth, MAX_TERMS) * problem.element_bytes / 8
    if problem.dtype == "tf32":
        absolute += 2.0**-9 * (1.5 * sqrt(depth) + 16)
    return Bound(RELATIVE["f32" if role == "dbias" else problem.dtype], absolute * STEEPEST.get(problem.activation, 1))


def lenient_bound(problem: Problem, role: str = "y") -> Bound:
    """For cuDNN's plans, which may round far more (Winograd, FFT, partial sums in 16 bits) and still be its best."""
    return Bound(2.0**-4, 0.2 * sqrt(_depth(problem, role)))
