"""Host time of the convolution calls, their time on NaN, and `convbench.matmul` against cuBLAS.

Needs a GPU and PyTorch. Run as `python benchmarks/library.py`.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from statistics import median
from time import perf_counter
from typing import Any

import cupy
import torch
from host import host_rounds_us

import convbench
from convbench.algorithms.instruments.plans import idle_plan
from convbench.cuda.driver import describe
from convbench.cuda.launcher import Launcher

# Layers whose kernels are short enough for the launch queue never to fill, as (channels, dtype).
SMALL_LAYERS = ((64, "float16"), (36, "float16"), (21, "float16"), (64, "float32"))
HOST_CALLS, HOST_ROUNDS = 200, 51
NEW_CHANNELS = ((96, 192, 1), (320, 192, 1), (3, 32, 1), (192, 192, 8), (192, 192, 192))  # in, out, groups
# One for each kernel that recomputes non-finite sums, as (x's shape, w's shape, stride, dtype).
RECOMPUTING_LAYERS = (
    ((64, 224, 224, 3), (64, 7, 7, 3), 2, torch.float16),
    ((64, 56, 56, 128), (128, 3, 3, 4), 1, torch.float16),
    ((64, 56, 56, 96), (96, 7, 7, 1), 1, torch.bfloat16),
    ((32, 56, 56, 64), (256, 1, 1, 64), 1, torch.float32),
)
# (label, a's shape, b's shape, which operands are transposed in memory)
PRODUCTS = (
    *(("", (4096, 4096), (4096, 4096), transposed) for transposed in ("", "a", "b", "ab")),
    ("", (1024, 1024), (1024, 1024), ""),
    ("", (8192, 512), (512, 8192), ""),
    ("odd extents", (2047, 2047), (2047, 2047), ""),
    ("batched", (64, 512, 64), (64, 64, 512), "b"),
    ("broadcast", (32, 256, 1024), (1024, 1024), ""),
)


def device_us(work: Callable[[], object], calls: int = 10) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()
    start.record()
    for _ in range(calls):
        work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / calls * 1e3


def repeated_calls() -> None:
    print("Host time of a repeated call, us")
    for channels, dtype in SMALL_LAYERS:
        shapes = (1, 14, 14, channels), (64, 3, 3, channels), (1, 14, 14, 64)
        x, w, out = (torch.zeros(shape, dtype=getattr(torch, dtype), device="cuda") for shape in shapes)
        cupy_x, cupy_w, cupy_out = (cupy.zeros(shape, dtype) for shape in shapes)
        calls = {
            "PyTorch with out=": partial(convbench.conv, x, w, padding=1, out=out),
            "CuPy with out=": partial(convbench.conv, cupy_x, cupy_w, padding=1, out=cupy_out),
            "PyTorch": partial(convbench.conv, x, w, padding=1),
            "torch.conv2d": partial(torch.conv2d, x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1),
            "an empty kernel": partial(Launcher(idle_plan(describe(0)), 0).enqueue, [], 0),
        }
        rounds_us = host_rounds_us(calls.values(), HOST_CALLS, HOST_ROUNDS)
        times = (f"{name} {median(us):.1f}" for name, us in zip(calls, rounds_us, strict=True))
        print(f"  {channels} channels, {dtype}: {', '.join(times)}")


def training_calls() -> None:
    print("Host time of the other calls, and of a forward and a backward pass, us")
    shapes = (1, 14, 14, 64), (64, 3, 3, 64), (1, 14, 14, 64)
    x, w, dy = (torch.zeros(shape, dtype=torch.float16, device="cuda") for shape in shapes)

    def step(convolve: Callable[..., Any], *tensors: Any) -> Callable[[], object]:
        *inputs, gradient = tensors
        leaves = [each.detach().requires_grad_() for each in inputs]
        return lambda: torch.autograd.grad(convolve(*leaves, padding=1), leaves, gradient)

    calls = {
        "conv_transpose": partial(convbench.conv_transpose, x, w, padding=1),
        "conv_dgrad": partial(convbench.conv_dgrad, dy, w, 14, padding=1),
        "conv_wgrad": partial(convbench.conv_wgrad, x, dy, 3, padding=1),
        "both passes of conv": step(convbench.conv, x, w, dy),
        "of torch.conv2d": step(torch.conv2d, *(each.permute(0, 3, 1, 2) for each in (x, w, dy))),
    }
    rounds_us = host_rounds_us(calls.values(), HOST_CALLS, HOST_ROUNDS)
    print("  " + ", ".join(f"{name} {median(us):.1f}" for name, us in zip(calls, rounds_us, strict=True)))


def first_calls_ms() -> list[float]:
    """Of shapes that no table holds. The first also pays for loading the library, and is left out."""
    times_ms = []
    for (inner, outer, groups), size, taps in product(NEW_CHANNELS, (17, 35, 65), (1, 3)):
        shapes = (12, size, size, inner), (outer, taps, taps, inner // groups), (12, size, size, outer)
        x, w, out = (torch.zeros(shape, dtype=torch.float16, device="cuda") for shape in shapes)
        torch.cuda.synchronize()
        start = perf_counter()
        convbench.conv(x, w, padding="same", groups=groups, out=out)
        times_ms.append((perf_counter() - start) * 1e3)
    return times_ms[1:]


def new_shapes() -> None:
    subprocess.run([sys.executable, __file__, "--fill-cache"], check=True)
    times_ms = first_calls_ms()
    print(f"A new shape whose binary is cached: median {median(times_ms):.1f} ms, at most {max(times_ms):.1f} ms")


def non_finite_inputs() -> None:
    print("GPU time in us on finite data, with one NaN, and with nothing else")
    for x_shape, w_shape, stride, dtype in RECOMPUTING_LAYERS:
        x, w = (torch.randn(shape, dtype=dtype, device="cuda") for shape in (x_shape, w_shape))
        call = partial(convbench.conv, x, w, stride=stride, padding="same", groups=x_shape[-1] // w_shape[-1])
        times_us = [device_us(call)]
        for poisoned in (x[0, 9, 9, 0], x):
            poisoned.fill_(torch.nan)
            times_us.append(device_us(call))
        print(f"  {f'{x_shape} {w_shape}':38} {' '.join(f'{us:7.1f}' for us in times_us)}")


def operand(shape: tuple[int, ...], transposed: bool) -> Any:
    values = torch.randn(shape, device="cuda")
    return values.mT.contiguous().mT if transposed else values


def products() -> None:
    print("matmul in fp32: TFLOP/s of convbench and of cuBLAS with tf32 off, and their ratio")
    torch.backends.cuda.matmul.allow_tf32 = False
    for label, a_shape, b_shape, transposed in PRODUCTS:
        a, b = operand(a_shape, "a" in transposed), operand(b_shape, "b" in transposed)
        expected = a @ b
        torch.testing.assert_close(convbench.matmul(a, b), expected, rtol=0, atol=1e-6 * a_shape[-1])
        rounds = [[device_us(partial(f, a, b)) for f in (convbench.matmul, torch.matmul)] for _ in range(5)]
        ours, theirs = (2e-6 * expected.numel() * a_shape[-1] / median(us) for us in zip(*rounds, strict=True))
        notes = ", ".join(filter(None, (label, transposed and f"{' and '.join(transposed)} transposed")))
        print(f"  {f'{a_shape} {b_shape}':34} {notes:24} {ours:5.1f} {theirs:5.1f} {ours / theirs:5.2f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--fill-cache"]:
        first_calls_ms()
    else:
        print(torch.cuda.get_device_name())
        new_shapes()
        repeated_calls()
        training_calls()
        non_finite_inputs()
        products()
