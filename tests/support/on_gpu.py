"""Running a plan on the GPU, on tensors from the host."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from draws import HOPPER_ONLY
from images import images

from convbench.algorithms import KERNELS, Candidate
from convbench.cuda import compiler
from convbench.cuda.driver import describe
from convbench.cuda.launcher import Launcher
from convbench.plan.case import Case


def build_all(plans):
    """Compile side by side. Gives the plans that do not spill."""

    def builds(binary):
        with suppress(compiler.SpillError):
            return bool(compiler.build(binary))
        return False

    binaries = list({launch.binary for plan in plans for launch in plan.launches})
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        built = dict(zip(binaries, pool.map(builds, binaries), strict=True))
    return [all(built[launch.binary] for launch in plan.launches) for plan in plans]


def run_plan(case, plan, sample, in_place=False, run=None):
    """By role: the image of each expected result, and its memory as the kernels left it.

    `in_place` makes the residual the output, if the two are laid out alike. `run` takes the place of the launcher.
    """
    import cupy as cp

    laid_out, written = images(case, sample), [each.role for each in case.operands if each.written]
    host = {name: image.memory for name, image in laid_out.items()}
    host |= {name: np.full_like(host[name], np.nan) for name in written}
    device = {name: cp.asarray(memory.view(np.uint8)) for name, memory in host.items()}
    if in_place and "residual" in host and case.layout["residual"] == case.layout["y"]:
        device["y"] = device["residual"]
    addresses = {name: device[name].data.ptr + laid_out[name].start * host[name].itemsize for name in host}
    workspace = cp.asarray(np.full(plan.workspace_bytes, 0xFF, np.uint8))
    (run or Launcher(plan, 0).run)(addresses | {"workspace": workspace.data.ptr}, 0)
    return {name: (laid_out[name], device[name].get().view(host[name].dtype)) for name in written}


def device_for(kernel):
    if kernel in HOPPER_ONLY and describe(0).arch != 90:
        pytest.skip(f"{kernel} needs a Hopper GPU")
    return describe(0)


def built(pairs):
    """(case, candidate, plan), less the few that spill."""
    plans = [candidate.plan(case) for case, candidate in pairs]
    kept = [(*pair, plan) for pair, plan, clean in zip(pairs, plans, build_all(plans), strict=True) if clean]
    assert len(kept) >= 0.8 * len(pairs)
    return kept


def output(case, plan, sample):
    image, memory = next(iter(run_plan(case, plan, sample).values()))
    return image.view(memory).astype(np.float64)


def best(kernel, problem):
    case = Case(problem, device_for(kernel))
    found = [Candidate(kernel, config) for config in KERNELS[kernel].candidates(case)]
    return case, min(found, key=lambda candidate: candidate.estimate_us(case)).plan(case)
