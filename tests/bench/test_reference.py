"""What validation rests on, less the GPU: slabs, samples, error bounds, and the geometry that cuDNN is given."""

import random
from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np
import pytest
from numpy_conv import DTYPES

from convbench import Problem
from convbench.algorithms.common.long_sum import MAX_TERMS
from convbench.algorithms.instruments.sides import Sides
from convbench.bench.baseline.plans import end_padding
from convbench.bench.buffers import needed_bytes
from convbench.bench.reference.bounds import bound, lenient_bound, rounding_error
from convbench.bench.reference.expected import sampled_outputs
from convbench.bench.reference.slabs import MAX_PIXELS, parts
from convbench.device import H100
from convbench.problem import ProblemError

DIRECTIONS = "forward", "dgrad", "wgrad"


def drawn(rng, direction, transposed):
    while True:
        rank, groups = rng.choice((1, 2, 2, 3)), rng.choice((1, 1, 3))

        def axes(least, most, rank=rank):
            return [rng.randint(least, most) for _ in range(rank)]

        with suppress(ProblemError):
            return Problem(
                direction=direction,
                transposed=transposed,
                batch=rng.randint(1, 5),
                in_channels=groups * rng.randint(1, 3),
                out_channels=groups * rng.randint(1, 3),
                groups=groups,
                size=axes(1, (60, 14, 6)[rank - 1]),
                kernel=axes(1, 5 - rank),
                stride=axes(1, 4 if rank < 3 else 2),
                dilation=axes(1, 3),
                padding=axes(0, 3),
                padding_end=axes(0, 3),
                output_padding=axes(0, 2) if transposed else 0,
            )


def integers(problem):
    rng = np.random.default_rng(0)
    return {each.role: rng.integers(-3, 4, each.shape).astype(np.float32) for each in Sides.of(problem).inputs}


