"""The weight gradient on the tensor cores, gathered by the threads: see kernels/im2col/im2col_wgrad.cu."""

from collections.abc import Iterator

from convbench.algorithms.common import gathered_wgrad
from convbench.algorithms.common.gathered_wgrad import Config
from convbench.plan.case import Case
from convbench.plan.launch import Plan

SOURCE = "im2col/im2col_wgrad.cu"
# (channels, columns) of a block, and its warps down and across.
TILES = (
    (32, 32, 1, 1),
    (64, 32, 2, 1),
    (32, 128, 1, 4),
    (64, 64, 2, 2),
    (64, 128, 2, 2),
    (128, 64, 2, 2),
    (128, 128, 2, 2),
    (128, 128, 2, 4),
    (64, 256, 1, 4),
    (128, 256, 2, 4),
)


def configs(case: Case) -> Iterator[Config]:
    return gathered_wgrad.configs(case, TILES)


def plan(case: Case, c: Config) -> Plan:
    return gathered_wgrad.plan(SOURCE, case, c)
