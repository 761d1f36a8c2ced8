"""Implicit GEMM on Hopper's tensor cores, fed by tensor maps."""

from typing import Any

from convbench.algorithms.common.epilogue import FUSED
from convbench.algorithms.common.gradient import WGRAD
from convbench.algorithms.common.scatter import SCATTERING
from convbench.algorithms.tma import (
    descriptions,
    estimates,
    gemm,
    shape,
    space,
    tma,
    tma_thin,
    tma_thin_wgrad,
    tma_wgrad,
    wgrad_estimates,
    wgrad_shape,
    wgrad_space,
)
from convbench.plan.kernel import Kernel

KERNELS: tuple[Kernel[Any], ...] = (
    Kernel(
        source=tma.SOURCE,
        config=shape.Config,
        configs=space.configs,
        resized=space.resized,
        estimate_us=estimates.tma_us,
        describe=descriptions.tma_words,
        plan=tma.plan,
        on_planes=gemm.on_planes,
        supports=FUSED | SCATTERING,
        needs_hopper=True,
        former_names={"teams": "consumers", "parts": "split_k", "sharers": "multicast"},
    ),
    Kernel(
        source=tma_thin.SOURCE,
        config=tma_thin.Config,
        configs=tma_thin.configs,
        resized=tma_thin.resized,
        estimate_us=estimates.tma_thin_us,
        describe=descriptions.tma_thin_words,
        plan=tma_thin.plan,
        on_planes=tma_thin.on_planes,
        supports=FUSED | SCATTERING,
        needs_hopper=True,
        former_names={"m_blocks": "m_repeats"},
    ),
    Kernel(
        source=tma_wgrad.SOURCE,
        config=wgrad_shape.Config,
        configs=wgrad_space.configs,
        resized=wgrad_space.resized,
        estimate_us=wgrad_estimates.tma_wgrad_us,
        describe=descriptions.tma_wgrad_words,
        plan=tma_wgrad.plan,
        supports={**WGRAD, "dtype": ("f16", "bf16")},
        needs_hopper=True,
    ),
    Kernel(
        source=tma_thin_wgrad.SOURCE,
        config=tma_thin_wgrad.Config,
        configs=tma_thin_wgrad.configs,
        resized=tma_thin_wgrad.resized,
        estimate_us=wgrad_estimates.tma_thin_wgrad_us,
        describe=descriptions.tma_thin_wgrad_words,
        plan=tma_thin_wgrad.plan,
        supports={**WGRAD, "dtype": ("f16", "bf16")},
        needs_hopper=True,
    ),
)
