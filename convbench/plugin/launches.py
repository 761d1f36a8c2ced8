"""A plug-in's launches: how it writes one, and what they must keep to."""

import io
import pickle
from collections.abc import Mapping, Sequence
from math import prod
from numbers import Integral
from operator import index
from os import PathLike
from pathlib import Path
from typing import Any

from convbench.plan.case import Case, require
from convbench.plan.kernel import HOPPER
from convbench.plan.launch import DTYPE_CODES, MAX_CLUSTER, WORKSPACE, Argument, Binary, Launch, Plan, TensorMap
from convbench.plan.structs import Pointer, Struct
from convbench.problem import Axes

# CUDA's limits, as (x, y, z).
MAX_GRID, MAX_BLOCK, MAX_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024


def source_path(source: str | PathLike[str]) -> str:
    path = Path(source)
    if not path.is_absolute():
        raise ValueError(f"{source} is no absolute path: write Path(__file__).with_name({path.name!r})")
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return str(path)


def _extents(name: str, given: int | Sequence[int], limits: Axes) -> Axes:
    extents = tuple(given) if isinstance(given, Sequence) else (given,)
    if not (1 <= len(extents) <= 3 and all(isinstance(each, Integral) and each > 0 for each in extents)):
        raise ValueError(f"{name} takes one to three whole numbers from 1 up, and was given {given!r}")
    fits = all(extent <= limit for extent, limit in zip(extents, limits, strict=False))
    require(fits, f"a {name} of {given} is past CUDA's limit of {limits}")
    return tuple(map(int, extents))


def _argument(given: Argument) -> Argument:
    if isinstance(given, Integral):  # NumPy's too
        return int(given)
    is_maps = type(given) is tuple and all(each is None or isinstance(each, TensorMap) for each in given)
    if not (is_maps or isinstance(given, float | Pointer | TensorMap | Struct)):
        raise TypeError(f"an argument is a number, a Pointer, a struct or a TensorMap, and not {given!r}")
    if isinstance(given, Struct):
        given.packed()  # which refuses a value of the wrong type
    return given


def launch(
    source: str | PathLike[str],
    case: Case,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    arguments: Sequence[Argument],
    parameters: Mapping[str, int | str] | None = None,
    shared_bytes: int = 0,
    cluster: int = 1,
    dependent: bool = False,
) -> Launch:
    """A launch of the `extern "C"` function that is named like the file. One that the device cannot take is refused."""
    device, parameters = case.device, dict(parameters or {})
    grid_shape, block_shape = _extents("grid", grid, MAX_GRID), _extents("block", block, MAX_BLOCK)
    require(prod(block_shape) <= MAX_THREADS, f"a block holds at most {MAX_THREADS} threads")
    require(shared_bytes <= device.shared_bytes, f"a block has at most {device.shared_bytes} bytes of shared memory")
    require(cluster == 1 or device.arch >= HOPPER, "clusters need sm_90 or later")
    require(1 <= cluster <= MAX_CLUSTER, f"a cluster holds 1 to {MAX_CLUSTER} blocks")
    if grid_shape[0] % cluster:
        raise ValueError(f"a grid of {grid_shape[0]} blocks across is no whole number of clusters of {cluster}")
    for name, value in parameters.items():
        if not isinstance(value, Integral | str):
            raise TypeError(f"the parameter {name} must be a whole number or a text, and is {value!r}")
    given = {name: str(value) if isinstance(value, str) else int(value) for name, value in parameters.items()}
    given.setdefault("DTYPE", DTYPE_CODES[case.problem.dtype])  # for the headers under kernels/
    arch = f"{device.arch}a" if device.arch == HOPPER else device.arch
    return Launch(
        Binary(source_path(source), f"sm_{arch}", tuple(given.items())),
        prod(grid_shape),
        prod(block_shape),
        index(shared_bytes),
        tuple(map(_argument, arguments)),
        index(cluster),
        grid_shape=grid_shape,
        block_shape=block_shape,
        dependent=dependent,
    )


class _WorkersUnpickler(pickle.Unpickler):
    """Reads only what a worker process can, which has not loaded the plug-in."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] not in ("builtins", "convbench", "numpy"):
            raise TypeError(f"a plan holds plain numbers and texts, and no {name}")
        return super().find_class(module, name)


def checked_plan(plan: Plan, case: Case) -> Plan:
    launches = plan.launches if isinstance(plan, Plan) else None
    if not (launches and isinstance(launches, Sequence) and all(isinstance(each, Launch) for each in launches)):
        raise TypeError("plan must return Plan([launch(...), ...])")
    roles = [operand.role for operand in case.operands] + [WORKSPACE] * (plan.workspace_bytes > 0)
    if unknown := [role for role in plan.roles if role not in roles]:
        raise ValueError(f"plan points to {unknown[0]!r}, and this call has only {', '.join(roles)}")
    for size in (plan.workspace_bytes, *(pointer.offset_bytes for each in launches for pointer in each.pointers())):
        if not (isinstance(size, Integral) and int(size) >= 0):
            raise TypeError(f"a workspace's size and an offset are whole numbers of bytes, and not {size!r}")
    return _WorkersUnpickler(io.BytesIO(pickle.dumps(Plan(tuple(launches), int(plan.workspace_bytes))))).load()
