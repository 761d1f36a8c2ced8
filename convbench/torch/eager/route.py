"""How convbench computes one kind of call of a layer, and the plain data that a pickle holds of that."""

import json
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch

from convbench.library.arguments import Options, named_arrays
from convbench.library.arrays.base import Signatures
from convbench.library.call import Call
from convbench.library.conv import new_call
from convbench.library.repertoire import choice_for
from convbench.library.table import Table, table_of_document, table_text
from convbench.plan.case import Case
from convbench.plan.launch import Plan
from convbench.problem import Axes
from convbench.torch.eager.tensors import ARRAYS, blank, dense_layout_of, strides_by_layout
from convbench.torch.settings import Signature, TensorSpec, uses_tf32

ATTRIBUTE_KEYS = ("stride", "padding", "dilation", "groups", "padding_mode", "output_padding")  # the last if transposed
OPTION_KEYS = ("stride", "padding", "padding_end", "dilation", "groups", "transposed", "output_padding")


class Tuning(NamedTuple):
    """The table entries that a route's kernels come from, if any, and the name of the GPU on which it was timed."""

    gpu: str
    table: Table

    def joined(self, other: "Tuning | None") -> "Tuning":
        own, others = self.table.devices, other.table.devices if other else {}
        return Tuning(self.gpu, Table({name: [*own.get(name, ()), *others.get(name, ())] for name in {*own, *others}}))


def _plans(varies: bool, case: Case) -> list[Plan]:
    """That a route exists says that its layer has a binary for it. If its tensors lie unusually, it gets one more."""
    choice = choice_for(case, varies) or choice_for(case, varies=False)
    return [choice.plan] if choice else []


@dataclass(eq=False)
class Route:
    """For the calls of one signature. The result lies in memory as PyTorch's did."""

    signature: Signature
    y_shape: Axes
    y_strides: Axes
    dtype: Any  # of the result
    options: Options  # those of OPTION_KEYS
    tuning: Tuning
    # The directions that convbench computes. Each has the least share of this size at which it should still win.
    wins: dict[str, float]
    varies: bool = False  # it was not timed, but follows from a route for another size
    casts: bool = field(init=False)
    y_layout: str | None = field(init=False)
    _call: Call | None = field(init=False, default=None)
    _gradient_calls: dict[Signatures, Call] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.casts = any(TensorSpec(*each).dtype != self.dtype for each in self.signature[:3] if each)
        self.y_layout = dense_layout_of(self.y_shape, self.y_strides)

    @property
    def device(self) -> Any:
        return TensorSpec(*self.signature[0]).device

    @property
    def used(self) -> bool:
        return self._call is not None

    def _new_call(self, x: Any, signatures: Signatures, **fields: Any) -> Call:
        """A layer mostly meets the same addresses in each pass. In a call of its own they need no writing."""
        tf32 = uses_tf32(x.dtype, x.shape[1], self.options.groups, self.options.transposed)
        return new_call(ARRAYS, signatures, self.options._replace(tf32=tf32, **fields), partial(_plans, self.varies))

    def compute(self, x: Any, w: Any, bias: Any) -> Any:
        y = blank(x, self.y_shape, self.y_strides)
        if self._call is None:
            self._call = self._new_call(x, ARRAYS.read(*named_arrays(x, w, bias, y))[1])
        if bias is None:
            return self._call.run((x, w, y), [x.data_ptr(), w.data_ptr(), y.data_ptr()])
        return self._call.run((x, w, bias, y), [x.data_ptr(), w.data_ptr(), bias.data_ptr(), y.data_ptr()])

    def gradient(self, direction: str, dy: Any, x: Any, w: Any) -> Any:
        """As in PyTorch, dx has the layout of y. dw has that of w, which saves the optimiser a copy."""
        if direction == "dgrad":
            shape = tuple(x.shape)
            dx = blank(x, shape, strides_by_layout(shape)[self.y_layout or "channels_first"])
            names, given = ("dy", "w", "out"), (dy, w, dx)
        else:
            names, given = ("x", "dy", "out"), (x, dy, torch.empty_like(w))
        addresses, signatures = ARRAYS.read(names, given)
        if signatures not in self._gradient_calls:
            extents = {"size": tuple(x.shape[2:]), "kernel": tuple(w.shape[2:])}
            self._gradient_calls[signatures] = self._new_call(x, signatures, direction=direction, **extents)
        return self._gradient_calls[signatures].run(given, addresses)

    def to_data(self) -> dict[str, Any]:
        """Python's own types only. Pickles hold this, so `from_data` must go on reading it."""
        x, w, bias, attributes, cast, tf32 = self.signature
        return {
            "x": _spec_data(*x),
            "w": _spec_data(*w),
            "bias": bias and _spec_data(*bias),
            "y": _spec_data(self.y_shape, self.y_strides, self.dtype, self.device),
            "layer": dict(zip(ATTRIBUTE_KEYS, attributes, strict=False)),
            "autocast": cast and _dtype_name(cast),
            "tf32": tf32,
            "options": {key: getattr(self.options, key) for key in OPTION_KEYS},
            "gpu": self.tuning.gpu,
            "table": table_text(self.tuning.table),
            "wins": dict(self.wins),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Route":
        x, w, bias, y = (data[name] and _spec(**data[name]) for name in ("x", "w", "bias", "y"))
        attributes = tuple(data["layer"][key] for key in ATTRIBUTE_KEYS if key in data["layer"])
        cast = data["autocast"] and getattr(torch, data["autocast"])
        signature, (y_shape, y_strides, dtype, _) = (x, w, bias, attributes, cast, data["tf32"]), y
        tuning = Tuning(data["gpu"], table_of_document(json.loads(data["table"])))
        options, wins = Options(**data["options"], tf32=False), dict(data.get("wins", {"forward": 0.0}))
        return cls(signature, tuple(y_shape), y_strides, dtype, options, tuning, wins)


def _dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _spec_data(shape: Axes, strides: Axes, dtype: Any, device: Any) -> dict[str, Any]:
    return {"shape": tuple(shape), "strides": strides, "dtype": _dtype_name(dtype), "device": str(device)}


def _spec(shape: Axes, strides: Axes, dtype: str, device: str) -> tuple[Any, ...]:
    """As a signature has it."""
    return torch.Size(shape), strides, getattr(torch, dtype), torch.device(device)
