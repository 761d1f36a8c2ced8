"""Implicit GEMM on the fp32 cores, and the matrix product that shares its main loop."""

from typing import Any

from convbench.algorithms.common import gathered_wgrad
from convbench.algorithms.common.epilogue import FUSED
from convbench.algorithms.common.gradient import WGRAD
from convbench.algorithms.tiling2d import descriptions, estimates, product, tiling2d, tiling2d_wgrad
from convbench.plan.kernel import Kernel

KERNELS: tuple[Kernel[Any], ...] = (
    Kernel(
        source=tiling2d.SOURCE,
        config=product.Config,
        configs=tiling2d.configs,
        estimate_us=estimates.tiling2d_us,
        describe=descriptions.tiling2d_words,
        plan=tiling2d.plan,
        supports={**FUSED, "dtype": ("f16", "bf16", "f32")},  # tf32 asks for tensor cores
    ),
    Kernel(
        source=tiling2d_wgrad.SOURCE,
        config=gathered_wgrad.Config,
        configs=tiling2d_wgrad.configs,
        resized=gathered_wgrad.resized,
        estimate_us=estimates.tiling2d_wgrad_us,
        describe=descriptions.tiling2d_wgrad_words,
        plan=tiling2d_wgrad.plan,
        supports={**WGRAD, "dtype": ("f32",)},
    ),
)
