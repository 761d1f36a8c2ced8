"""Every kernel against an independent reference, on the GPU."""

from operator import attrgetter

import numpy as np
import pytest
from draws import RARE_WAYS, draw_pairs, draw_resized, draw_special
from images import mismatch
from numpy_conv import integer_sample, real_sample, tainted_weights, with_non_finite_values
from on_gpu import best, built, device_for, output, run_plan

from convbench import Problem
from convbench.algorithms import KERNELS, Candidate
from convbench.plan.case import Case

pytestmark = pytest.mark.gpu

SHARES = dict.fromkeys(KERNELS, 1) | {"tma": 4, "tma_wgrad": 2, "im2col": 2}


@pytest.mark.parametrize("kernel", KERNELS)
def test_drawn_problems_are_exact_and_touch_nothing_else(kernel, request, record_property):
    """The tensors lie among NaNs, and the workspace is full of them.

    A second run has non-finite values inside too, and writes over its residual.
    """
    count = request.config.getoption("pairs") * SHARES[kernel] // sum(SHARES.values())
    device, seed, resized = device_for(kernel), request.config.getoption("seed"), count // 4
    pairs = draw_pairs(kernel, device, count - resized, seed) + draw_resized(kernel, device, resized, seed)
    if kernel == "tma":
        pairs += [pair for way in RARE_WAYS for pair in draw_special(way, device, count // 12, seed)]
    runs = built(pairs)
    faults, samples, sampled = [], None, None
    for case, candidate, plan in runs:
        if case is not sampled:
            finite, sampled = integer_sample(case.problem, 0, case.extras), case
            samples = {"finite": finite, "non-finite": with_non_finite_values(case.problem, finite, case.extras)}
        for name, sample in samples.items():
            for role, result in run_plan(case, plan, sample, in_place=name == "non-finite").items():
                if fault := mismatch(case, *result, role == "dw" and tainted_weights(case.problem, sample)):
                    layout = "dense" if case.is_dense else case.layout
                    where = f"{case.problem.summary}, {layout}, {case.extras}, {case.device.sms} SMs, {candidate}"
                    faults.append(f"{where}, {role} on {name} data: {fault}")
    record_property("pairs", len(runs))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(("kernel", "splits"), [("tma", "split_k"), ("im2col", "splits")])
def test_a_split_depth_is_bitwise_repeatable(kernel, splits):
    case = Case(Problem(dtype="tf32", in_channels=512, out_channels=128, size=[7, 7], kernel=3), device_for(kernel))
    config = max(KERNELS[kernel].candidates(case), key=attrgetter(splits))
    assert getattr(config, splits) > 2
    plan = Candidate(kernel, config).plan(case)
    sample = real_sample(case.problem, lambda random, shape: random.normal(size=shape))
    first = output(case, plan, sample)
    assert all(np.array_equal(first, output(case, plan, sample)) for _ in range(20))


@pytest.mark.parametrize("kernel", [name for name in KERNELS if name.endswith("wgrad")])
def test_a_weight_gradient_in_splits_is_bitwise_repeatable(kernel):
    layer = {"batch": 16, "in_channels": 16, "out_channels": 16, "size": [40, 40], "kernel": 3, "bias": True}
    special = {"tiling2d_wgrad": {"dtype": "f32"}, "depthwise_wgrad": {"groups": 16}, "narrow_wgrad": {"groups": 4}}
    case, plan = best(kernel, Problem(direction="wgrad", **layer, **special.get(kernel, {})))
    assert plan.workspace_bytes
    sample = real_sample(case.problem, lambda random, shape: random.normal(size=shape))
    first = output(case, plan, sample)
    assert all(np.array_equal(first, output(case, plan, sample)) for _ in range(10))
