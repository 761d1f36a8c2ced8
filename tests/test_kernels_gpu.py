"""Every kernel against an independent reference, on the GPU."""

import numpy as np
import pytest
from draws import HOPPER_ONLY, draw_pairs
from images import mismatch
from numpy_conv import Sample, convolve, integer_sample
from on_gpu import build_all, run_plan

from convbench import Problem
from convbench.algorithms import KERNELS, Candidate
from convbench.algorithms.case import Case
from convbench.cuda.driver import describe

pytestmark = pytest.mark.gpu

SHARES = dict.fromkeys(KERNELS, 1) | {"tma": 3}
PACK_ZEROS = ("tma_thin", "grouped", "depthwise_banded")


def device_for(kernel):
    if kernel in HOPPER_ONLY and describe(0).arch != 90:
        pytest.skip(f"{kernel} needs a Hopper GPU")
    return describe(0)


def built(pairs):
    """(case, candidate, plan), less the few that spill."""
    plans = [candidate.plan(case) for case, candidate in pairs]
    kept = [(*pair, plan) for pair, plan, clean in zip(pairs, plans, build_all(plans), strict=True) if clean]
    assert len(kept) >= 0.8 * len(pairs)
    return kept


def output(case, plan, sample):
    image, memory = run_plan(case, plan, sample)
    return image.view(memory).astype(np.float64)


def best(kernel, problem):
    case = Case(problem, device_for(kernel))
    found = [Candidate(kernel, config) for config in KERNELS[kernel].candidates(case)]
    return case, min(found, key=lambda candidate: candidate.estimate_us(case)).plan(case)


@pytest.mark.parametrize("kernel", KERNELS)
def test_drawn_problems_are_exact_and_touch_nothing_else(kernel, request, record_property):
    """The tensors lie among NaNs, and the workspace is full of them."""
    count = request.config.getoption("pairs") * SHARES[kernel] // sum(SHARES.values())
    runs = built(draw_pairs(kernel, device_for(kernel), count, request.config.getoption("seed")))
    faults, sample, sampled = [], None, None
    for case, candidate, plan in runs:
        if case is not sampled:
            sample, sampled = integer_sample(case.problem), case
        if fault := mismatch(*run_plan(case, plan, sample)):
            faults.append(f"{case.problem.summary}, {case.layout}, {case.device.sms} SMs, {candidate}: {fault}")
    record_property("pairs", len(runs))
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_nan_reaches_all_that_depends_on_it_and_no_other_sample(kernel):
    random = np.random.default_rng(0)
    for case, candidate, plan in built(draw_pairs(kernel, device_for(kernel), 12)):
        x, w, bias, y = integer_sample(case.problem)
        x[-1].flat[random.integers(x[-1].size, size=3)] = np.nan
        expected = np.isnan(convolve(case.problem, x, w))
        found = np.isnan(output(case, plan, Sample(x, w, bias, y)))
        assert np.all(found >= expected), (case.problem, candidate)
        assert not found[:-1].any(), (case.problem, candidate)
        assert kernel in PACK_ZEROS or np.array_equal(found, expected), (case.problem, candidate)


def test_a_split_depth_is_bitwise_repeatable():
    case = Case(Problem(dtype="tf32", in_channels=512, out_channels=128, size=[7, 7], kernel=3), device_for("tma"))
    config = max(KERNELS["tma"].candidates(case), key=lambda config: config.parts)
    assert config.parts > 2
    plan, sample = (
        Candidate("tma", config).plan(case),
        real_sample(case.problem, lambda random, shape: random.normal(size=shape)),
    )
    first = output(case, plan, sample)
    assert all(np.array_equal(first, output(case, plan, sample)) for _ in range(20))


def real_sample(problem, draw):
    random = np.random.default_rng(0)
    x, w = (draw(random, shape).astype(np.float32) for shape in (problem.x_shape, problem.w_shape))
    return Sample(x, w, None, np.zeros(problem.y_shape, np.float32))


DATA = {
    "normal": lambda random, shape: random.normal(size=shape),
    "same-signed": lambda random, shape: random.uniform(0, 1, shape),
    "near-constant": lambda random, shape: random.uniform(1, 1.01, shape),
    "wide-ranging": lambda random, shape: random.lognormal(0, 3, shape),
}
SPLIT = [("tma", 64, 1), ("tma", 128, 1), ("tma", 64, 3), ("tma", 2048, 3), ("tma_thin", 3, 7), ("tma_thin", 8, 3)]


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize(("kernel", "channels", "taps"), SPLIT)
def test_f32_on_tensor_cores_errs_at_most_twice_as_much_as_plain_fp32(kernel, channels, taps, data, record_property):
    problem = Problem(dtype="f32", batch=2, in_channels=channels, out_channels=64, size=[24, 24], kernel=taps)
    sample = real_sample(problem, DATA[data])
    exact = convolve(problem, sample.x, sample.w)
    # Each error is taken against the size of its own terms. Else, on wide-ranging data, one output would decide.
    scale = convolve(problem, np.abs(sample.x), np.abs(sample.w))
    split, plain = ((output(*best(name, problem), sample) - exact) / scale for name in (kernel, "tiling2d"))
    ratio = np.linalg.norm(split) / np.linalg.norm(plain)
    record_property("ratio", float(ratio))
    assert ratio <= 2
    assert np.abs(split).max() <= 2 * np.abs(plain).max()


def test_f32_on_tensor_cores_keeps_an_infinity_and_the_largest_values():
    problem = Problem(dtype="f32", in_channels=64, out_channels=8, size=[4], kernel=1)
    sample = real_sample(problem, lambda random, shape: random.uniform(0.1, 0.9, shape))
    sample.x[0, :3, 5] = np.inf, -np.inf, np.finfo(np.float32).max
    found = output(*best("tma", problem), sample)
    np.testing.assert_allclose(found, convolve(problem, sample.x, sample.w), rtol=1e-6)


@pytest.mark.parametrize("kernel", ["tma", "tma_thin", "im2col"])
def test_tf32_rounds_its_operands_to_nearest(kernel):
    """Cutting them off instead would bias a same-signed sum by 7e-4."""
    problem = Problem(dtype="tf32", in_channels=8, out_channels=64, size=[24, 24], kernel=3)
    sample = real_sample(problem, DATA["same-signed"])
    found = output(*best(kernel, problem), sample)
    assert abs(found.sum() / convolve(problem, sample.x, sample.w).sum() - 1) < 5e-5
