"""A case in its plain form computes the same. Needs no GPU."""

import random
from itertools import product

import numpy as np
import pytest
from draws import draw_operation
from numpy_conv import integer_sample, sums_of

from convbench.device import H100
from convbench.plan.case import Case
from convbench.plan.plain_form import plain_form
from convbench.plan.scatter import ScatterAxis


def drawn(operation, count=60):
    """The plain form, the arrays by role, and the sums that the problem itself asks for."""
    rng = random.Random(operation)
    for problem in (draw_operation(rng, "grouped", operation) for _ in range(count)):
        sample = integer_sample(problem)
        yield plain_form(Case(problem, H100)), sample._asdict(), sums_of(problem, sample.x, sample.w, sample.dy)


def test_a_gather_is_a_forward_convolution():
    for form, arrays, sums in drawn("gather"):
        assert (form.problem.direction, form.problem.transposed) == ("forward", False)
        assert np.array_equal(sums_of(form.problem, arrays[form.x.role], arrays["w"]), sums)


def test_a_weight_gradient_is_that_of_a_plain_layer():
    for form, arrays, sums in drawn("wgrad"):
        assert (form.problem.direction, form.problem.transposed) == ("wgrad", False)
        assert np.array_equal(sums_of(form.problem, x=arrays[form.x.role], dy=arrays[form.y.role]), sums)


def test_the_first_phase_of_a_scatter_is_a_forward_convolution_with_the_taps_reversed_and_the_channels_swapped():
    for form, arrays, sums in drawn("scatter"):
        p, axes = form.problem, form.scatter[3 - form.problem.rank :]
        own_taps = np.flip(arrays["w"][:, *(slice(None, None, axis.tap_step) for axis in axes)], range(1, p.rank + 1))
        swapped = own_taps.reshape(p.groups, -1, *own_taps.shape[1:]).swapaxes(1, -1).reshape(p.w_shape)
        expected = sums[:, *(slice(-axis.padding % axis.stride, None, axis.stride) for axis in axes)]
        found = sums_of(p, arrays[form.x.role], swapped)[tuple(map(slice, expected.shape))]
        assert np.array_equal(found, expected), form.original.problem


@pytest.mark.parametrize(("stride", "dilation"), [*product((1, 2, 3, 4, 6), (1, 2, 3, 4))])
def test_each_tap_lands_on_one_phase(stride, dilation):
    for taps in range(1, 10):
        axis = ScatterAxis(20, taps, stride, dilation)
        landing = np.bincount(np.arange(taps) * dilation % stride, minlength=stride)
        assert list(map(axis.phase_taps, range(stride))) == sorted(landing, reverse=True)
