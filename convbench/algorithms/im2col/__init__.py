"""Implicit GEMM on the tensor cores of any GPU, gathered by the threads."""

from typing import Any

from convbench.algorithms.common import gathered_wgrad
from convbench.algorithms.common.epilogue import FUSED
from convbench.algorithms.common.gradient import WGRAD
from convbench.algorithms.common.scatter import SCATTERING
from convbench.algorithms.im2col import descriptions, estimates, im2col, im2col_wgrad
from convbench.plan.kernel import Kernel

KERNELS: tuple[Kernel[Any], ...] = (
    Kernel(
        source=im2col.SOURCE,
        config=im2col.Config,
        configs=im2col.configs,
        resized=im2col.resized,
        estimate_us=estimates.im2col_us,
        describe=descriptions.im2col_words,
        plan=im2col.plan,
        supports={**FUSED, **SCATTERING, "dtype": ("f16", "bf16", "tf32")},  # its tensor cores would round f32 to tf32
    ),
    Kernel(
        source=im2col_wgrad.SOURCE,
        config=gathered_wgrad.Config,
        configs=im2col_wgrad.configs,
        resized=gathered_wgrad.resized,
        estimate_us=estimates.im2col_wgrad_us,
        describe=descriptions.im2col_wgrad_words,
        plan=im2col_wgrad.plan,
        supports={**WGRAD, "dtype": ("f16", "bf16", "tf32")},
    ),
)
