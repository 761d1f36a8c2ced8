"""A launch's arguments as C++ declarations. They hold what the `Launcher` packs, and use plan.cu.jinja's helpers."""

import ctypes
from collections.abc import Iterable
from typing import Any

from convbench.cuda.launcher import MAP_TYPES
from convbench.plan.launch import Argument, TensorMap, maps_of
from convbench.plan.sizes import CHUNK_BYTES
from convbench.plan.structs import Pointer, Struct


def _listed(values: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


def _address(pointer: Pointer) -> str:
    return f"Address{{{pointer.role}, {pointer.offset_bytes}}}"


def _initializer(given: Any, packed: Any) -> str:
    """`packed` has the numbers as the kernel reads them, and `given` says which of them are addresses."""
    if isinstance(given, Pointer):
        return _address(given)
    if isinstance(packed, ctypes.Array):
        return _listed(_initializer(None, each) for each in packed)
    if not isinstance(packed, ctypes.Structure):
        return f"{packed.hex()}f" if isinstance(packed, float) else str(packed)
    if not isinstance(given, Struct):  # a Divisor, or an element of an array
        return _listed(_initializer(None, getattr(packed, name)) for name, *_ in packed._fields_)
    names = (name for name, *_ in packed._fields_ if name in given.fields)
    return _listed(f".{name} = {_initializer(given.fields[name], getattr(packed, name))}" for name in names)


def _encoding(name: str, m: TensorMap) -> str:
    swizzle = f"{m.swizzle_bytes}B" if m.swizzle_bytes else "NONE"
    fields = {
        "type": f"CU_TENSOR_MAP_DATA_TYPE_{MAP_TYPES[m.element]}",
        "swizzle": f"CU_TENSOR_MAP_SWIZZLE_{swizzle}",
        "address": _address(m.pointer),
        "rank": len(m.extents),
        "extents": _listed(m.extents),
        "strides_bytes": _listed(stride or CHUNK_BYTES for stride in m.strides_bytes),
        "box": _listed(m.box),
        "steps": _listed(m.steps or (1,) * len(m.extents)),
    }
    if m.corners:
        fields |= {"is_im2col": "true", "lower": _listed(m.corners[0]), "upper": _listed(m.corners[1])}
    described = _listed(f".{field} = {value}" for field, value in fields.items())
    return f"if (const cudaError_t error = encode({name}, {described})) return error;"


def declaration(name: str, argument: Argument, namespace: str) -> list[str]:
    """The statements that declare a variable of this name, and give it the argument's value."""
    if isinstance(argument, Pointer):
        return [f"void* {name} = {_address(argument)};"]
    if isinstance(argument, Struct):
        return [f"{namespace}::{argument.type.name} {name}{_initializer(argument, argument.packed())};"]
    assert not isinstance(argument, int | float), "convbench's own kernels take their numbers in structs"
    maps = maps_of(argument)
    encodings = (_encoding(f"{name}[{index}]", each) for index, each in enumerate(maps) if each)
    return [f"CUtensorMap {name}[{len(maps)}] = {{}};", *encodings]
