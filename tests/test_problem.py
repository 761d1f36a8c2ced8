import pickle
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from rows import make

from convbench.device import H100
from convbench.problem import MAX_EXTENT, Problem, ProblemError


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


def test_an_array_in_place_of_a_number_names_its_field():
    with pytest.raises(ProblemError, match=r"batch.*expected a whole number"):
        make(batch=np.array([3, 3]))


def test_unequal_problems_have_unequal_summaries():
    changes = {"dtype": "bf16", "batch": 2, "stride": 2, "padding": 1, "padding_end": 1, "dilation": 2, "groups": 2}
    problems = [make(), make(bias=True), *(make(**{field: value}) for field, value in changes.items())]
    assert len({problem.summary for problem in problems}) == len(set(problems)) == len(problems)


@pytest.mark.parametrize(
    ("field", "spellings", "word"),
    [
        ("layout", "NHWC nlc NDHWC Channels-Last", "channels_last"),
        ("layout", "NCHW ncl NCDHW CHANNELS_FIRST", "channels_first"),
        ("activation", "LeakyReLU leaky_relu", "leaky_relu"),
        ("direction", "DGrad", "dgrad"),
        ("residual", "After", "after"),
    ],
)
def test_words_have_other_spellings(field, spellings, word):
    assert {getattr(make(**{field: spelling}), field) for spelling in spellings.split()} == {word}


def test_replace_can_change_the_rank():
    axes = {"size": (9,), "kernel": 3, "stride": 1, "dilation": 1, "padding": 0, "padding_end": 0}
    assert replace(make(), **axes) == make(size=[9])


@pytest.mark.parametrize(
    ("fields", "read", "written"),
    [
        ({}, "x w", "y"),
        ({"bias": True, "residual": "after"}, "x w bias residual", "y"),
        ({"bias": True, "direction": "dgrad"}, "dy w", "dx"),
        ({"direction": "wgrad"}, "x dy", "dw"),
        ({"bias": True, "direction": "wgrad"}, "x dy", "dw dbias"),
    ],
)
@pytest.mark.parametrize(("transposed", "w", "y"), [(False, (16, 3, 3, 4), (8, 10)), (True, (8, 3, 3, 8), (12, 14))])
def test_operands(fields, read, written, transposed, w, y):
    shapes = {"x": (1, 10, 12, 8), "w": w, "y": (1, *y, 16), "residual": (1, *y, 16), "bias": (16,)}
    operands = make(groups=2, transposed=transposed, **fields).operands
    assert [(each.role, each.shape, each.written) for each in operands] == [
        (role, shapes[role.removeprefix("d")], role in written.split()) for role in f"{read} {written}".split()
    ]


def test_sizes_depths_and_flops_are_those_that_pytorch_counts_on_ones():
    torch = pytest.importorskip("torch")
    for transposed, taps, stride, dilation, extra in product((False, True), (1, 3, 4), (1, 2, 3), (1, 2), (0, 1)):
        options = {"stride": stride, "dilation": dilation, "groups": 2, "output_padding": extra}
        if not transposed:
            del options["output_padding"]
        if extra >= max(stride, dilation):
            continue
        layer = make(batch=3, size=[30], kernel=taps, transposed=transposed, **options)
        x, w = (torch.ones(shape).transpose(1, 2).requires_grad_() for shape in (layer.x_shape, layer.w_shape))
        y = (torch.conv_transpose1d if transposed else torch.conv1d)(x, w, **options)
        y.sum().backward()
        assert y.transpose(1, 2).shape == layer.y_shape
        for direction, products in {"forward": y.detach(), "dgrad": x.grad, "wgrad": w.grad}.items():
            problem = replace(layer, direction=direction)
            assert (problem.depth, problem.flops) == (products.max(), 2 * products.sum()), problem.summary


@pytest.mark.parametrize(
    ("fields", "out_size"),
    [
        ({"size": [32], "kernel": 6, "stride": 3, "padding": 2, "output_padding": 1}, (96,)),
        ({"size": (3, 3), "stride": 2, "padding": 2, "dilation": 2}, (5, 5)),
        ({"size": (1, 2), "kernel": 1, "stride": 2}, (1, 3)),
        ({"size": (32, 128, 160), "kernel": 5, "stride": 2, "padding": 2, "output_padding": 1}, (64, 256, 320)),
        ({"size": [4], "stride": 2, "padding": 0, "padding_end": 1}, (8,)),
    ],
)
def test_the_output_of_a_transposed_layer(fields, out_size):
    assert make(transposed=True, **fields).out_size == out_size


@pytest.mark.parametrize(
    ("shape", "fields", "floor_us"),
    [
        ((64, 64, 256, (56, 56), 1), {"activation": "relu", "residual": "before"}, 78.08),
        ((64, 64, 64, (56, 56), 1), {"direction": "dgrad"}, 18.13),
        ((64, 3, 64, (224, 224), 7), {"direction": "wgrad", "stride": 2, "padding": 3}, 41.68),
        ((4, 512, 256, (512,), 8), {"transposed": True, "stride": 4, "padding": 2}, 6.38),
        ((8, 1024, 512, (32, 32), 2), {"transposed": True, "stride": 2}, 44.06),
    ],
)
def test_the_floor_of_a_variant(shape, fields, floor_us):
    required = dict(zip(("batch", "in_channels", "out_channels", "size", "kernel"), shape, strict=True))
    assert H100.floor_us(Problem(**required, **fields)) == pytest.approx(floor_us, abs=0.005)


def test_what_a_stride_steps_over_is_still_written():
    strided = make(kernel=1, stride=2, direction="dgrad")
    assert strided.traffic_bytes == 2 * (10 * 12 * 8 + 16 * 8 + 5 * 6 * 16)
    upsampler = make(size=(5, 6), kernel=1, stride=2, transposed=True)
    assert upsampler.traffic_bytes == 2 * (5 * 6 * 8 + 16 * 8 + 9 * 11 * 16)
    assert replace(upsampler, direction="dgrad").traffic_bytes == 2 * (5 * 6 * 8 + 16 * 8 + 5 * 6 * 16)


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
        ({"direction": "backward"}, "direction"),
        ({"transposed": "yes"}, "transposed"),
        ({"activation": "softmax"}, "activation"),
        ({"residual": True}, "residual"),
        ({"layout": "CHWN"}, "layout"),
        ({"direction": "dgrad", "activation": "relu"}, "activation"),
        ({"direction": "wgrad", "residual": "after"}, "residual"),
        ({"stride": 2, "output_padding": 1}, "output_padding"),
        ({"transposed": True, "stride": (2, 1), "output_padding": 1}, "output_padding"),
        ({"transposed": True, "stride": 2, "output_padding": (1, 1, 1)}, "output_padding"),
        ({"transposed": True, "padding": 6}, "padding"),
        ({"transposed": True, "padding": "same"}, "padding"),
        ({"transposed": True, "stride": MAX_EXTENT}, "size"),
        ({"size": [2], "kernel": 7, "padding": 1}, "kernel"),
        ({"size": (4, 4), "dilation": 2, "stride": 2}, "kernel"),
    ],
)
def test_a_bad_field_is_named(fields, culprit):
    with pytest.raises(ProblemError) as refusal:
        make(**fields)
    assert refusal.value.field == culprit
