"""The host's side of geometry.cuh, and the launch of the kernels that run on any GPU."""

from collections.abc import Callable
from math import prod

from convbench.algorithms.common.epilogue import epilogue_argument, epilogue_parameters
from convbench.plan.case import Case
from convbench.plan.launch import Binary, Launch, Plan
from convbench.plan.structs import Struct, StructType

Geometry = StructType("common/geometry.cuh", "Geometry")


def geometry(case: Case) -> Struct:
    """Of a scatter, that of its first phase."""
    p = case.problem
    return Geometry(
        x_batch_stride=case.x_batch_stride,
        x_stride=case.x_strides,
        y_pitch=case.y_pitch,
        pixels=p.pixels,
        out=case.out,
        taps=case.taps,
        group_in=case.group_in,
        size=case.size,
        stride=case.stride,
        padding=case.padding,
        dilation=case.dilation,
        batch=p.batch,
        groups=p.groups,
        group_out=case.group_out,
        depth=case.depth,
    )


def output_pixels(case: Case) -> int:
    """Of all phases."""
    return case.problem.batch * prod(case.scatter.extents if case.scatter else case.out)


def whole_geometry(case: Case) -> Struct:
    """Of a scatter, with the whole output and the layer's own filter."""
    if not case.scatter:
        return geometry(case)
    extents, taps, stride, dilation, padding = zip(*case.scatter, strict=True)
    layer = {"out": extents, "taps": taps, "stride": stride, "dilation": dilation, "padding": padding}
    return Geometry(**geometry(case).fields | layer | {"pixels": output_pixels(case)})


def portable_plan(
    source: str,
    case: Case,
    blocks: int,
    threads: int,
    shared_bytes: int,
    own: Struct,
    geometry_of: Callable[[Case], Struct] = geometry,
    /,
    **parameters: int,
) -> Plan:
    """One launch of a kernel that takes (x, w, epilogue, y, geometry, own)."""
    p = case.problem
    binary = Binary.of(source, case.device.arch, p.dtype, RANK=p.rank, **epilogue_parameters(case), **parameters)
    arguments = case.x, case.w, epilogue_argument(case), case.y, geometry_of(case), own
    return Plan((Launch(binary, blocks, threads, shared_bytes, arguments),))
