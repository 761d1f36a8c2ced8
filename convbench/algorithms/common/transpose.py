"""Launches around a kernel's own, for the planes that it cannot use as they lie: see kernels/common/transpose.cu."""

from collections.abc import Sequence
from dataclasses import replace
from math import gcd
from typing import NamedTuple

from convbench.algorithms.common.occupancy import shared_budget_bytes
from convbench.plan.case import Case, require
from convbench.plan.launch import WORKSPACE, Binary, Launch, Plan
from convbench.plan.sizes import CHUNK_BYTES, PLACEMENT_BYTES, ceil_div, round_up
from convbench.plan.structs import Pointer, Struct, StructType
from convbench.problem import Operand

SOURCE = "common/transpose.cu"
THREADS = 256
LEAST_TILE_BYTES, MOST_TILE_BYTES = 4 << 10, 16 << 10
TILES_AN_SM = 4  # a small tensor is cut into so many, to have all its loads in flight at once
WHOLE_ROW_BYTES = 512  # a source's rows up to this long are not cut
LINE_BYTES = 128

Matrices = StructType(SOURCE, "Matrices")


class Side(NamedTuple):
    """The source or the target: matrices whose rows are `length` elements long."""

    pointer: Pointer
    length: int
    pitch: int
    matrix_pitch: int
    alignment_bytes: int = CHUNK_BYTES

    def vector(self, element_bytes: int, tile_length: int, rows: int) -> int:
        is_one_run = tile_length == self.length == self.pitch
        multiples = (rows * self.length,) if is_one_run else (self.pitch, self.length, tile_length)
        return gcd(max(1, self.alignment_bytes // element_bytes), self.matrix_pitch, *multiples)


Transposition = tuple[int, Side, Side]  # so many matrices, from a source to a target


def _tile(case: Case, count: int, rows: int, columns: int) -> tuple[int, int]:
    """Its rows and columns. Each is all of them, or a multiple of 8."""
    share_bytes = count * rows * columns * case.element_bytes // (TILES_AN_SM * case.device.sms)
    elements = min(MOST_TILE_BYTES, max(LEAST_TILE_BYTES, share_bytes)) // case.element_bytes
    line = LINE_BYTES // case.element_bytes
    if columns * case.element_bytes <= WHOLE_ROW_BYTES:
        return min(rows, elements // columns // line * line or line // 2), columns
    tile_rows = rows if rows < 2 * line else line
    return tile_rows, min(columns, max(1, elements // tile_rows // line) * line)


def _matrices(case: Case, count: int, source: Side, target: Side) -> Struct:
    rows, columns = target.length, source.length
    tile_rows, tile_columns = _tile(case, count, rows, columns)
    tiles_down, tiles_across = ceil_div(rows, tile_rows), ceil_div(columns, tile_columns)
    line = LINE_BYTES // case.element_bytes
    return Matrices(
        source=source.pointer,
        target=target.pointer,
        source_pitch=source.pitch,
        target_pitch=target.pitch,
        source_matrix_pitch=source.matrix_pitch,
        target_matrix_pitch=target.matrix_pitch,
        rows=rows,
        columns=columns,
        tile_rows=tile_rows,
        tile_columns=tile_columns,
        band_rows=tile_rows if tile_rows % line else line,
        tiles_down=tiles_down,
        tiles_across=tiles_across,
        octet_padding=0 if 8 * tile_columns // case.per_chunk % 2 else case.per_chunk,
        load_vector=source.vector(case.element_bytes, tile_columns, rows),
        store_vector=target.vector(case.element_bytes, tile_rows, columns),
        tiles=count * tiles_down * tiles_across,
    )


def _between(case: Case, operand: Operand, copy: Pointer) -> Transposition:
    """From an input to its channels-last copy, or from that of a result to the result."""
    (count, *_, channels), planes = operand.shape, case.planes[operand.role]
    require(planes.pixels < 2**31, "it counts the pixels of a plane in 31 bits")
    own = Side(Pointer(operand.role), planes.pixels, planes.channel_pitch, planes.image_pitch, planes.alignment_bytes)
    copied = Side(copy, channels, channels, channels * planes.pixels)
    return (count, copied, own) if operand.written else (count, own, copied)


def _shared_elements(matrices: Struct) -> int:
    rows, columns, padding = (matrices.fields[name] for name in ("tile_rows", "tile_columns", "octet_padding"))
    return rows * columns + ceil_div(rows, 8) * padding


def transposing(case: Case, transpositions: Sequence[Transposition]) -> tuple[Launch, ...]:
    """One launch for all, if there are any."""
    tensors = [_matrices(case, *each) for each in transpositions]
    if not tensors:
        return ()
    binary = Binary.of(SOURCE, case.device.arch, "f16" if case.element_bytes == 2 else "f32", THREADS=THREADS)
    blocks, shared_elements = sum(each.fields["tiles"] for each in tensors), max(map(_shared_elements, tensors))
    arguments = (*tensors, Matrices.unused(), Matrices.unused())[:3]
    return (Launch(binary, blocks, THREADS, shared_elements * case.element_bytes, arguments),)


def transposing_weights(case: Case, copy: Pointer) -> tuple[Launch, ...]:
    """Of a scatter, each group's from [input][tap][output] to [tap][output][input]."""
    inputs, others = case.group_in, case.filter_taps * case.group_out
    require(others < 2**31, "it counts the weights of an input channel in 31 bits")
    own = Side(case.w, others, others, inputs * others, case.layout["w"].alignment_bytes)
    return transposing(case, [(case.problem.groups, own, Side(copy, inputs, inputs, inputs * others))])


def _spread_out(case: Case, launch: Launch) -> Launch:
    """Keeps the blocks of a small grid from sharing an SM, by asking for over half the shared memory.

    Under dependent launch they would all go to the SMs that the transpose leaves first.
    """
    if launch.shared_bytes and launch.blocks <= case.device.sms:
        return replace(launch, shared_bytes=max(launch.shared_bytes, shared_budget_bytes(case.device, 2) + CHUNK_BYTES))
    return launch


def with_transposes(plan: Plan, case: Case, operands: Sequence[Operand]) -> Plan:
    """The plan, run on channels-last copies of these operands, which follow its own workspace."""
    if not operands:
        return plan
    copies, workspace_bytes = {}, plan.workspace_bytes
    for operand in operands:
        copies[operand.role] = Pointer(WORKSPACE, round_up(workspace_bytes, PLACEMENT_BYTES))
        workspace_bytes = copies[operand.role].offset_bytes + operand.elements * operand.element_bytes
    before, after = (
        transposing(case, [_between(case, each, copies[each.role]) for each in operands if each.written == written])
        for written in (False, True)
    )
    launches = [launch.redirected(copies) for launch in plan.launches]
    if before:
        first = next(index for index, launch in enumerate(launches) if launch.binary.source != SOURCE)
        launches[first] = _spread_out(case, launches[first])
    return Plan((*before, *launches, *after), workspace_bytes)
