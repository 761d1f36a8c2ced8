"""The rules of measuring that need no GPU: error bounds, trials, pruning, and the choice of finalists."""

from dataclasses import replace

import numpy as np
import pytest
from numpy_conv import DTYPES, convolve

from convbench import Problem
from convbench.algorithms import ALGORITHMS, ranked
from convbench.bench.baseline.catalogue import sequel_of
from convbench.bench.baseline.plans import CudnnPlans, Fusion, fusions_of
from convbench.bench.baseline.trial import shrunk
from convbench.bench.buffers import needed_bytes, set_count
from convbench.bench.job import Label
from convbench.bench.reference.bounds import bound
from convbench.bench.shortlist import shortlist
from convbench.bench.timing.race import Contender, finalists, worth_screening
from convbench.bench.timing.timer import Timing
from convbench.device import H100
from convbench.plan.case import Case

LAYER = Problem(batch=32, in_channels=64, out_channels=64, size=[56, 56], kernel=3, padding=1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [1, 64, 2560])
def test_the_bound_passes_rounding_and_fails_one_dropped_product(dtype, channels):
    problem = Problem(dtype=dtype, in_channels=channels, out_channels=16, size=[10, 10], kernel=3)
    random = np.random.default_rng(0)
    x, w = (random.normal(size=shape).astype(DTYPES[dtype]) for shape in (problem.x_shape, problem.w_shape))
    expected = convolve(problem, x, w)
    allowed = bound(problem).relative * np.abs(expected) + bound(problem).absolute

    def passes(y):
        return np.all(np.abs(y.astype(DTYPES[dtype]).astype(np.float64) - expected) <= allowed)

    assert passes(expected)
    w[:, -1, -1, -1] = 0
    assert not passes(convolve(problem, x, w))


def test_cold_buffer_sets_total_more_than_twice_the_l2():
    assert set_count(LAYER, H100, "cold") * LAYER.traffic_bytes > 2 * H100.l2_bytes
    assert set_count(LAYER, H100, "warm") == 1


def test_pruning_keeps_every_algorithm_and_most_of_the_likeliest():
    case = Case(LAYER, H100)
    kept = [candidate.algorithm for _, candidate in shortlist(case, ALGORITHMS)]
    assert all(kept.count(algorithm) >= 3 for algorithm in ALGORITHMS)
    assert kept.count("tma") > 20
    assert len(shortlist(case, ("im2col",))) > kept.count("im2col")
    everything = Case(LAYER, H100, exhaustive=True)
    assert len(shortlist(everything, ALGORITHMS)) == sum(map(len, ranked(everything).values())) > 2 * len(kept)


def test_finalists_are_the_close_ones_and_each_algorithms_best():
    times = [("tma", 10), ("tma", 10.2), ("tma", 10.4), ("tma", 12), ("im2col", 20), ("im2col", 21), ("direct", 300)]
    close, behind = finalists([Contender(Label(name, str(us)), None, us, 0) for name, us in times])
    assert [contender.screened_us for contender in close] == [10, 10.2, 10.4, 20]
    assert [contender.screened_us for contender in behind] == [300]
    assert finalists([]) == ([], [])


def test_a_timing_is_the_median_and_not_the_lucky_minimum():
    assert Timing.of([1, 9, 10, 11, 50]) == (10, 0.2)


def test_a_trial_is_smaller_and_keeps_the_channels_and_the_filter():
    video = Problem(in_channels=256, out_channels=64, size=[3, 1080, 1920], kernel=3, padding=1)
    assert shrunk(video, 70) == replace(video, size=(3, 135, 240))
    assert shrunk(LAYER, 10) == replace(LAYER, batch=4)
    assert shrunk(LAYER, 0) == LAYER
    assert min(shrunk(LAYER, 1e9).out_size) >= 16


@pytest.mark.parametrize("direction", ["forward", "dgrad", "wgrad"])
def test_the_trial_of_a_transposed_layer_has_fewer_inputs(direction):
    shape = {"in_channels": 64, "out_channels": 32, "kernel": 16, "stride": 8, "padding": 4, "transposed": True}
    layer = Problem(direction=direction, size=[4096], **shape)
    assert shrunk(layer, 8) == replace(layer, size=(512,))
    assert shrunk(layer, 1e9) == replace(layer, size=(16,))


def test_cudnns_time_includes_a_bias_or_its_gradient_where_the_problem_has_one():
    problems = [replace(LAYER, bias=True, direction=direction) for direction in ("forward", "dgrad", "wgrad")]
    assert [sequel_of(problem) for problem in problems] == [" then elementwise", "", " then bias gradient"]
    assert [fusions_of(problem) for problem in problems] == [["fused"], [], []]
    assert not any(sequel_of(replace(problem, bias=False)) for problem in problems)


def test_a_slow_kernel_is_screened_only_as_far_as_it_may_win():
    def screened(**times_ms):
        return [
            Contender(Label(kernel, f"{kernel} n=1"), None, 1e3 * ms, 0)
            for kernel in times_ms
            for ms in times_ms[kernel]
        ]

    assert worth_screening("tma", screened(tma=[50] * 9))
    assert worth_screening("direct", screened(tma=[50]))
    assert worth_screening("direct", screened(tma=[1], direct=[9]))
    assert not worth_screening("direct", screened(tma=[50], direct=[400]))
    assert [worth_screening("direct", screened(tma=[50], direct=[99] * n)) for n in (2, 3)] == [True, False]


@pytest.mark.gpu
@pytest.mark.parametrize("direction", ["forward", "dgrad", "wgrad"])
@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_the_frontend_merges_none_of_cudnns_plans(dtype, direction):
    layer = {"batch": 8, "in_channels": 64, "out_channels": 64, "size": [28, 28], "kernel": 3}
    plans = CudnnPlans.for_baseline(Problem(dtype=dtype, direction=direction, **layer), Fusion.PLAIN)
    compiled = plans._graph._lowered_graph
    assert set(plans.names) == set(map(compiled.get_plan_name_at_index, range(compiled.get_execution_plan_count())))
    assert len(plans.names) > 3


@pytest.mark.parametrize("stride", [8, 32])
def test_input_that_a_stride_steps_over_takes_memory_too(stride):
    problem = Problem(batch=256, in_channels=74, out_channels=8, size=[1024, 1024], kernel=1, stride=stride)
    assert needed_bytes(problem, H100, "cold") < 45e9
