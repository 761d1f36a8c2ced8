"""The geometry that the host hands to the kernels, against an independent convolution. Needs no GPU."""

import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import tma_model
from draws import draw_operation, draw_pairs, draw_problem, draw_special
from images import images, mismatch
from numpy_conv import convolve, integer_sample, sums_of
from tma_model import digits, peel

from convbench import Problem
from convbench.algorithms.common.folding import folded
from convbench.algorithms.common.geometry import geometry
from convbench.algorithms.direct.direct import Runs
from convbench.device import H100
from convbench.plan.case import Case
from convbench.problem import ProblemError


def plain_forward(pairs):
    def is_plain(case):
        return case.problem.direction == "forward" and not (case.problem.transposed or case.planes)

    return [(case, candidate) for case, candidate in pairs if is_plain(case)]


def forward_pairs(kernel, count, **options):
    return plain_forward(draw_pairs(kernel, H100, count, operations=["gather"], **options))


@pytest.mark.parametrize("operation", ["gather", "scatter", "wgrad"])
def test_the_numpy_sums_are_pytorchs(operation):
    torch = pytest.importorskip("torch")
    rng = random.Random(0)
    for drawn in (draw_operation(rng, "grouped", operation) for _ in range(25)):
        with suppress(ProblemError):
            p, draw = replace(drawn, padding_end=drawn.padding), np.random.default_rng(0).normal
            arrays = [draw(size=shape) for shape in (p.x_shape, p.w_shape, p.y_shape)]
            x, w, dy = (torch.tensor(each).movedim(-1, 1).requires_grad_() for each in arrays)
            y = torch.convolution(x, w, None, p.stride, p.padding, p.dilation, p.transposed, p.output_padding, p.groups)
            y.backward(dy)
            theirs = {"forward": y.detach(), "dgrad": x.grad, "wgrad": w.grad}[p.direction].movedim(1, -1)
            read = {
                role: each for role, each in zip(("x", "w", "dy"), arrays, strict=True) if role in Case(p, H100).layout
            }
            np.testing.assert_allclose(sums_of(p, **read), theirs, atol=1e-9)


def test_the_numpy_convolution_on_a_worked_example():
    problem = Problem(in_channels=1, out_channels=1, size=[5], kernel=2, stride=2, dilation=2, padding=1, padding_end=0)
    x, w = np.array([1, 2, 3, 4, 5]).reshape(1, 5, 1), np.array([10, 1]).reshape(1, 2, 1)
    assert convolve(problem, x, w, np.array([100])).ravel().tolist() == [102, 124]


def test_divisors_are_exact_up_to_31_bits():
    rng = random.Random(0)
    for value in (1, 2, 3, 7, 56, 641, 2**16 + 1, 2**30, 2**31 - 1, *(rng.randrange(1, 2**31) for _ in range(200))):
        top = (2**31 - 1) // value * value
        for number in (0, value - 1, value, top - 1, top, 2**31 - 1, rng.randrange(2**31)):
            assert peel(Runs(channel_tiles=value, of_group=1).packed().channel_tiles, number) == divmod(number, value)


def test_the_gather_of_the_portable_kernels():
    for case, _ in forward_pairs("direct", 60, per_case=1):
        sample, g = integer_sample(case.problem, 0, case.extras), geometry(case).packed()
        x = images(case, sample)["x"]
        *out, n = digits(np.arange(g.pixels)[:, None], *g.out[::-1])
        channel, *tap, _ = digits(np.arange(g.depth), g.group_in, *g.taps[::-1])
        at = [out[2 - i] * g.stride[i] - g.padding[i] + tap[2 - i] * g.dilation[i] for i in range(3)]
        inside = np.all([(at[i] >= 0) & (at[i] < g.size[i]) for i in range(3)], axis=0)
        offsets = n * g.x_batch_stride + sum(at[i] * g.x_stride[i] for i in range(3)) + channel
        memory, weights = x.memory.astype(np.float64), sample.w.astype(np.float64).reshape(g.groups, -1, g.depth)
        y = [
            np.where(inside, memory[np.where(inside, x.start + offsets + group * g.group_in.value, 0)], 0) @ w.T
            for group, w in enumerate(weights)
        ]
        assert np.array_equal(np.hstack(y).reshape(case.problem.y_shape), convolve(case.problem, sample.x, sample.w))


