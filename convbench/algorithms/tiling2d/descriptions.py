"""`tiling2d`'s candidates in words."""

from convbench.algorithms.common import gathered_wgrad
from convbench.algorithms.common.descriptions import UNSPLIT, gathered_wgrad_words
from convbench.algorithms.tiling2d.product import Config
from convbench.plan.case import Case
from convbench.plan.kernel import Description


def tiling2d_words(_case: Case, c: Config) -> Description:
    return Description(
        "implicit GEMM on the fp32 cores",
        f"{c.rows} pixels by {c.columns} channels, of which a thread has {c.thread_rows} by {c.thread_columns}",
        "threads gather x through their registers, and store it as fp32",
        f"2, of {c.depth} elements of the depth each",
        UNSPLIT,
        on_tensor_cores=False,
    )


def tiling2d_wgrad_words(case: Case, c: gathered_wgrad.Config) -> Description:
    return gathered_wgrad_words(case, c, on_tensor_cores=False)
