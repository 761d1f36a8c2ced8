"""How accurate the kernels' sums are, on the GPU."""

import numpy as np
import pytest
from numpy_conv import ACTIVATIONS, DTYPES, convolve, real_sample, sums_of
from on_gpu import best, built, device_for, output

import convbench
from convbench import Problem
from convbench.algorithms import KERNELS, ranked
from convbench.bench.reference.bounds import bound
from convbench.plan.case import Case

pytestmark = pytest.mark.gpu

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


@pytest.mark.parametrize(("kernel", "channels", "taps"), [("tma", 256, 1), ("tma", 2048, 3), ("tma_thin", 3, 7)])
@pytest.mark.parametrize(
    ("x_scale", "w_scale"),
    [(1e-36, 1), (1e-38, 1), (1e-42, 1e30), (1e30, 1e-42), (1e-19, 1e-19), (1e33, 1), (1e16, 1e16)],
)
def test_f32_on_tensor_cores_is_as_accurate_at_both_ends_of_its_range(kernel, channels, taps, x_scale, w_scale):
    problem = Problem(dtype="f32", in_channels=channels, out_channels=24, size=[9, 9], kernel=taps)
    x, w, *_ = sample = real_sample(problem, DATA["same-signed"])
    x[...], w[...] = x.astype(np.float64) * x_scale, w.astype(np.float64) * w_scale
    np.testing.assert_allclose(output(*best(kernel, problem), sample), convolve(problem, x, w), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name != "none"])
def test_an_activation_is_as_accurate_as_pytorchs_and_agrees_on_what_is_not_finite(activation, dtype):
    torch = pytest.importorskip("torch")
    problem = Problem(dtype=dtype, in_channels=1, out_channels=1, size=[40003], kernel=1, activation=activation)
    sample = real_sample(problem, lambda random, shape: np.ones(shape))
    sample.x.flat = np.concatenate([np.linspace(-20, 20, 40000), [np.nan, np.inf, -np.inf]]).astype(DTYPES[dtype])
    x = sample.x.astype(np.float64).ravel()
    found = output(*best("direct", problem), sample).ravel()

    name, _, approximate = activation.partition("_") if activation == "gelu_tanh" else (activation, "", "")
    torch_dtype = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}[dtype]
    options = {"approximate": approximate} if approximate else {}
    theirs = (
        getattr(torch.nn.functional, name)(torch.tensor(x).to("cuda", torch_dtype), **options).double().cpu().numpy()
    )
    np.testing.assert_array_equal(found[-3:], theirs[-3:])
    exact = ACTIVATIONS[activation](x[:-3], 0.01)
    our_error, their_error = (np.abs(each[:-3] - exact).mean() for each in (found, theirs))
    assert our_error <= 1.25 * their_error


MILLION = {"in_channels": 1024, "out_channels": 24, "size": [1056], "kernel": 1024}
LARGE_FILTER = {"in_channels": 1, "out_channels": 1, "size": [160, 190], "kernel": 128}
LONGEST_UNSEGMENTED = {"in_channels": 2048, "out_channels": 24, "size": [40], "kernel": 12}
ANY_DEPTH = (
    MILLION,
    LARGE_FILTER,
    LONGEST_UNSEGMENTED,
    {"in_channels": 3, "out_channels": 8, "size": [9100], "kernel": 9001},
)
MILLION_PIXELS = {
    "direction": "wgrad",
    "batch": 4,
    "in_channels": 8,
    "out_channels": 8,
    "size": [512, 520],
    "kernel": [2, 1],
}
DEEPEST = {  # that each kernel takes
    **dict.fromkeys(("tma", "im2col", "tiling2d", "direct"), ANY_DEPTH),
    **dict.fromkeys(
        ("tma_wgrad", "tma_thin_wgrad", "im2col_wgrad", "tiling2d_wgrad", "direct_wgrad"), (MILLION_PIXELS,)
    ),
    **dict.fromkeys(("depthwise_wgrad", "narrow_wgrad"), (MILLION_PIXELS | {"groups": 8},)),
    "tma_thin": [{"in_channels": 4, "out_channels": 16, "size": [40, 40], "kernel": [10, 8]}],
    "depthwise": [{"in_channels": 1, "out_channels": 1, "size": [700, 50], "kernel": [680, 24]}],
    "depthwise_strip": [{"in_channels": 8, "out_channels": 8, "groups": 8, "size": [30, 30], "kernel": 9}],
    "depthwise_banded": [{"in_channels": 32, "out_channels": 32, "groups": 32, "size": [30, 30], "kernel": 9}],
    "depthwise_planes": [
        {"in_channels": 8, "out_channels": 8, "groups": 8, "size": [30, 30], "kernel": 9, "layout": "channels_first"}
    ],
    "depthwise_large": [LARGE_FILTER, {"in_channels": 1, "out_channels": 1, "size": [101_000], "kernel": 100_000}],
    "grouped": [{"in_channels": 64, "out_channels": 32, "groups": 2, "size": [5, 9, 9], "kernel": 3}],
}
SAME_SIGNED_DRIFT = {"f16": 2.0**-12, "bf16": 2.0**-12, "tf32": 2.0**-12, "f32": 1e-5}  # beside the output's rounding


def spread_of_candidates(kernel, problem):
    """The best by its estimate, the worst, and two between."""
    case = Case(problem, device_for(kernel))
    found = [candidate for _, candidate in ranked(case, [KERNELS[kernel].family]).get(kernel, ())]
    return [(case, candidate) for candidate in {found[i * (len(found) - 1) // 3] for i in range(4 * bool(found))}]


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_longest_sums_keep_to_the_bound_and_do_not_drift_on_terms_of_one_sign(kernel, record_property):
    problems = [Problem(dtype=dtype, **layer) for dtype in SAME_SIGNED_DRIFT for layer in DEEPEST[kernel]]
    runs = built([pair for problem in problems for pair in spread_of_candidates(kernel, problem)])
    assert {case.problem.depth for case, *_ in runs} == {problem.depth for problem in problems}
    shares = {}
    for problem in {case.problem for case, *_ in runs}:
        relative, absolute = bound(problem)
        draws = {
            "normal": (DATA["normal"], relative, absolute),
            "same-signed": (
                lambda random, shape: random.uniform(0, 0.25, shape),
                relative + SAME_SIGNED_DRIFT[problem.dtype],
                0,
            ),
        }
        for name, (draw, relative, absolute) in draws.items():
            sample = real_sample(problem, draw)
            exact = sums_of(problem, sample.x, sample.w, sample.dy)
            for case, candidate, plan in (run for run in runs if run[0].problem == problem):
                errors = np.abs(output(case, plan, sample) - exact) / (relative * np.abs(exact) + absolute)
                shares[f"{problem.summary}, {candidate}, {name}"] = float(errors.max())
    record_property("worst", max(shares.values()))
    assert not {where: share for where, share in shares.items() if not share <= 1}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_matmul_does_not_drift_over_a_million_equal_terms(dtype):
    import cupy as cp

    a, b = cp.full((3, 2**20), 0.101, dtype), cp.full((2**20, 5), 0.3, dtype)
    exact = 2**20 * float(a[0, 0]) * float(b[0, 0])
    np.testing.assert_allclose(convbench.matmul(a, b).get(), exact, rtol=2.0**-11 if dtype == "float16" else 1e-5)
