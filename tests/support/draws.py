"""Seeded draws of cases and candidates, spread so that each kernel's paths are all reached."""

import random
from contextlib import suppress
from dataclasses import replace
from math import prod

from numpy_conv import ACTIVATIONS

from convbench import Problem
from convbench.algorithms import KERNELS, Candidate
from convbench.algorithms.tma.shape import shape_of
from convbench.device import H100
from convbench.plan.case import NO_EXTRAS, Case, Extras, Refusal
from convbench.plan.layout import Placement, channels_first_strides
from convbench.plan.sizes import dense_strides, round_up
from convbench.problem import ProblemError

MAX_FLOPS = 3e8
MAX_ELEMENTS = 1e6
HOPPER_ONLY = [name for name, kernel in KERNELS.items() if kernel.needs_hopper]
RARE_WAYS = {
    "strided halo": lambda s: (
        s.shifted > 1 and s.patch.high.loads * s.patch.wide.loads > 1 and max(s.gemm.case.stride) > 1
    ),
    "skipped taps": lambda s: s.skips,
    "taps on N": lambda s: s.taps_on_n > 1,
    "shared weights": lambda s: s.config.w_multicast > 1,
}


def _channels(rng, kernel):
    """(groups, inputs a group, outputs a group)"""
    aligned, odd = (8, 16, 24, 32, 48, 64, 64, 96, 128, 136, 192, 256, 320), (1, 2, 3, 4, 6, 12, 21, 45, 90, 126)
    if kernel == "tma_wgrad" and rng.random() < 0.25:
        kernel = "grouped"
    if kernel == "narrow_wgrad":
        width = rng.choice((1, 1, 1, 2, 4, 8))
        return rng.choice(aligned) // width, width, width
    if kernel == "tma_thin_wgrad":
        return 1, *rng.sample(_channels(rng, "tma_thin")[1:], 2)
    if kernel in ("tma", "tma_wgrad"):
        return rng.choice((1, 1, 1, 1, 2, 3, 5)), *(rng.choice(rng.choice((aligned, aligned, odd))) for _ in range(2))
    if kernel == "tma_thin":
        return 1, rng.choice((1, 2, 3, 3, 3, 4, 5, 8, 12, 18, 21, 36, 58, 172)), rng.choice(aligned + odd[2:])
    if kernel in ("depthwise_banded", "depthwise_planes"):
        return (rng.choice(aligned + odd * (kernel == "depthwise_planes")), 1, 1)
    if kernel == "depthwise_large":
        return rng.choice((1, 1, 1, 2, 3, 8, 12, 40)), 1, rng.choice((1, 1, 1, 2, 3))
    if kernel.startswith("depthwise"):
        return rng.choice(aligned + odd), 1, rng.choice((1, 1, 1, 2, 3, 4, 8))
    if kernel == "grouped":
        width = rng.choice((1, 2, 3, 4, 4, 8, 8, 12, 16, 16, 24, 32, 56))
        return rng.choice((2, 4, 6, 8, 16)), width, rng.choice((width, width, 4, 8, 16))
    if kernel == "im2col" and rng.random() < 0.3:  # deep enough to be split
        return rng.choice((1, 1, 2)), rng.choice((172, 320, 345, 512)), rng.choice(aligned + odd)
    return rng.choice((1, 1, 1, 2, 3, 8)), rng.choice(aligned[:7] + odd), rng.choice(aligned + odd)


