"""The launches of the kernels in kernels/instruments/."""

from math import gcd

from convbench.algorithms.common.bias_gradient import bias_gradient
from convbench.algorithms.common.epilogue import ACTIVATIONS, epilogue_argument, epilogue_parameters, pointer_if_any
from convbench.algorithms.common.long_sum import MAX_TERMS
from convbench.algorithms.common.partials import NO_PARTIALS, Partials, adding_up, block_sum_bytes
from convbench.algorithms.common.planes import output_vector
from convbench.algorithms.instruments.sides import Sides
from convbench.device import Device
from convbench.plan.case import Case
from convbench.plan.launch import Binary, Launch, Plan, Y
from convbench.plan.sizes import ceil_div
from convbench.plan.structs import Pointer, StructType
from convbench.problem import Axes

THREADS = 256
REFERENCE_THREADS = 512
THREADS_PER_SM = 2048
REFERENCE_OPERATIONS = "gather", "scatter", "wgrad", "dbias"  # as reference.cu numbers them

Layer = StructType("instruments/reference.cu", "Layer")
Outputs = StructType("instruments/reference.cu", "Outputs")
Check = StructType("instruments/verify.cu", "Check")
Findings = StructType("instruments/verify.cu", "Findings")
Extents = StructType("instruments/elementwise.cu", "Extents")
PlaneExtents = StructType("instruments/elementwise_planes.cu", "PlaneExtents")
Channels = StructType("instruments/bias_gradient_planes.cu", "Channels")
Watch = StructType("instruments/idle.cu", "Watch")


def reference_plan(case: Case, first: int, count: int, role: str = "y") -> Plan:
    """For outputs of the operand `role`. Beside the operands it takes `indices`, `claimed` and `result`."""
    p, sides = case.problem, Sides.of(case.problem)
    image, windows = sides.image, sides.windows
    if role == "dbias" and p.transposed:  # the kernel sums `windows`, which must be dy
        image, windows = windows, image

    def axes(values: Axes, unit: int) -> Axes:
        return (unit,) * (3 - p.rank) + values

    layer = Layer(
        image=Pointer(image.role),
        filter=Pointer(sides.filter.role),
        windows=Pointer(windows.role),
        batch=p.batch,
        image_channels=image.shape[-1],
        window_channels=windows.shape[-1],
        groups=p.groups,
        size=axes(image.shape[1:-1], 1),
        out=axes(windows.shape[1:-1], 1),
        taps=axes(p.kernel, 1),
        stride=axes(p.stride, 1),
        padding=axes(p.padding, 0),
        dilation=axes(p.dilation, 1),
    )
    splits = 1
    while splits < REFERENCE_THREADS and count * splits < THREADS_PER_SM * case.device.sms:
        splits *= 2
    pointers = {name: Pointer(name) for name in ("indices", "claimed", "result")}
    outputs = Outputs(first=first, count=count, splits=splits, **pointers)
    operation = REFERENCE_OPERATIONS.index("dbias" if role == "dbias" else p.operation)
    binary = Binary.of(Layer.source, case.device.arch, p.dtype, OPERATION=operation, THREADS=REFERENCE_THREADS)
    blocks, shared_bytes = ceil_div(count * splits, REFERENCE_THREADS), 8 * REFERENCE_THREADS
    return Plan((Launch(binary, blocks, REFERENCE_THREADS, shared_bytes, (layer, outputs)),))


