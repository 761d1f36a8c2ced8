"""Devices, contexts and modules, through the CUDA driver API."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from cuda.bindings import driver as cu

from convbench.device import H100, KNOWN_DEVICES, Device, known_device
from convbench.errors import ConvbenchError, NoGpuError

MIN_ARCH = 80
MIN_DRIVER = 13000


class CudaError(ConvbenchError, RuntimeError):
    """A driver call failed."""


def check(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned beside its status."""
    if result[0]:
        raise CudaError(result[0].name)
    return result[1] if len(result) > 1 else None


@cache
def driver_version() -> int:
    """The newest CUDA that the driver runs: 13000 for 13.0."""
    return check(cu.cuDriverGetVersion())


@cache
def device_count() -> int:
    """At least 1, or a NoGpuError."""
    try:
        check(cu.cuInit(0))
    except CudaError as error:
        raise NoGpuError(f"no usable GPU: the NVIDIA driver answers {error}") from error
    except RuntimeError as error:
        raise NoGpuError("no usable GPU: no NVIDIA driver is installed") from error
    if driver_version() < MIN_DRIVER:
        raise NoGpuError("no usable GPU: the NVIDIA driver is older than 580, which CUDA 13 needs")
    return check(cu.cuDeviceGetCount())


@cache
def describe(ordinal: int) -> Device:
    if not 0 <= ordinal < device_count():
        raise NoGpuError(f"no usable GPU: there is no device {ordinal}, as the driver sees {device_count()}")
    handle = check(cu.cuDeviceGet(ordinal))

    def attribute(name: str) -> int:
        return check(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), handle))

    name = check(cu.cuDeviceGetName(256, handle)).split(b"\0")[0].decode()
    arch = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    if arch < MIN_ARCH:
        raise NoGpuError(f"no usable GPU: {name} is sm_{arch}, and the kernels need sm_{MIN_ARCH} or newer")
    sms = attribute("MULTIPROCESSOR_COUNT")
    # The driver does not report a tensor rate. The nearest known device gives one that is enough for estimates.
    known = known_device(name)
    kin = known or min(KNOWN_DEVICES.values(), key=lambda device: abs(device.arch - arch))
    nominal_bytes_per_s = attribute("MEMORY_CLOCK_RATE") * 1e3 * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 4
    return Device(
        name,
        arch,
        sms,
        attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        attribute("L2_CACHE_SIZE"),
        kin.half_flops_per_s * sms / kin.sms,
        known.memory_bytes_per_s if known else nominal_bytes_per_s,
        kin.fp32_flops_per_s * sms / kin.sms,
    )


def present_device() -> Device:
    """The first GPU, else an H100: what the commands that need no GPU describe."""
    try:
        return describe(0)
    except NoGpuError:
        return H100


def device_uuid(ordinal: int) -> UUID:
    """Tells apart all devices of a host, the MIG slices of one card too."""
    return UUID(bytes=check(cu.cuDeviceGetUuid(check(cu.cuDeviceGet(ordinal)))).bytes)


def pci_bus_id(ordinal: int) -> str:
    """Of the card, which its MIG slices share."""
    return check(cu.cuDeviceGetPCIBusId(32, check(cu.cuDeviceGet(ordinal)))).split(b"\0")[0].decode()


def admits_one_process(ordinal: int) -> bool:
    attribute = cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_MODE
    mode = check(cu.cuDeviceGetAttribute(attribute, check(cu.cuDeviceGet(ordinal))))
    return mode == int(cu.CUcomputemode.CU_COMPUTEMODE_EXCLUSIVE_PROCESS)


@cache
def primary_context(ordinal: int) -> Any:
    """The context that CuPy and PyTorch use on this device."""
    describe(ordinal)
    return check(cu.cuDevicePrimaryCtxRetain(check(cu.cuDeviceGet(ordinal))))


@contextmanager
def entered(ordinal: int) -> Iterator[None]:
    """Make a device's context current, and allow calls that a graph capture would otherwise forbid."""
    check(cu.cuCtxPushCurrent(primary_context(ordinal)))
    mode = check(cu.cuThreadExchangeStreamCaptureMode(cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        yield
    finally:
        cu.cuThreadExchangeStreamCaptureMode(mode)
        cu.cuCtxPopCurrent()


def _function_attribute(function: Any, name: str) -> int:
    return check(cu.cuFuncGetAttribute(getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}"), function))


def load_function(ordinal: int, cubin: bytes, name: str) -> Any:
    """The module stays loaded for the life of the process, as a captured graph may refer to it."""
    with entered(ordinal):
        function = check(cu.cuModuleGetFunction(check(cu.cuModuleLoadData(cubin)), name.encode()))
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        static_bytes = _function_attribute(function, "SHARED_SIZE_BYTES")
        check(cu.cuFuncSetAttribute(function, limit, describe(ordinal).shared_bytes - static_bytes))
    return function


def parameter_sizes(function: Any) -> list[int]:
    """In bytes. The driver tells their count only by refusing the next index."""
    sizes: list[int] = []
    while not (answer := cu.cuFuncGetParamInfo(function, len(sizes)))[0]:
        sizes.append(answer[2])
    return sizes


class Footprint(NamedTuple):
    """What a launch takes of the GPU, as the driver has it."""

    registers: int  # of a thread
    local_bytes: int  # likewise
    shared_bytes: int  # of a block, static and dynamic
    blocks_per_sm: int
    wave_blocks: int  # that the GPU holds at once


def footprint(ordinal: int, function: Any, config: Any) -> Footprint:
    """`config` is the launch's CUlaunchConfig."""
    threads, dynamic_bytes = config.blockDimX * config.blockDimY * config.blockDimZ, config.sharedMemBytes
    cluster_id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    clusters = [each.value.clusterDim.x for each in config.attrs if each.id == cluster_id]
    with entered(ordinal):
        blocks_per_sm = check(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, dynamic_bytes))
        wave_blocks = blocks_per_sm * describe(ordinal).sms
        if clusters:  # one lies within a GPC, which may leave SMs out
            wave_blocks = clusters[0] * check(cu.cuOccupancyMaxActiveClusters(function, config))
        return Footprint(
            _function_attribute(function, "NUM_REGS"),
            _function_attribute(function, "LOCAL_SIZE_BYTES"),
            _function_attribute(function, "SHARED_SIZE_BYTES") + dynamic_bytes,
            blocks_per_sm,
            wave_blocks,
        )
