"""Kernels that walk the filter directly: one for every problem, and those for depthwise layers and narrow groups."""

from typing import Any

from convbench.algorithms.common.epilogue import FUSED
from convbench.algorithms.common.gradient import WGRAD
from convbench.algorithms.common.scatter import SCATTERING
from convbench.algorithms.direct import (
    depthwise,
    depthwise_banded,
    depthwise_cover,
    depthwise_planes,
    depthwise_strip,
    depthwise_wgrad,
    direct,
    direct_wgrad,
    estimates,
    grouped,
    narrow_wgrad,
)
from convbench.algorithms.hopper.output import with_output_planes
from convbench.plan.kernel import Kernel

KERNELS: tuple[Kernel[Any], ...] = (
    Kernel(
        source=direct.SOURCE,
        config=direct.Config,
        configs=direct.configs,
        estimate_us=estimates.direct_us,
        plan=direct.plan,
        supports=FUSED | SCATTERING,
    ),
    Kernel(
        source=depthwise.SOURCE,
        config=depthwise_cover.Config,
        configs=depthwise.configs,
        resized=depthwise.resized,
        estimate_us=estimates.depthwise_us,
        plan=depthwise.plan,
        supports=FUSED | SCATTERING,
    ),
    Kernel(
        source=depthwise_strip.SOURCE,
        config=depthwise_cover.Config,
        configs=depthwise_strip.configs,
        resized=depthwise_strip.resized,
        estimate_us=estimates.depthwise_strip_us,
        plan=depthwise_strip.plan,
        supports=FUSED | SCATTERING,
    ),
    Kernel(
        source=depthwise_banded.SOURCE,
        config=depthwise_banded.Config,
        configs=depthwise_banded.configs,
        resized=depthwise_banded.resized,
        estimate_us=estimates.depthwise_banded_us,
        plan=depthwise_banded.plan,
        supports={**FUSED, **SCATTERING, "dtype": ("f16", "bf16")},
        needs_hopper=True,
    ),
    Kernel(
        source=depthwise_planes.SOURCE,
        config=depthwise_planes.Config,
        configs=depthwise_planes.configs,
        resized=depthwise_planes.resized,
        estimate_us=estimates.depthwise_planes_us,
        plan=depthwise_planes.plan,
        on_planes=depthwise_planes.on_planes,
        supports=FUSED,
    ),
    Kernel(
        source=grouped.SOURCE,
        config=grouped.Config,
        configs=grouped.configs,
        resized=grouped.resized,
        estimate_us=estimates.grouped_us,
        plan=grouped.plan,
        on_planes=with_output_planes,
        supports={**FUSED, **SCATTERING, "dtype": ("f16", "bf16", "tf32")},
        needs_hopper=True,
        former_names={"m_blocks": "m_repeats"},
    ),
    Kernel(
        source=direct_wgrad.SOURCE,
        config=direct_wgrad.Config,
        configs=direct_wgrad.configs,
        resized=direct_wgrad.resized,
        estimate_us=estimates.direct_wgrad_us,
        plan=direct_wgrad.plan,
        supports=WGRAD,
    ),
    Kernel(
        source=depthwise_wgrad.SOURCE,
        config=depthwise_wgrad.Config,
        configs=depthwise_wgrad.configs,
        resized=depthwise_wgrad.resized,
        estimate_us=estimates.depthwise_wgrad_us,
        plan=depthwise_wgrad.plan,
        supports=WGRAD,
    ),
    Kernel(
        source=narrow_wgrad.SOURCE,
        config=narrow_wgrad.Config,
        configs=narrow_wgrad.configs,
        resized=narrow_wgrad.resized,
        estimate_us=estimates.narrow_wgrad_us,
        plan=narrow_wgrad.plan,
        supports={**WGRAD, "dtype": ("f16", "bf16")},
        needs_hopper=True,
    ),
)
