"""The one launch path, for the library and the tuner alike.

All that does not depend on the addresses is prepared once. A call writes the addresses that changed, and launches.
"""

import ctypes
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from cuda.bindings import driver as cu

from convbench.cuda import compiler
from convbench.cuda.driver import (
    Footprint,
    check,
    describe,
    entered,
    footprint,
    load_function,
    parameter_sizes,
    primary_context,
)
from convbench.errors import PluginError
from convbench.plan.launch import Argument, Binary, Launch, Plan, TensorMap, maps_of
from convbench.plan.sizes import CHUNK_BYTES
from convbench.plan.structs import Pointer, Struct

MAP_TYPES = {"u16": "UINT16", "f32": "FLOAT32", "tf32": "TFLOAT32", "u64": "UINT64"}
MAP_BYTES, MAP_ALIGNMENT_BYTES = 128, 64
ANY_ADDRESS = 1 << 20  # a map is encoded at this one, and is given the real one at each call

Addresses = Mapping[str, int]  # by role
Run = Callable[[Addresses, int], None]  # enqueues some work on these tensors, on a stream

_functions: dict[tuple[int, Binary], Any] = {}


def _encode(m: TensorMap) -> Any:
    leading = (
        getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{MAP_TYPES[m.element]}"),
        len(m.extents),
        ANY_ADDRESS,
        [cu.cuuint64_t(extent) for extent in m.extents],
        [cu.cuuint64_t(stride or CHUNK_BYTES) for stride in m.strides_bytes],
    )
    trailing = (
        [cu.cuuint32_t(step) for step in m.steps or (1,) * len(m.extents)],
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{m.swizzle_bytes}B' if m.swizzle_bytes else 'NONE'}"),
        cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    if m.corners:
        return check(cu.cuTensorMapEncodeIm2col(*leading, *map(list, m.corners), *m.box, *trailing))
    return check(cu.cuTensorMapEncodeTiled(*leading, [cu.cuuint32_t(n) for n in m.box], *trailing))


def map_memory(count: int = 1) -> Any:
    """Zeroed room for tensor maps, at the alignment that cuda.h asks for and the bindings' own objects lack."""
    memory = ctypes.create_string_buffer(count * MAP_BYTES + MAP_ALIGNMENT_BYTES)
    return (ctypes.c_char * (count * MAP_BYTES)).from_buffer(memory, -ctypes.addressof(memory) % MAP_ALIGNMENT_BYTES)


def _check_sizes(launch: Launch, given: list[int], taken: list[int]) -> None:
    """The driver would read whatever lies there. An int may be wider than its parameter."""
    name = launch.binary.function
    if len(given) != len(taken):
        raise PluginError(f"{name} takes {len(taken)} arguments, and was given {len(given)}")
    for number, (argument, given_bytes, taken_bytes) in enumerate(zip(launch.arguments, given, taken, strict=True), 1):
        if given_bytes != taken_bytes and not (isinstance(argument, int) and taken_bytes < given_bytes):
            raise PluginError(f"{name} takes {taken_bytes} bytes as argument {number}, and was given {given_bytes}")


class _PreparedLaunch:
    def __init__(self, launch: Launch, function: Any, roles: Sequence[str], dependent: bool) -> None:
        self._roles, self.function = roles, function
        self.pointers: list[tuple[ctypes.c_uint64, int, int]] = []  # each with its role's index and its offset
        self.maps: list[tuple[Any, int, int]] = []
        self._values = [self._value_of(argument) for argument in launch.arguments]
        if launch.binary.is_plugin:
            _check_sizes(launch, list(map(ctypes.sizeof, self._values)), parameter_sizes(function))
        self._arguments = (ctypes.c_void_p * len(self._values))(*map(ctypes.addressof, self._values))

        attributes = []
        if dependent and launch.dependent:
            attributes.append(overlap := cu.CUlaunchAttribute())
            overlap.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            overlap.value.programmaticStreamSerializationAllowed = 1
        if launch.cluster > 1:
            attributes.append(cluster := cu.CUlaunchAttribute())
            cluster.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = launch.cluster, 1, 1
        self.config = config = cu.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = (*(launch.grid_shape or [launch.blocks]), 1, 1)[:3]
        config.blockDimX, config.blockDimY, config.blockDimZ = (*(launch.block_shape or [launch.threads]), 1, 1)[:3]
        config.sharedMemBytes = launch.shared_bytes
        config.attrs, config.numAttrs = attributes, len(attributes)
        self.enqueue = partial(cu.cuLaunchKernelEx, config, function, ctypes.addressof(self._arguments), 0)

    def _value_of(self, argument: Argument) -> Any:
        """The memory that the driver reads an argument from. Notes where addresses must be written into it."""
        if isinstance(argument, int):
            return ctypes.c_int64(argument)  # for a narrower parameter the driver reads the low bytes
        if isinstance(argument, float):
            return ctypes.c_float(argument)
        if isinstance(argument, Pointer):
            cell = ctypes.c_uint64()
            self.pointers.append((cell, *self._place(argument)))
            return cell
        if isinstance(argument, Struct):
            packed = argument.packed()
            for offset, pointer in argument.pointers():
                self.pointers.append((ctypes.c_uint64.from_buffer(packed, offset), *self._place(pointer)))
            return packed
        memory = map_memory(len(maps := maps_of(argument)))
        for index, tensor_map in enumerate(maps):
            if tensor_map:
                encoded, address = _encode(tensor_map), ctypes.addressof(memory) + index * MAP_BYTES
                ctypes.memmove(address, encoded.getPtr(), MAP_BYTES)
                self.maps.append((cu.CUtensorMap(_ptr=address), *self._place(tensor_map.pointer)))
        return memory

    def _place(self, pointer: Pointer) -> tuple[int, int]:
        return self._roles.index(pointer.role), pointer.offset_bytes


class Launcher:
    """A plan, loaded on one device. Calls from several threads take turns."""

    def __init__(
        self,
        plan: Plan,
        ordinal: int,
        dependent: bool = True,
        build: Callable[[Binary], bytes] = compiler.build,
        roles: Sequence[str] = (),
    ) -> None:
        """`roles` is the order in which calls give their addresses. It defaults to the plan's own."""
        self.workspace_bytes, self._ordinal, self._roles = plan.workspace_bytes, ordinal, roles or plan.roles
        self._context = int(primary_context(ordinal))
        self._unknown = [-1] * (len(self._roles) + 1)  # equal to no call's addresses
        self._lock, self._addresses, self._stream = threading.Lock(), self._unknown, 0
        for binary in (launch.binary for launch in plan.launches):
            if (ordinal, binary) not in _functions:
                _functions[ordinal, binary] = load_function(ordinal, build(binary), binary.function)
        dependent = dependent and describe(ordinal).arch >= 90
        with entered(ordinal):
            self._launches = [
                _PreparedLaunch(each, _functions[ordinal, each.binary], self._roles, dependent)
                for each in plan.launches
            ]

    def footprints(self) -> list[Footprint]:
        """Of each launch."""
        return [footprint(self._ordinal, each.function, each.config) for each in self._launches]

    def run(self, addresses: Addresses, stream: int) -> None:
        """As a `Run`. It is for callers that are not short of host time."""
        self.enqueue([addresses[role] for role in self._roles], stream)

    def enqueue(self, addresses: list[int], stream: int) -> None:
        """`addresses` are aligned as the plan's layout says. The list is kept, and must not change afterwards."""
        if int(cu.cuCtxGetCurrent()[1]) != self._context:
            with entered(self._ordinal):
                return self.enqueue(addresses, stream)
        with self._lock:
            if addresses != self._addresses or stream != self._stream:
                self._aim(addresses, stream)
            for launch in self._launches:
                result = launch.enqueue()
                if result[0]:
                    check(result)
        return None

    def _aim(self, addresses: list[int], stream: int) -> None:
        before, self._addresses = self._addresses, self._unknown  # until all of them are written
        for launch in self._launches:
            for cell, role, offset in launch.pointers:
                cell.value = addresses[role] + offset
            for encoded, role, offset in launch.maps:
                if addresses[role] != before[role]:
                    check(cu.cuTensorMapReplaceAddress(encoded, addresses[role] + offset))
            if stream != self._stream or before is self._unknown:
                launch.config.hStream = stream
        self._addresses, self._stream = addresses, stream