def verify_plan(case: Case, outputs: range, guard: int, relative: float, absolute: float, role: str = "y") -> Plan:
    """Beside the operands it takes `expected` and `findings`. The first and the last range check a guard band too."""
    p = case.problem
    [operand] = (each for each in p.operands if each.role == role)
    all_outputs = operand.elements
    begin = outputs.start or -guard
    end = outputs.stop + (guard if outputs.stop == all_outputs else 0)
    check = Check(
        bias=pointer_if_any(case, "bias"),
        residual=pointer_if_any(case, "residual"),
        expected=Pointer("expected"),
        first=outputs.start,
        begin=begin,
        end=end,
        outputs=all_outputs,
        guard=guard,
        channels=operand.shape[-1],
        activation=ACTIVATIONS.index(p.activation),
        residual_after=p.residual == "after",
        negative_slope=case.extras.negative_slope,
        relative=relative,
        absolute=absolute,
    )
    blocks = min(8 * case.device.sms, ceil_div(end - begin, THREADS))
    binary = Binary.of(Check.source, case.device.arch, operand.dtype)
    return Plan((Launch(binary, blocks, THREADS, 0, (Pointer(role), Pointer("findings"), check)),))


def _elementwise_on_planes(case: Case) -> Plan:
    p, vector = case.problem, output_vector(case)
    vectors = p.pixels * p.out_channels // vector
    extents = PlaneExtents(vectors=vectors, plane_vectors=case.planes["y"].pixels // vector, channels=p.out_channels)
    parameters = {"THREADS": THREADS, "Y_VECTOR": vector, **epilogue_parameters(case)}
    binary = Binary.of(PlaneExtents.source, case.device.arch, p.dtype, **parameters)
    return Plan((Launch(binary, ceil_div(vectors, THREADS), THREADS, 0, (Y, epilogue_argument(case), extents)),))


def elementwise_plan(case: Case) -> Plan:
    """The case's epilogue, on sums that lie in y."""
    if "y" in case.planes:
        return _elementwise_on_planes(case)
    p = case.problem
    vector = case.y_vector(p.out_channels)
    runs = p.out_channels // vector
    pixels = 4 if p.pixels * runs > 4 * THREADS_PER_SM * case.device.sms else 1  # of a thread, if that fills the GPU
    parameters = {"THREADS": THREADS, "PIXELS": pixels, "Y_VECTOR": vector, **epilogue_parameters(case)}
    binary = Binary.of(Extents.source, case.device.arch, p.dtype, **parameters)
    arguments = Y, epilogue_argument(case), Extents(pixels=p.pixels, runs=runs)
    return Plan((Launch(binary, ceil_div(ceil_div(p.pixels, pixels) * runs, THREADS), THREADS, 0, arguments),))


def _bias_gradient_of_planes(case: Case) -> tuple[Launch, Partials]:
    p, plane = case.problem, case.planes["dy"].pixels
    vector = gcd(case.per_chunk, plane)
    turns = ceil_div(p.pixels, vector * THREADS)
    filling = min(ceil_div(turns, 8), ceil_div(THREADS_PER_SM // THREADS * case.device.sms, p.out_channels))
    splits = max(filling, ceil_div(turns * vector, MAX_TERMS))
    partials = Partials(Pointer("dbias"), p.out_channels, splits, 0)
    channels = Channels(
        dy=Pointer("dy"),
        sums=partials.first if splits > 1 else partials.total,
        vectors=p.pixels // vector,
        sums_pitch=partials.pitch,
        plane_vectors=plane // vector,
        count=p.out_channels,
        splits=splits,
    )
    binary = Binary.of(Channels.source, case.device.arch, p.dtype, THREADS=THREADS, VECTOR=vector)
    return Launch(binary, p.out_channels * splits, THREADS, block_sum_bytes(THREADS, 1), (channels,)), partials


def bias_gradient_plan(case: Case) -> Plan:
    """By itself: what follows a weight gradient of cuDNN's."""
    launch, partials = _bias_gradient_of_planes(case) if "dy" in case.planes else bias_gradient(case, 0)
    return Plan((launch, *adding_up(case, NO_PARTIALS, partials)), partials.end_bytes)


def idle_plan(device: Device, duration_ns: int = 0) -> Plan:
    """Given a duration, it writes to `longest_gap_ns`."""
    watch = Watch(longest_gap_ns=Pointer("longest_gap_ns") if duration_ns else 0, duration_ns=duration_ns)
    return Plan((Launch(Binary.of(Watch.source, device.arch, "f32"), 1, 1, 0, (watch,)),))
