"""Right before fast: all that a candidate writes, against the expected sums."""

import ctypes
from collections.abc import Container
from typing import Any, NamedTuple

import cupy as cp
import numpy as np

from convbench.algorithms.instruments.plans import Findings, verify_plan
from convbench.bench.buffers import GUARD_BYTES, NAN_BYTE, Buffers, fill_with_nan
from convbench.bench.job import Announce, Label
from convbench.bench.reference.bounds import bound, lenient_bound
from convbench.bench.reference.expected import Expected
from convbench.bench.reference.slabs import Part
from convbench.bench.reference.twin import Twin
from convbench.bench.timing.timer import eager_us
from convbench.cuda.launcher import Launcher, Run
from convbench.errors import PluginError
from convbench.plan.case import Case
from convbench.problem import Operand


class Checked(NamedTuple):
    error: float  # the worst element's, as a share of its bound
    fault: str  # empty if the output is right
    time_us: float  # of this one launch


class Validator:
    """Checks what is computed from the first buffer set."""

    def __init__(self, case: Case, buffers: Buffers, announce: Announce, barred: Container[Label]) -> None:
        self._buffers, self._twin, self._stream = buffers, Twin(case, buffers), cp.cuda.get_current_stream()
        self._case, self._problem = self._twin.case, self._twin.case.problem
        self._expected = Expected(self._case, self._twin.buffers, announce, barred)
        self._written = [operand for operand in case.problem.operands if operand.written]
        self._findings_type = type(Findings.unused().packed())
        self._findings = cp.empty(ctypes.sizeof(self._findings_type), np.uint8)
        self._verifiers = {
            (part, leniently): self._verifier(operand, part.outputs, _guard(operand), leniently)
            for operand in self._written
            for part in self._parts(operand)
            for leniently in (False, True)
        }

    def _parts(self, operand: Operand) -> list[Part]:
        return [part for part in self._expected.parts if part.role == operand.role]

    def _verifier(self, operand: Operand, outputs: range, guard: int, leniently: bool) -> Launcher:
        allowed = (lenient_bound if leniently else bound)(self._problem, operand.role)
        plan = verify_plan(self._case, outputs, guard, *allowed, operand.role)
        return Launcher(plan, cp.cuda.Device().id, dependent=False)

    @property
    def note(self) -> str:
        return self._expected.note

    def require_inputs_kept(self, run: Run) -> None:
        """For a plug-in, before its check. With an input changed, no later check on these buffers would hold."""
        before = self._buffers.input_checksums()
        run(self._buffers.sets[0], self._stream.ptr)
        if changed := [role for role, checksum in self._buffers.input_checksums().items() if checksum != before[role]]:
            raise PluginError(f"it writes to {' and '.join(changed)}")

    def check(self, run: Run, workspace_bytes: int = 0, leniently: bool = False) -> Checked:
        buffers = self._buffers
        for operand in self._written:
            fill_with_nan(buffers.operands[operand.role].guarded)
        fill_with_nan(buffers.workspace)
        time_us = eager_us(run, buffers.sets[0])
        for operand in self._written:
            self._twin.update(operand)
        errors, faults = zip(*(self._compare(operand, leniently) for operand in self._written), strict=True)
        fault = "; ".join(filter(None, faults))
        if workspace_bytes and np.any(buffers.workspace[workspace_bytes:][:GUARD_BYTES].get() != NAN_BYTE):
            fault = "it writes past the end of its workspace"
        return Checked(max(errors), fault, time_us)

    def _compare(self, operand: Operand, leniently: bool) -> tuple[float, str]:
        """The worst error, and the fault if there is one."""
        expected, parts = self._expected, self._parts(operand)
        self._findings.data.memset_async(0, self._findings.nbytes)
        for part in parts:
            self._verify(self._verifiers[part, leniently], expected.sums(part))
        findings = self._read_findings()
        error = float(np.uint32(findings.worst).view(np.float32))
        if not findings.last_wrong:
            return error, ""

        index = findings.last_wrong - 1 - _guard(operand)
        holder = next((part for part in parts if index in part.outputs), None)
        if holder is None:
            return error, f"it writes {'before the start' if index < 0 else 'past the end'} of {operand.role}"
        sums, in_part = expected.sums(holder), index - holder.first
        if not expected.note and not expected.holds(holder, sums, [in_part]):
            expected.distrust_cudnn()
            return self._compare(operand, leniently)
        return error, self._describe(operand, index, sums[in_part:])

    def _verify(self, verifier: Launcher, sums: Any) -> None:
        own = {"expected": sums.data.ptr, "findings": self._findings.data.ptr}
        verifier.run({**self._twin.buffers.sets[0], **own}, self._stream.ptr)

    def _read_findings(self) -> Any:
        return self._findings_type.from_buffer_copy(self._findings.get())

    def _describe(self, operand: Operand, index: int, sums_from_there: Any) -> str:
        self._verify(self._verifier(operand, range(index, index + 1), 0, leniently=False), sums_from_there)
        place = ", ".join(map(str, np.unravel_index(index, operand.shape)))
        found = float(self._twin.buffers.operands[operand.role].first[index : index + 1].get()[0])
        return f"{operand.role}[{place}] is {found:.6g}, not {self._read_findings().expected:.6g}"


def _guard(operand: Operand) -> int:
    """The elements of a guard band."""
    return GUARD_BYTES // operand.element_bytes
