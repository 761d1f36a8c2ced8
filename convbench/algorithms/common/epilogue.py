"""The host's side of epilogue.cuh."""

from convbench.plan.case import Case
from convbench.plan.structs import Pointer, Struct, StructType
from convbench.problem_values import WORDS

ACTIVATIONS, RESIDUALS = tuple(WORDS["activation"]), tuple(WORDS["residual"])  # the kernels number them in this order
ABSENT, AS_ELEMENT, AS_F32 = range(3)
FUSED = {"activation": ACTIVATIONS, "residual": RESIDUALS}  # what a kernel supports by calling the epilogue
CLAMPS = "relu", "relu6", "leaky_relu"  # the activations that take an instruction or two

Epilogue = StructType("common/epilogue.cuh", "Epilogue")


def pointer_if_any(case: Case, role: str) -> Pointer | int:
    return Pointer(role) if any(operand.role == role for operand in case.operands) else 0


def epilogue_argument(case: Case) -> Struct:
    return Epilogue(
        scale=pointer_if_any(case, "scale"),
        bias=pointer_if_any(case, "bias"),
        residual=pointer_if_any(case, "residual"),
        residual_pitch=case.residual_pitch,
        negative_slope=case.extras.negative_slope,
    )


def epilogue_parameters(case: Case) -> dict[str, int]:
    stored = {each.role: AS_ELEMENT if each.element_bytes == case.element_bytes else AS_F32 for each in case.operands}
    return {
        "SCALE": stored.get("scale", ABSENT),
        "BIAS": stored.get("bias", ABSENT),
        "ACTIVATION": ACTIVATIONS.index(case.problem.activation),
        "RESIDUAL": RESIDUALS.index(case.problem.residual),
    }
