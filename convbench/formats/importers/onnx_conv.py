"""One ONNX `Conv` or `ConvTranspose` node as a problem."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from onnx import NodeProto, TensorProto

from convbench.formats.importers.imported import Unsupported
from convbench.formats.importers.onnx_dataflow import Dataflow, attributes, operator
from convbench.formats.importers.onnx_shapes import static
from convbench.problem import Axes, Problem, ProblemError

CONVOLUTIONS = ("Conv", "ConvTranspose")
UNKNOWN_SHAPE = "shape inference cannot tell the shape of its input or weight"

_DTYPES: dict[int, str] = {TensorProto.FLOAT: "f32", TensorProto.FLOAT16: "f16", TensorProto.BFLOAT16: "bf16"}
_SAME = ("SAME_UPPER", "SAME_LOWER")


def node_problem(node: NodeProto, name: str, flow: Dataflow) -> Problem:
    x_name, w_name, bias_name = [*node.input, "", "", ""][:3]
    (element_type, x_shape), (_, w_shape) = flow.tensor(x_name), flow.tensor(w_name)
    x, w = static(x_shape), static(w_shape)
    if x is None or w is None:
        raise Unsupported(UNKNOWN_SHAPE)
    if element_type not in _DTYPES:
        raise Unsupported(f"{TensorProto.DataType.Name(element_type).lower()} data")
    settings = attributes(node)
    groups, transposed = settings.get("group", 1), operator(node) == "ConvTranspose"
    if len(x) < 3 or len(x) != len(w) or x[1] != (w[0] if transposed else w[1] * groups):
        raise Unsupported(f"the input {list(x)} does not fit the weight {list(w)} in {groups} groups")
    auto_pad = settings.get("auto_pad", b"").decode(errors="replace") or "NOTSET"
    if auto_pad not in ("NOTSET", "VALID", *_SAME):
        raise Unsupported(f"unknown auto_pad {auto_pad!r}")
    fields = {
        "name": name,
        "dtype": _DTYPES[element_type],
        "batch": x[0],
        "in_channels": x[1],
        "out_channels": w[1] * groups if transposed else w[0],
        "size": x[2:],
        "kernel": w[2:],
        "stride": settings.get("strides") or 1,
        "dilation": settings.get("dilations") or 1,
        "groups": groups,
        "bias": bool(bias_name),
        "layout": "channels_first",  # ONNX defines both operators so, for the weights too
    }
    return (_transposed if transposed else _plain)(fields, settings, auto_pad)


def _stated_padding(settings: Mapping[str, Any], auto_pad: str) -> dict[str, Any]:
    """`pads` holds every axis's start, then every axis's end."""
    pads = settings.get("pads", []) if auto_pad == "NOTSET" else []
    return {"padding": pads[: len(pads) // 2] or 0, "padding_end": pads[len(pads) // 2 :] or 0}


def _plain(fields: Mapping[str, Any], settings: Mapping[str, Any], auto_pad: str) -> Problem:
    if auto_pad not in _SAME:
        return Problem(**fields, **_stated_padding(settings, auto_pad))
    problem = Problem(**fields, padding="same")
    if auto_pad == "SAME_LOWER":  # the odd element goes first
        return replace(problem, padding=problem.padding_end, padding_end=problem.padding)
    return problem


def _transposed(fields: Mapping[str, Any], settings: Mapping[str, Any], auto_pad: str) -> Problem:
    uncut = Problem(**fields, transposed=True, output_padding=settings.get("output_padding") or 0)
    if shape := settings.get("output_shape"):
        if len(shape) not in (uncut.rank, uncut.rank + 2):  # ONNX Runtime takes the batch and channels too
            raise Unsupported(f"output_shape {shape} is not of {uncut.rank} axes")
        return _with_out_size(uncut, tuple(shape[-uncut.rank :]), auto_pad)
    if auto_pad in _SAME:
        # ONNX's shape inference and ONNX Runtime only ever cut, so a filter narrower than its stride gives less.
        axes = zip(uncut.size, uncut.stride, uncut.out_size, strict=True)
        return _with_out_size(uncut, tuple(min(extent * step, whole) for extent, step, whole in axes), auto_pad)
    return replace(uncut, **_stated_padding(settings, auto_pad))


def _with_out_size(uncut: Problem, out_size: Axes, auto_pad: str) -> Problem:
    """A surplus is cut from both ends, and what is lacking is added at the end."""
    surpluses = [whole - wanted for whole, wanted in zip(uncut.out_size, out_size, strict=True)]
    smaller = tuple(max(0, surplus) // 2 for surplus in surpluses)
    larger = tuple((max(0, surplus) + 1) // 2 for surplus in surpluses)
    start, end = (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)
    added = tuple(extra + max(0, -surplus) for extra, surplus in zip(uncut.output_padding, surpluses, strict=True))
    try:
        return replace(uncut, padding=start, padding_end=end, output_padding=added)
    except ProblemError as error:
        raise Unsupported(f"output_shape {list(out_size)} does not fit the input: {error}") from error