def by_pytorch(p, inputs):
    """The problem's result, as one row."""
    torch = pytest.importorskip("torch")
    given = {"x": np.zeros(p.x_shape), "w": np.zeros(p.w_shape)} | inputs
    tensors = {role: torch.tensor(np.moveaxis(array, -1, 1), dtype=torch.float64) for role, array in given.items()}
    x, w = tensors["x"].requires_grad_(), tensors["w"].requires_grad_()
    margins = [margin for pair in zip(p.padding[::-1], p.padding_end[::-1], strict=True) for margin in pair]
    padded = x if p.transposed else torch.nn.functional.pad(x, margins)
    y = torch.convolution(padded, w, None, p.stride, [0] * p.rank, p.dilation, p.transposed, [0] * p.rank, p.groups)
    if p.transposed:
        extra = [margin for end in p.output_padding[::-1] for margin in (0, end)]
        y = torch.nn.functional.pad(torch.nn.functional.pad(y, extra), [-margin for margin in margins])
    if p.direction != "forward":
        [y] = torch.autograd.grad(y, x if p.direction == "dgrad" else w, tensors["dy"])
    return y.detach().movedim(1, -1).numpy().ravel()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_the_parts_cover_the_result_in_order_and_their_slabs_compute_the_same(direction, transposed):
    rng = random.Random(0)
    for _ in range(40):
        problem = drawn(rng, direction, transposed)
        inputs, elements = integers(problem), prod(problem.x_shape) + prod(problem.y_shape)
        most_elements = max(elements // rng.choice((1, 3, 10, 30)), 0 if elements < 500 else 400)
        found = parts(problem, most_elements, most_pixels=rng.choice((7, 50, MAX_PIXELS)))

        def compute(slab, inputs=inputs):
            return by_pytorch(slab.problem, slab.inputs(inputs, np))

        whole = by_pytorch(problem, inputs)
        assert [index for part in found for index in part.outputs] == list(range(whole.size))
        assert np.array_equal(np.concatenate([part.sums(compute) for part in found]), whole), problem
        assert len({slab.problem for part in found for slab in part.slabs}) == 1


@pytest.mark.parametrize("transposed", [False, True])
def test_cudnn_is_given_a_plain_layer_whose_data_gradient_is_the_scatter(transposed):
    rng, expressed = random.Random(0), 0
    for _ in range(60):
        p = drawn(rng, "forward" if transposed else "dgrad", transposed)
        if min(end_padding(p)) < 0:
            assert any(extra >= step for extra, step in zip(p.output_padding, p.stride, strict=True))
            continue
        image, _, windows = Sides.of(p)
        shape = {"size": image.shape[1:-1], "in_channels": image.shape[-1], "out_channels": windows.shape[-1]}
        plain = replace(p, direction="dgrad", transposed=False, output_padding=0, padding_end=end_padding(p), **shape)
        assert plain.y_shape == windows.shape
        inputs = integers(p)
        assert np.array_equal(by_pytorch(plain, {"dy": inputs[windows.role], "w": inputs["w"]}), by_pytorch(p, inputs))
        expressed += 1
    assert expressed > 40


def test_cudnn_is_given_an_even_padding_wherever_that_is_the_same():
    layer = Problem(in_channels=8, out_channels=8, size=[8], kernel=3, stride=2, padding=1)
    assert end_padding(layer) == end_padding(replace(layer, padding_end=0)) == (1,)
    assert end_padding(replace(layer, transposed=True, output_padding=1)) == (1,)
    assert end_padding(replace(layer, padding=0, padding_end=1)) == (1,)


VIDEO = {"size": [16, 1080, 1920], "kernel": 3, "padding": 1}
UPSAMPLER = {"size": [32, 128, 160], "kernel": 5, "stride": 2, "padding": 2, "output_padding": 1, "transposed": True}
HUGE = [
    Problem(in_channels=256, out_channels=128, **VIDEO),
    Problem(in_channels=16, out_channels=560, **VIDEO),
    Problem(in_channels=560, out_channels=16, **VIDEO),
    Problem(batch=240, in_channels=1024, out_channels=1024, size=[162, 92], kernel=3, padding=1),
    Problem(dtype="f32", in_channels=32, out_channels=128, **UPSAMPLER),
]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("layer", HUGE, ids=lambda layer: layer.summary)
def test_what_fills_half_the_memory_can_be_measured(layer, direction):
    problem = replace(layer, direction=direction)
    assert needed_bytes(problem, H100, "cold") < 45e9
    slabs = [slab.problem for part in parts(problem) for slab in part.slabs]
    assert 4 * (prod(slabs[0].x_shape) + prod(slabs[0].y_shape)) <= 2 << 30
    assert len(slabs) < 1000
    assert sum(slab.flops for slab in slabs) < 4 * problem.flops  # a scatter of one plane takes three of windows
    assert direction != "wgrad" or slabs[0].depth <= MAX_PIXELS


def test_a_bias_gradient_is_a_part_too():
    problem = Problem(direction="wgrad", bias=True, in_channels=4, out_channels=6, size=[9], kernel=3)
    assert [(part.role, part.outputs) for part in parts(problem)] == [("dw", range(72)), ("dbias", range(6))]


def test_cudnn_is_checked_at_the_corners_and_where_offsets_overflow():
    [part] = parts(Problem(batch=50000, in_channels=8, out_channels=32, size=[3840], kernel=1), 1 << 40)
    count = len(part.outputs)
    assert {0, 31, count - 32, count - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32} <= set(sampled_outputs(part))
    [part] = parts(Problem(in_channels=1, out_channels=1, size=[2], kernel=1))
    assert sampled_outputs(part) == [0, 1]


TILE_PIXELS = 64
WEIGHTS = 32  # that are simulated. A real layer has far more, and a fault need only show in one


def running_sums(terms, length):
    """fp32 sums of `length` terms each, rounded to nearest at each step, and then added in order."""
    pieces = np.pad(terms, (0, -terms.size % length)).astype(np.float32).reshape(-1, length)
    return np.cumsum(np.cumsum(pieces, axis=1)[:, -1])[-1]


def on_tensor_cores(steps, length):
    """For rows of what each instruction adds. Each addition is truncated, and `length` of them make a running sum."""
    pieces = np.pad(steps, [(0, 0), (0, -steps.shape[1] % length)]).reshape(len(steps), -1, length)
    sums = np.zeros(pieces.shape[:2])
    for step in np.moveaxis(pieces, 2, 0):
        sums = ((sums + step).view(np.int64) & -(1 << 29)).view(np.float64)
    return np.cumsum(sums.astype(np.float32), axis=1)[:, -1]


def as_tf32(values):
    return ((values.view(np.int32) + (1 << 12)) & -(1 << 13)).view(np.float32)


@pytest.mark.parametrize("pixels", [3136, 200_704, 3_576_960])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_weight_gradients_bound_passes_the_longest_sums_and_fails_one_dropped_tile(dtype, pixels):
    problem = Problem(dtype=dtype, direction="wgrad", in_channels=1, out_channels=1, size=[pixels], kernel=1)
    rng, per_instruction = np.random.default_rng(0), 32 // problem.element_bytes
    x, dy = rng.standard_normal((2, pixels + WEIGHTS), np.float32).astype(DTYPES[dtype]).astype(np.float32)
    x_read, dy_read = (as_tf32(x), as_tf32(dy)) if dtype == "tf32" else (x, dy)
    exact, reference, tile, on_fp32_cores, steps = [], [], [], [], []
    for tap in range(WEIGHTS):
        terms = x[tap:][:pixels].astype(np.float64) * dy[:pixels]
        exact.append(terms.sum())
        reference.append(running_sums(terms, MAX_PIXELS))
        tile.append(terms[-TILE_PIXELS:].sum())
        if dtype == "f32":
            on_fp32_cores.append(running_sums(terms, MAX_TERMS))
        else:
            steps.append(
                (x_read[tap:][:pixels].astype(np.float64) * dy_read[:pixels]).reshape(-1, per_instruction).sum(1)
            )
    sums = np.array(on_fp32_cores) if dtype == "f32" else on_tensor_cores(np.array(steps), MAX_TERMS // per_instruction)
    reference, (relative, absolute) = np.array(reference, np.float64), bound(problem)

    def worst_share(dw):
        errors = np.abs(dw.astype(DTYPES[dtype]).astype(np.float64) - reference)
        return np.max(errors / (relative * np.abs(reference) + absolute))

    # The worst of a billion weights lies about three times as far out as the worst of these.
    assert np.max(np.abs(reference - exact)) < rounding_error(problem) / 8
    assert np.max(np.abs(sums - reference)) < absolute / 3
    assert worst_share(sums) <= 1
    assert worst_share(sums - np.array(tile)) > 1


@pytest.mark.parametrize("transposed", [False, True])
def test_a_bias_gradient_must_be_an_fp32_sum_of_all_of_dy(transposed):
    shape = {"in_channels": 1, "out_channels": 16, "size": [80, 80], "kernel": 3, "stride": 2, "padding": 1}
    problem = Problem(dtype="bf16", direction="wgrad", transposed=transposed, bias=True, **shape)
    dy = np.random.default_rng(0).normal(size=(problem.pixels, 16)).astype(DTYPES["bf16"]).astype(np.float64)
    exact, (relative, absolute) = dy.sum(0), bound(problem, "dbias")

    def passes(dbias):
        return np.all(np.abs(dbias.astype(np.float64) - exact) <= relative * np.abs(exact) + absolute)

    assert passes(np.cumsum(dy.astype(np.float32), axis=0)[-1])
    assert not passes(exact.astype(DTYPES["bf16"]))
    assert not passes(dy[1:].sum(0))


def test_a_plan_of_cudnns_may_add_its_partial_sums_in_bf16_and_may_not_lose_a_tenth_of_them():
    problem = Problem(dtype="bf16", direction="wgrad", in_channels=1, out_channels=1, size=[512 * 6400], kernel=1)
    partials = np.random.default_rng(0).normal(scale=80, size=(512, 4096))
    exact, (relative, absolute) = partials.sum(0), lenient_bound(problem)
    allowed, dw = relative * np.abs(exact) + absolute, np.zeros(4096, DTYPES["bf16"])
    for partial in partials:
        dw += partial.astype(dw.dtype)
    assert np.all(np.abs(dw.astype(np.float64) - exact) <= allowed)
    assert not np.all(np.abs(partials[51:].sum(0) - exact) <= allowed)