def test_a_folded_problem_computes_the_same_on_the_same_memory():
    rng = random.Random(0)
    for problem in (draw_problem(rng, "tma_thin") for _ in range(300)):
        sample, case = integer_sample(problem), folded(Case(problem, H100))
        strides_bytes = [stride * sample.x.itemsize for stride in case.layout["x"].strides]
        x = np.ndarray(case.problem.x_shape, sample.x.dtype, sample.x.view(np.uint8), 0, strides_bytes)
        y = convolve(case.problem, x, sample.w.reshape(case.problem.w_shape), sample.bias)
        assert np.array_equal(y.astype(sample.y.dtype).ravel(), sample.y.ravel()), problem


def test_a_patch_embedding_folds_to_within_the_limits_of_tma():
    problem = Problem(batch=64, in_channels=3, out_channels=768, size=[224, 224], kernel=16, stride=16)
    assert folded(Case(problem, H100)).problem.summary == "f16 n896 48-768 16x14 k16x1"


def test_overlapping_frames_fold_to_within_the_limits_of_tma():
    problem = Problem(batch=8, in_channels=1, out_channels=402, size=[48000], kernel=400, stride=160, padding=240)
    assert folded(Case(problem, H100)).problem.summary == "f16 n8 80-402 600 k5 s2 p3"


@pytest.mark.parametrize("way", ["any", "strided halo", "taps on N"])
def test_tensor_maps_tiles_and_tap_shifts_of_tma(way):
    pairs = forward_pairs("tma", 90, per_case=2) if way == "any" else plain_forward(draw_special(way, H100, 20))
    assert len(pairs) > 5
    for case, candidate in pairs:
        laid_out = images(case, integer_sample(case.problem, 0, case.extras))
        memory = tma_model.run_plan(case, candidate.plan(case), laid_out)
        assert not mismatch(case, laid_out["y"], memory), (case.problem, case.layout, candidate)


def test_im2col_finds_the_same_sums_in_its_repacked_inputs():
    pairs = plain_forward(pair for pair in draw_pairs("im2col", H100, 900) if pair[1].config.repacks)
    assert len(pairs) > 10
    for case, candidate in pairs:
        plan, sample = candidate.plan(case), integer_sample(case.problem, 0, case.extras)
        machine = tma_model.Machine(images(case, sample), case.element_bytes, plan.workspace_bytes)
        for copy in plan.launches[0].arguments:
            machine.repack(copy)
        x, w, _, _, geometry_argument, work = plan.launches[1].arguments
        g = geometry_argument.fields
        seen = Problem(
            in_channels=g["group_in"],
            out_channels=g["group_out"],
            kernel=g["taps"],
            padding_end=[pad + out * step for pad, out, step in zip(g["padding"], g["out"], g["stride"], strict=True)],
            **{name: g[name] for name in ("batch", "size", "stride", "padding", "dilation")},
        )
        if partials := work.fields["partials"]:  # they must not lie over the copies
            machine.at(partials)[:] = np.nan
        strides_bytes = [8 * stride for stride in (g["x_batch_stride"], *g["x_stride"], 1)]
        pixels = np.ndarray(seen.x_shape, np.float64, machine.at(x), 0, strides_bytes)
        sums = sums_of(seen, pixels, machine.at(w)[: np.prod(seen.w_shape)].reshape(seen.w_shape))
        deep, high, wide = g["out"]
        expected = sums_of(case.problem, sample.x, sample.w)
        assert np.array_equal(sums[:, :deep, :high, :wide].ravel(), expected.ravel()), (case.problem, candidate)
