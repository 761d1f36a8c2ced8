"""A call that is ready for any arrays of given signatures: its launches, and the copies around them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from convbench.cuda.compiler import SpillError
from convbench.cuda.launcher import Launcher
from convbench.errors import InputError
from convbench.library.arrays.base import Array, Arrays
from convbench.library.views import View, overlap_unevenly, share_memory
from convbench.plan.launch import WORKSPACE, Plan
from convbench.problem import Axes

CALLS_KEPT = 4096  # of convolutions, and of `matmul`


def first_that_builds(plans: Iterable[Plan], ordinal: int, operands: Iterable[str]) -> Launcher:
    """It takes the addresses of the operands with these roles, and then the workspace's if it has one."""
    failure: Exception = InputError("the problem is too large for any kernel's grid")
    roles = *operands, WORKSPACE
    for plan in plans:
        try:
            return Launcher(plan, ordinal, roles=roles)
        except SpillError as error:
            failure = error
    raise failure


class _Guard(NamedTuple):
    """Keeps a result off another array. A distance is from the result's address to the other's."""

    result: int
    other: int
    below_bytes: int  # their spans meet only at distances between these two
    above_bytes: int
    overlaps: Callable[[int], bool]
    message: str


class Call:
    """Threads may share it."""

    def __init__(
        self,
        arrays: Arrays,
        inputs: Sequence[str],
        results: Mapping[str, View],
        launcher: Launcher | None,
        copies: Mapping[str, Axes],
    ) -> None:
        """Operands go by their roles. The first result has the dtype of the first input, and a second one is f32.

        `copies` gives the shape of a dense stand-in for each operand that the kernel cannot use in place. With no
        launcher there is nothing to sum: the results are empty, or all zeros.
        """
        roles, (first, *second) = [*inputs, *results], results.values()
        self._arrays, self._inputs = arrays, len(inputs)
        self._shape, self._second_shape = first.shape, second[0].shape if second else None
        self._enqueue = launcher.enqueue if launcher else None
        self._stream, self._written = partial(arrays.stream, first.ordinal), arrays.written
        self._copies = {roles.index(role): shape for role, shape in copies.items()}
        self._workspace_bytes = launcher.workspace_bytes if launcher else 0
        self._guards: list[_Guard] = []
        self._known_apart: list[int] = []  # the last addresses that passed the guards

    def guard(self, arguments: Sequence[tuple[str, View]]) -> None:
        """Have each call check that every result lies apart from the other arrays, or is exactly the residual.

        `arguments` has the name and the view of each input, and then of each result.
        """
        for result in range(self._inputs, len(arguments)):
            out_name, out = arguments[result]
            out_low, out_high = out.span_bytes
            for other, (name, view) in enumerate(arguments[:result]):
                low, high = view.span_bytes
                test = overlap_unevenly if name == "residual" else share_memory
                cause = "it may only be exactly `out`" if name == "residual" else "a convolution cannot run in place"
                message = f"{out_name} overlaps {name}" + (f": {cause}" if other < self._inputs else "")
                overlaps = lru_cache(maxsize=64)(partial(test, out, view))
                self._guards.append(_Guard(result, other, out_low - high, out_high - low, overlaps, message))

    def run(self, given: tuple[Array, ...], addresses: list[int]) -> Any:
        """Gives the result or the pair. `given` has the inputs, and all results or none; `addresses` has theirs."""
        arrays, enqueue = self._arrays, self._enqueue
        results = given[self._inputs :]
        if not results:
            results = (arrays.empty(given[0], self._shape),)
            addresses.append(arrays.address(results[0]))
            if self._second_shape:
                results += (arrays.empty_f32(given[0], self._second_shape),)
                addresses.append(arrays.address(results[1]))
        elif self._guards:
            if addresses != self._known_apart:
                self._check_apart(addresses)
            if self._written:
                self._written(results)
        if enqueue is None:
            for result in results:
                arrays.clear(result)
        else:
            copies = self._stand_ins(given[: self._inputs] + results, addresses) if self._copies else None
            if self._workspace_bytes:
                workspace, _owner = arrays.workspace(given[0], self._workspace_bytes)
                addresses.append(workspace)
            enqueue(addresses, self._stream())
            if copies:
                for index, result in enumerate(results, self._inputs):
                    if index in copies:
                        arrays.copy(result, copies[index])
        return results if self._second_shape else results[0]

    def _check_apart(self, addresses: list[int]) -> None:
        for result, other, below_bytes, above_bytes, overlaps, message in self._guards:
            distance = addresses[other] - addresses[result]
            if below_bytes < distance < above_bytes and overlaps(distance):
                raise InputError(message)
        self._known_apart = addresses.copy()

    def _stand_ins(self, operands: Sequence[Array], addresses: list[int]) -> dict[int, Array]:
        """Those of the inputs are filled. Their addresses replace the operands' own."""
        arrays, copies = self._arrays, {}
        for index, shape in self._copies.items():
            copies[index] = arrays.temporary(operands[index], shape)
            addresses[index] = arrays.address(copies[index])
            if index < self._inputs:
                arrays.copy(copies[index], operands[index])
        return copies
