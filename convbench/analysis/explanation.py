"""What `run` says of a candidate: what it is, what its launches take of the GPU, and what bounds its time."""

from collections.abc import Sequence

from convbench.algorithms import Candidate
from convbench.algorithms.common.descriptions import AUXILIARY_LAUNCHES
from convbench.analysis.text import counted, figure, floor_clause, percent
from convbench.cuda.driver import Footprint
from convbench.device import LAUNCH_US
from convbench.plan.case import Case
from convbench.plan.kernel import Description
from convbench.plan.launch import Launch, Plan

Line = tuple[str, str]  # a heading, or none to go on under the last, and its text


def _description(case: Case, candidate: Candidate) -> Description:
    kernel = candidate.record
    return kernel.describe(kernel.form(case), candidate.config) if kernel.describe else Description("")


def _launch_lines(launch: Launch, footprint: Footprint) -> list[Line]:
    name = launch.binary.function
    if name in AUXILIARY_LAUNCHES and not launch.binary.is_plugin:
        name += f", which {AUXILIARY_LAUNCHES[name]}"
    clusters = f", in clusters of {launch.cluster}" if launch.cluster > 1 else ""
    local = f" and {footprint.local_bytes} bytes of local memory" if footprint.local_bytes else ""
    shared = f"{figure(footprint.shared_bytes / 1024)} KiB of" if footprint.shared_bytes else "no"
    waves = f"{launch.blocks / footprint.wave_blocks:,.2f} waves" if footprint.wave_blocks else "no wave fits"
    return [
        ("launch", f"{name}: {counted(launch.blocks, 'block')} of {launch.threads} threads{clusters}"),
        ("", f"{footprint.registers} registers{local} a thread, {shared} shared memory a block"),
        ("", f"{counted(footprint.blocks_per_sm, 'block')} an SM, {waves}"),
    ]


def candidate_lines(case: Case, candidate: Candidate, plan: Plan, footprints: Sequence[Footprint]) -> list[Line]:
    words = _description(case, candidate)
    parts = {"method": words.method, "tile": words.tile, "fetch": words.fetch, "stages": words.stages}
    lines = [(heading, text) for heading, text in (parts | {"split": words.split}).items() if text]
    for launch, footprint in zip(plan.launches, footprints, strict=True):
        lines += _launch_lines(launch, footprint)
    if plan.workspace_bytes:
        lines.append(("workspace", f"{figure(plan.workspace_bytes / 1024)} KiB"))
    return lines


def time_lines(case: Case, candidate: Candidate, time_us: float) -> list[Line]:
    """The bound is the resource that takes longest at the device's ceiling."""
    problem, device = case.problem, case.device
    on_tensor_cores = _description(case, candidate).on_tensor_cores
    flops_per_s = device.peak_flops_per_s(problem.dtype) if on_tensor_cores else device.fp32_flops_per_s
    arithmetic_us = 1e6 * problem.flops / flops_per_s
    needs_us = {"memory": case.memory_us, "arithmetic": arithmetic_us, "the launch": LAUNCH_US}
    bound = max(needs_us, key=needs_us.__getitem__)
    memory = f"memory: {figure(problem.traffic_bytes / 1e6)} MB at {figure(problem.traffic_bytes / time_us / 1e3)} GB/s"
    arithmetic = f"arithmetic: {figure(problem.flops / 1e9)} GFLOP at {figure(problem.flops / time_us / 1e6)} TFLOP/s"
    if device.ceilings_known:
        cores = "tensor" if on_tensor_cores else "fp32"
        memory += f", {percent(case.memory_us / time_us)} of its ceiling"
        arithmetic += f", {percent(arithmetic_us / time_us)} of the {cores} cores' ceiling"
    else:
        bound += ", going by a guess at this device's ceilings"
    time = f"{time_us:.2f} us{floor_clause(device.floor_us(problem))}"
    return [("time", time), ("bound by", bound), ("", memory), ("", arithmetic)]
