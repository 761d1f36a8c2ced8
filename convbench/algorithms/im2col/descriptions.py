"""`im2col`'s candidates in words."""

from convbench.algorithms.common import gathered_wgrad
from convbench.algorithms.common.descriptions import UNSPLIT, copied_by_threads, gathered_wgrad_words
from convbench.algorithms.im2col.im2col import Config, Gathering, Shape
from convbench.plan.case import Case
from convbench.plan.kernel import Description


def im2col_words(case: Case, c: Config) -> Description:
    return Description(
        "implicit GEMM with mma.sync",
        f"{c.pixels} pixels by {c.channels} channels, on {Shape(case, c).threads // 32} warps",
        copied_by_threads(Gathering(case, c.repacks).vector_bytes) + ", through the L1" * c.through_l1,
        f"{c.stages}, of {c.row_bytes} bytes of the depth each",
        f"{c.splits} blocks share a tile's depth (split-K)" if c.splits > 1 else UNSPLIT,
    )


def im2col_wgrad_words(case: Case, c: gathered_wgrad.Config) -> Description:
    return gathered_wgrad_words(case, c, on_tensor_cores=True)
