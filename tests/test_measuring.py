"""The rules of measuring that need no GPU: error bounds, sampled outputs, pruning, and the choice of finalists."""

from math import prod

import numpy as np
import pytest
from numpy_conv import DTYPES, convolve

from convbench import Problem
from convbench.algorithms import ranked
from convbench.algorithms.case import Case
from convbench.bench.bounds import bound
from convbench.bench.buffers import set_count
from convbench.bench.job import Label
from convbench.bench.search import Contender, finalists
from convbench.bench.shortlist import shortlist
from convbench.bench.timer import Timing
from convbench.bench.validation import sampled_outputs
from convbench.device import H100
from convbench.measurement import ALGORITHMS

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


def test_cudnn_is_checked_at_the_corners_and_where_offsets_overflow():
    problem = Problem(batch=50000, in_channels=8, out_channels=32, size=[3840], kernel=1)
    count = prod(problem.y_shape)
    assert {0, 31, count - 32, count - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32} <= set(sampled_outputs(problem))
    assert sampled_outputs(Problem(in_channels=1, out_channels=1, size=[2], kernel=1)) == [0, 1]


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
