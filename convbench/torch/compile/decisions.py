"""Which convolutions convbench takes. Deciding on one builds its binaries, and all are decided side by side."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import torch

from convbench.cuda.driver import describe
from convbench.errors import InputError
from convbench.library.arrays.base import dtype_named
from convbench.library.prospects import prospect
from convbench.library.torch_operators import OPERATOR_ARRAYS
from convbench.plan.case import Case, Extras
from convbench.problem import Problem
from convbench.torch.compile.convolutions import Convolution
from convbench.torch.compile.epilogues import Epilogue
from convbench.torch.compile.nodes import unconverted, value
from convbench.torch.compile.report import Decision


def _extras(convolution: Convolution, epilogue: Epilogue) -> Extras:
    """As the operator will find them, for the scale and the bias that parameters.py gives it."""
    bias_dtype = "f32" if epilogue.problem.bias else None
    if convolution.bias and not epilogue.channel_steps:
        bias = value(unconverted(convolution.bias, torch.float32))
        bias_dtype = dtype_named("bias", str(bias.dtype).removeprefix("torch."))
    return Extras("f32" if epilogue.scales else None, bias_dtype, epilogue.negative_slope)


def sweep_for(problems: Iterable[tuple[Problem, int]]) -> None:
    """Has the tables hold these problems, each on the GPU of its ordinal."""
    from convbench.torch.tuning import tune  # which loads cuDNN

    by_ordinal = defaultdict(list)
    for problem, ordinal in dict.fromkeys(problems):
        by_ordinal[ordinal].append(problem)
    for ordinal, listed in by_ordinal.items():
        tune(listed, ordinal, borrows=False)


def _verdict(case: Case, varies: bool) -> tuple[str, str]:
    """The kernel, or else the reason for none."""
    candidate, reason = prospect(case, varies)
    return str(candidate or ""), reason


def decide(epilogues: Mapping[Convolution, Epilogue], sweeps: bool) -> dict[Convolution, Decision]:
    decisions, ordinals = {}, {}
    for each in epilogues:
        try:
            ordinals[each] = OPERATOR_ARRAYS.ordinal("it", value(each.result).device)
        except InputError:
            decisions[each] = Decision(each.problem.name, each.problem, reason="it is not on an NVIDIA GPU")
    if sweeps:
        sweep_for((epilogues[each].problem, ordinal) for each, ordinal in ordinals.items())

    with ThreadPoolExecutor() as pool:
        verdicts, asked = {}, {}
        for each, ordinal in ordinals.items():
            problem, extras = epilogues[each].problem, _extras(each, epilogues[each])
            key = problem, extras, ordinal, each.varies
            if key not in asked:
                asked[key] = pool.submit(_verdict, Case(problem, describe(ordinal), extras=extras), each.varies)
            verdicts[each] = asked[key]
    for each, verdict in verdicts.items():
        (kernel, reason), epilogue = verdict.result(), epilogues[each]
        fused = () if reason else epilogue.words
        decisions[each] = Decision(each.problem.name, epilogue.problem, kernel, fused, reason, ordinals[each])
    return decisions
