"""A call that is ready for any arrays of given signatures: its launches, and the copies around them."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial

from convbench.algorithms.launch import Plan, Tensors
from convbench.cuda.compiler import SpillError
from convbench.cuda.launcher import Launcher
from convbench.errors import InputError
from convbench.library.arrays.base import Array, Arrays
from convbench.library.views import View, share_memory
from convbench.problem import Axes

CALLS_KEPT = 4096  # by `conv`, and by `matmul`
_Y = Tensors._fields.index("y")


def first_that_builds(plans: Iterable[Plan], ordinal: int) -> Launcher:
    failure: Exception = InputError("the problem is too large for any kernel's grid")
    for plan in plans:
        try:
            return Launcher(plan, ordinal)
        except SpillError as error:
            failure = error
    raise failure


class Call:
    """Tensors are named and ordered as in `Tensors`. A call changes nothing here, so threads may share it."""

    def __init__(self, arrays: Arrays, result: View, launcher: Launcher | None, copies: Mapping[str, Axes]) -> None:
        """`copies` gives the shape of a dense stand-in for each tensor that the kernel cannot use in place.

        With no launcher there is nothing to sum: the result is empty, or all zeros.
        """
        self._arrays, self._shape, self._ordinal = arrays, result.shape, result.ordinal
        self._launch = launcher and launcher.__call__  # a bound method is quicker to call than an object
        self._copies = {Tensors._fields.index(name): shape for name, shape in copies.items()}
        self._workspace_bytes = launcher.workspace_bytes if launcher else 0
        self._guards: list[tuple[int, int, int, Callable[[int], bool]]] = []

    def guard(self, out: View, inputs: Mapping[str, View]) -> None:
        """Have each call check that `out` lies apart from these."""
        out_low, out_high = out.span_bytes
        for name, view in inputs.items():
            low, high = view.span_bytes
            overlaps = lru_cache(maxsize=64)(partial(share_memory, out, view))  # for when the spans meet
            self._guards.append((Tensors._fields.index(name), out_low - high, out_high - low, overlaps))

    def run(self, x: Array, w: Array, bias: Array, out: Array, addresses: list[int]) -> Array:
        """Gives the result. `addresses` has 0 for what is absent."""
        arrays, launch = self._arrays, self._launch
        if launch is None:
            return arrays.zeros(x, self._shape) if out is None else out
        if out is None:
            out = arrays.empty(x, self._shape)
            addresses[_Y] = arrays.address(out)
        elif self._guards:
            y = addresses[_Y]
            for tensor, below, above, overlaps in self._guards:
                if below < addresses[tensor] - y < above and overlaps(addresses[tensor] - y):
                    raise InputError(f"out overlaps {Tensors._fields[tensor]}: a convolution cannot run in place")
            arrays.written(out)
        copies = self._stand_ins((x, w, bias), addresses) if self._copies else None
        if self._workspace_bytes:
            addresses[-1], _owner = arrays.workspace(x, self._workspace_bytes)
        launch(tuple(addresses), arrays.stream(self._ordinal))
        if copies and _Y in copies:
            arrays.copy(out, copies[_Y])
        return out

    def _stand_ins(self, inputs: tuple[Array, ...], addresses: list[int]) -> dict[int, Array]:
        """Those of the inputs are filled. Their addresses replace the tensors' own."""
        arrays, copies = self._arrays, {}
        for tensor, shape in self._copies.items():
            copies[tensor] = arrays.temporary(inputs[0], shape)
            addresses[tensor] = arrays.address(copies[tensor])
            if tensor != _Y:
                arrays.copy(copies[tensor], inputs[tensor])
        return copies
