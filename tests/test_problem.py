import pickle
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from rows import make

from convbench.problem import MAX_EXTENT, ProblemError


def test_defaults():
    problem = make()
    assert (problem.dtype, problem.batch, problem.groups, problem.bias, problem.count) == ("f16", 1, 1, False, 1)
    assert (problem.stride, problem.dilation) == ((1, 1), (1, 1))
    assert problem.padding == problem.padding_end == (0, 0)
    assert problem.name == "f16 n1 8-16 10x12 k3x3"


def test_output_extent_is_the_number_of_places_where_the_filter_fits():
    for size, taps, stride, dilation, start, end in product(range(1, 8), (1, 2, 3), (1, 2, 3), (1, 2), (0, 2), (0, 1)):
        places = sum(first + (taps - 1) * dilation < size + end for first in range(-start, size + end, stride))
        fields = {"kernel": taps, "stride": stride, "dilation": dilation, "padding": start, "padding_end": end}
        if places:
            assert make(size=[size], **fields).out_size == (places,)
        else:
            with pytest.raises(ProblemError, match="does not fit"):
                make(size=[size], **fields)


def test_same_padding_gives_size_over_stride_with_the_odd_element_last():
    for size, taps, stride, dilation in product(range(1, 9), (1, 2, 3, 4), (1, 2, 3), (1, 2)):
        problem = make(size=[size], kernel=taps, stride=stride, dilation=dilation, padding="same")
        assert problem.out_size == (-(-size // stride),)
        assert problem.padding_end[0] - problem.padding[0] in (0, 1)


def test_shapes_and_cost():
    problem = make(batch=2, groups=4, kernel=(3, 1), bias=True, dtype="f32")
    assert (problem.x_shape, problem.w_shape, problem.y_shape) == ((2, 10, 12, 8), (16, 3, 1, 2), (2, 8, 12, 16))
    assert problem.flops == 2 * (2 * 8 * 12 * 16) * (3 * 2)
    assert problem.traffic_bytes == 4 * (1920 + 96 + 3072 + 16)


def test_traffic_leaves_out_what_a_stride_steps_over():
    assert make(kernel=1, stride=2).traffic_bytes == 2 * (5 * 6 * 8 + 16 * 8 + 5 * 6 * 16)


def test_equality_is_of_the_computation():
    spelt_out = make(kernel=[3, 3], padding=np.int64(1), dtype="Float16", name="other", count=5)
    assert len({spelt_out, make(padding="same")}) == 1


def test_unequal_problems_have_unequal_summaries():
    changes = {"dtype": "bf16", "batch": 2, "stride": 2, "padding": 1, "padding_end": 1, "dilation": 2, "groups": 2}
    problems = [make(), make(bias=True), *(make(**{field: value}) for field, value in changes.items())]
    assert len({problem.summary for problem in problems}) == len(set(problems)) == len(problems)


def test_survives_pickle_and_replace():
    problem = make(name="stem", count=3, padding=1, padding_end=0)
    for copy in (pickle.loads(pickle.dumps(problem)), replace(problem)):
        assert (copy, copy.name, copy.count) == (problem, "stem", 3)


@pytest.mark.parametrize(
    ("fields", "culprit"),
    [
        ({"size": 56}, "size"),
        ({"size": (4, 4, 4, 4)}, "size"),
        ({"batch": 0}, "batch"),
        ({"batch": True}, "batch"),
        ({"batch": 1.5}, "batch"),
        ({"batch": MAX_EXTENT + 1}, "batch"),
        ({"dtype": "int8"}, "dtype"),
        ({"bias": "yes"}, "bias"),
        ({"groups": 3}, "groups"),
        ({"stride": (1, 1, 1)}, "stride"),
        ({"padding": -1}, "padding"),
        ({"padding": "full"}, "padding"),
        ({"padding": MAX_EXTENT}, "padding"),
        ({"padding": "same", "padding_end": 1}, "padding_end"),
        ({"size": [2], "kernel": 7, "padding": 1}, "kernel"),
        ({"size": (4, 4), "dilation": 2, "stride": 2}, "kernel"),
    ],
)
def test_a_bad_field_is_named(fields, culprit):
    with pytest.raises(ProblemError) as refusal:
        make(**fields)
    assert refusal.value.field == culprit