def draw_problem(rng, kernel):
    while True:
        rank = rng.choice((1, 2, 2, 2, 3))
        groups, inputs, outputs = _channels(rng, kernel)
        taps = [rng.choice((1, 2, 3, 3, 3, 4, 5, 7, 11)[: 12 - 2 * rank]) for _ in range(rank)]
        stride = [rng.choice((1, 1, 1, 1, 2, 2, 3)) for _ in range(rank)]
        dilation = [rng.choice((1, 1, 1, 1, 1, 2, 3, 9, 40)[: 11 - rank]) for _ in range(rank)]
        padding = [rng.choice((0, 1, k // 2, k // 2 * d, 3)) for k, d in zip(taps, dilation, strict=True)]
        size = [rng.randint(1, (600, 40, 12)[rank - 1] * rng.choice((1, 1, 2))) for _ in range(rank)]
        shape = rng.random()
        if shape < 0.16:
            taps, padding = [1] * rank, [0] * rank
            stride = rng.choice((stride, 1, 1))
        elif shape < 0.24:  # a patch embedding
            taps = stride = [rng.choice((1, 2, 4, 14, 16)[: 8 - 2 * rank + 1]) for _ in range(rank)]
            size, dilation, padding = [k * rng.randint(1, 5) + (rng.random() < 0.2) for k in taps], 1, [0] * rank
        elif shape < 0.3:  # overlapping frames
            hop = rng.choice((2, 4, 16))
            taps[-1], stride[-1], dilation[-1], padding[-1] = hop * rng.choice((2, 3)), hop, 1, hop * rng.choice((0, 1))
            size[-1] = hop * rng.randint(3, 20) + (rng.random() < 0.3)
        elif shape < 0.55:
            stride = 1
        if kernel == "depthwise_banded":
            taps, stride, dilation = [rng.choice((3, 4, 5, 6, 7, 7, 9, 11)) for _ in size], 1, 1
        if kernel == "depthwise_large":
            taps, stride, dilation = [rng.randint(1, (700, rng.choice((14, 45, 140)), 6)[rank - 1]) for _ in size], 1, 1
            padding = [rng.choice((0, 1, k // 2, k - 1)) for k in taps]
            size = [
                extent * rng.choice((1, 1, 5 - rank)) + k * (p < 2)
                for extent, k, p in zip(size, taps, padding, strict=True)
            ]
        if rng.random() < 0.2:  # rows of whole chunks, as most models have
            size[-1] = round_up(size[-1], 8)
        try:
            problem = Problem(
                dtype=rng.choice(("f16", "f16", "bf16", "f32", "tf32")),
                batch=rng.choice((1, 1, 2, 3, 5, 8)),
                in_channels=groups * inputs,
                out_channels=groups * outputs,
                groups=groups,
                size=size,
                kernel=taps,
                stride=stride,
                dilation=dilation,
                padding=padding,
                padding_end=[rng.randint(0, 3) for _ in padding] if rng.random() < 0.3 else None,
                bias=rng.random() < 0.5,
            )
        except ProblemError:
            continue
        if problem.flops < MAX_FLOPS and max(prod(problem.x_shape), prod(problem.y_shape)) < MAX_ELEMENTS:
            return problem


def _transposed(rng, layer):
    """A transposed layer with the same filter, from the layer's output to about its input."""
    most = [max(pair) for pair in zip(layer.stride, layer.dilation, strict=True)]
    return replace(
        layer,
        transposed=True,
        in_channels=layer.out_channels,
        out_channels=layer.in_channels,
        size=layer.out_size,
        output_padding=[rng.randrange(min(4, limit)) for limit in most],
    )


def draw_operation(rng, kernel, operation):
    """A problem whose kernel meets the channels that `draw_problem` gives it."""
    while True:
        layer = draw_problem(rng, kernel)
        if operation == "scatter":
            layer = replace(layer, in_channels=layer.out_channels, out_channels=layer.in_channels)
        plain, transposed = {"gather": ("forward", "dgrad"), "scatter": ("dgrad", "forward"), "wgrad": ("wgrad",) * 2}[
            operation
        ]
        with suppress(ProblemError):
            if rng.random() < (0.5 if operation == "scatter" else 0.15):
                return replace(_transposed(rng, layer), direction=transposed)
            return replace(layer, direction=plain)


def _draw_planes(rng, role, shape, alignment_bytes):
    """Some of a larger tensor's channels, whose planes may lie apart."""
    if role in ("w", "dw"):
        return Placement(channels_first_strides(shape), alignment_bytes)
    channel_pitch = prod(shape[1:-1]) + rng.choice((0, 0, 0, 1, 8))
    image_pitch = channel_pitch * (shape[-1] + rng.choice((0, 0, 3)))
    return Placement((image_pitch, *dense_strides(shape[1:-1]), channel_pitch), alignment_bytes)


def _draw_layout(rng, problem):
    """Mostly dense; else slices of larger tensors, at pointers of less alignment, or in both layouts."""
    if rng.random() < 0.7:
        return {}
    layout = {}
    for role, _, shape, written in problem.operands:
        alignment_bytes = max(problem.element_bytes, rng.choice((2, 4, 8, 16, 16, 16, 16)))
        may_be_planes = min(shape[-1], prod(shape[1:-1])) > 1 and problem.layout == "channels_first"
        if may_be_planes and rng.random() < 0.75:
            layout[role] = _draw_planes(rng, role, shape, alignment_bytes)
        elif role in ("w", "dw"):
            layout[role] = Placement(dense_strides(shape), alignment_bytes)
        elif len(shape) > 1:
            pitched = written or role == "residual" or problem.direction == "wgrad"
            whole = [extent + (0 if pitched else rng.choice((0, 0, 1))) for extent in shape[:-1]]
            layout[role] = Placement(
                dense_strides((*whole, shape[-1] + rng.choice((0, 0, 1, 2, 8, 8)))), alignment_bytes
            )
    if "residual" in layout and rng.random() < 0.5:
        layout["residual"] = layout["y"]
    return layout


def _draw_epilogue(rng, problem):
    """The problem, half the time with an activation or a residual, and its extras."""
    if rng.random() < 0.5 or problem.direction != "forward":
        return problem, NO_EXTRAS
    activation = rng.choice((*ACTIVATIONS, "none", "relu", "relu"))
    fused = replace(problem, activation=activation, residual=rng.choice(("none", "before", "after")))
    dtypes = problem.dtype, "f32"
    return fused, Extras(rng.choice((None, *dtypes)), rng.choice(dtypes), negative_slope=0.25)


def draw_pairs(kernel, device, count, seed=0, per_case=3, operations=None):
    """`count` pairs of a case and one of the kernel's candidates for it."""
    rng, pairs = random.Random(f"{kernel} {seed}"), []
    operations = operations or KERNELS[kernel].supports.get("operation", ("gather",))
    while len(pairs) < count:
        problem, extras = _draw_epilogue(rng, draw_operation(rng, kernel, rng.choice(operations)))
        problem = replace(problem, layout=rng.choice(("channels_last", "channels_last", "channels_first")))
        # On a device of few SMs a small problem gives persistent blocks many tiles each.
        shrunk = replace(device, sms=rng.choice((2, 3, 7, 16, device.sms, device.sms)))
        case = Case(problem, shrunk, _draw_layout(rng, problem), exhaustive=True, extras=extras)
        case.skips_cramped = True  # most of those would not compile
        try:
            configs = list(KERNELS[kernel].candidates(case))
        except Refusal:
            continue
        pairs += [(case, Candidate(kernel, config)) for config in rng.sample(configs, min(per_case, len(configs)))]
    return pairs[:count]


def draw_special(way, device, count, seed=0):
    """Pairs of `tma` that take one of its RARE_WAYS, which few of all its candidates do."""
    rng, pairs = random.Random(f"{way} {seed}"), []
    while len(pairs) < count:
        [(case, _)] = draw_pairs("tma", device, 1, rng.random())
        form = KERNELS["tma"].form(case)
        if configs := [c for c in KERNELS["tma"].candidates(case) if RARE_WAYS[way](shape_of(form, c))]:
            pairs.append((case, Candidate("tma", rng.choice(configs))))
    return pairs


def draw_resized(kernel, device, count, seed=0):
    """The same, but each candidate was made for another batch, size and layout of its layer, and then resized."""
    rng, pairs = random.Random(f"resized {kernel} {seed}"), []
    while len(pairs) < count:
        [(first, candidate)] = draw_pairs(kernel, device, 1, rng.random())
        size = [max(1, round(extent * rng.uniform(0.2, 1.6))) for extent in first.problem.size]
        with suppress(ProblemError, Refusal):
            problem = replace(first.problem, batch=rng.choice((1, 2, 3, 5)), size=size)
            case = Case(problem, first.device, _draw_layout(rng, problem), extras=first.extras)
            if problem.flops <= MAX_FLOPS and (resized := candidate.resized(case)) and resized.plan(case):
                pairs.append((case, resized))
    return pairs


def launches_of(kernel, count=4):
    return [launch for case, each in draw_pairs(kernel, H100, count, per_case=1) for launch in each.plan(case).launches]
