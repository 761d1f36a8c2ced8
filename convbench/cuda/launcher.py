"""The one launch path, for the library and the tuner alike.

All that does not depend on the addresses is prepared once. A call writes the addresses that changed, and launches.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from cuda.bindings import driver as cu

from convbench.algorithms.case import CHUNK_BYTES
from convbench.algorithms.launch import Binary, Launch, Plan, Pointer, TensorMap, Tensors
from convbench.cuda import compiler
from convbench.cuda.driver import check, describe, entered, load_function, primary_context

MAP_TYPES = {"u16": "UINT16", "f32": "FLOAT32", "tf32": "TFLOAT32", "u64": "UINT64"}
ANY_ADDRESS = 1 << 20  # a map is encoded at this one, and is given the real one at each call
UNKNOWN = (-1,) * len(Tensors._fields)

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


class _PreparedLaunch:
    def __init__(self, launch: Launch, function: Any, dependent: bool) -> None:
        self.pointers: list[tuple[ctypes.c_uint64, int, int]] = []  # each with its tensor's index and its offset
        self.maps: list[tuple[Any, int, int]] = []
        addresses = []
        for argument in launch.arguments:
            if isinstance(argument, Pointer):
                self.pointers.append((ctypes.c_uint64(), Tensors._fields.index(argument.tensor), argument.offset_bytes))
                addresses.append(ctypes.addressof(self.pointers[-1][0]))
            elif isinstance(argument, TensorMap):
                tensor, offset_bytes = argument.pointer
                self.maps.append((_encode(argument), Tensors._fields.index(tensor), offset_bytes))
                addresses.append(self.maps[-1][0].getPtr())
            else:
                addresses.append(ctypes.addressof(argument))
        self._alive = launch, (ctypes.c_void_p * len(addresses))(*addresses)

        attributes = []
        if dependent:
            attributes.append(overlap := cu.CUlaunchAttribute())
            overlap.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            overlap.value.programmaticStreamSerializationAllowed = 1
        if launch.cluster > 1:
            attributes.append(cluster := cu.CUlaunchAttribute())
            cluster.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = launch.cluster, 1, 1
        self.config = config = cu.CUlaunchConfig()
        config.gridDimX, config.blockDimX, config.sharedMemBytes = launch.blocks, launch.threads, launch.shared_bytes
        config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
        config.attrs, config.numAttrs = attributes, len(attributes)
        self.enqueue = partial(cu.cuLaunchKernelEx, config, function, ctypes.addressof(self._alive[1]), 0)


class Launcher:
    """A plan, loaded on one device. Calls from several threads take turns."""

    def __init__(
        self, plan: Plan, ordinal: int, dependent: bool = True, build: Callable[[Binary], bytes] = compiler.build
    ) -> None:
        self.workspace_bytes, self._ordinal = plan.workspace_bytes, ordinal
        self._context = int(primary_context(ordinal))
        self._lock, self._addresses, self._stream = threading.Lock(), UNKNOWN, 0
        for binary in (launch.binary for launch in plan.launches):
            if (ordinal, binary) not in _functions:
                _functions[ordinal, binary] = load_function(ordinal, build(binary), binary.kernel)
        dependent = dependent and describe(ordinal).arch >= 90
        with entered(ordinal):
            self._launches = [
                _PreparedLaunch(each, _functions[ordinal, each.binary], dependent) for each in plan.launches
            ]

    def __call__(self, addresses: tuple[int, ...], stream: int) -> None:
        """Enqueue the plan. `addresses` are in the order of `Tensors`, and aligned as the plan's layout says."""
        if int(cu.cuCtxGetCurrent()[1]) != self._context:
            with entered(self._ordinal):
                return self(addresses, stream)
        with self._lock:
            if addresses != self._addresses or stream != self._stream:
                self._aim(addresses, stream)
            for launch in self._launches:
                result = launch.enqueue()
                if result[0]:
                    check(result)
        return None

    def _aim(self, addresses: tuple[int, ...], stream: int) -> None:
        before, self._addresses = self._addresses, UNKNOWN  # until all of them are written
        for launch in self._launches:
            for cell, tensor, offset in launch.pointers:
                cell.value = addresses[tensor] + offset
            for encoded, tensor, offset in launch.maps:
                if addresses[tensor] != before[tensor]:
                    check(cu.cuTensorMapReplaceAddress(encoded, addresses[tensor] + offset))
            if stream != self._stream or before is UNKNOWN:
                launch.config.hStream = stream
        self._addresses, self._stream = addresses, stream
