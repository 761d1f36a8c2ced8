"""The convolutions of an ONNX model as problems. Importing this module needs the onnx extra."""

import logging
from collections.abc import Mapping
from pathlib import Path

from convbench.errors import InputError, MissingExtraError

try:
    import onnx
    import onnx.inliner
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
except ImportError as error:
    raise MissingExtraError("onnx") from error

from convbench.formats.importers.imported import Imported, Skipped, Unsupported
from convbench.formats.importers.onnx_conv import CONVOLUTIONS, UNKNOWN_SHAPE, node_problem
from convbench.formats.importers.onnx_dataflow import Dataflow, operator
from convbench.formats.importers.onnx_epilogue import Epilogues
from convbench.formats.importers.onnx_shapes import (
    Shape,
    drop_weights,
    dynamic_inputs,
    fix_inputs,
    infer_shapes,
    static,
    subgraphs,
)
from convbench.problem import Axes, Problem, ProblemError

log = logging.getLogger("convbench")

_REASONS = {"ConvInteger": "8-bit", "QLinearConv": "8-bit", "DeformConv": "deformable"}


def import_onnx(
    path: Path, batch: int | None = None, shapes: Mapping[str, Axes] | None = None, bare: bool = False
) -> Imported:
    """`batch` sets the inputs' dynamic first axis, and `shapes` whole inputs by name. Weights are not needed.

    A problem includes the normalisation, residual and activation that follow its node, unless `bare` is set.
    """
    model = _load(path)
    try:
        drop_weights(model.graph)
        model = onnx.inliner.inline_local_functions(model)
        fix_inputs(model.graph, batch, shapes or {})
        model = infer_shapes(model)
        functions = {(function.domain, function.name) for function in model.functions}
        imported = Imported.of(_convolutions(Dataflow(model.graph), functions, bare))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise InputError(f"{path}: is not a valid ONNX model: {' '.join(str(error).split())}") from error
    dynamic = dynamic_inputs(model.graph)
    if dynamic and any(each.reason == UNKNOWN_SHAPE for each in imported.skipped):
        raise InputError(f"{path}: {_ask_for_shapes(dynamic)}")
    return imported


def _load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except DecodeError as error:
        raise InputError(f"{path}: is not an ONNX model, or is cut short") from error
    if not model.HasField("graph"):
        raise InputError(f"{path}: is not an ONNX model: it has no graph")
    return model


def _ask_for_shapes(dynamic: Mapping[str, Shape]) -> str:
    spelt = {name: f"{name}={','.join(map(str, shape))}" for name, shape in dynamic.items()}
    if all(len(shape) > 1 and static(shape[1:]) for shape in dynamic.values()):
        return f"the batch is dynamic ({'; '.join(spelt.values())}): give --batch N"
    return f"inputs are dynamic: give numbers in {' '.join(f'--shape {each}' for each in spelt.values())}"


def _convolutions(flow: Dataflow, functions: set[tuple[str, str]], bare: bool) -> list[Problem | Skipped]:
    found: list[Problem | Skipped] = []
    to_fold: list[tuple[int, Problem, str]] = []  # of this very graph: the place in `found`, the problem, its output
    dequantised = {name for node in flow.nodes if node.op_type == "DequantizeLinear" for name in node.output}
    for node in flow.nodes:
        name = node.name or next(iter(node.output), node.op_type)
        nested = [each for inner in subgraphs(node) for each in _convolutions(Dataflow(inner, flow), functions, bare)]
        if any(isinstance(each, Problem) for each in nested):
            log.warning("%s %s: counting each convolution once, however often it runs", node.op_type, name)
        found += nested
        if (node.domain, node.op_type) in functions:
            found.append(Skipped(name, "calls a function of another opset version, whose content was not read"))
        elif operator(node) in CONVOLUTIONS:
            try:
                if len(node.input) > 1 and dequantised.issuperset(node.input[:2]):
                    raise Unsupported("8-bit")
                problem = node_problem(node, name, flow)
                if node.output and not bare:
                    to_fold.append((len(found), problem, node.output[0]))
                found.append(problem)
            except (Unsupported, ProblemError) as error:
                found.append(Skipped(name, str(error)))
        elif "Conv" in node.op_type.replace("Convert", ""):
            found.append(Skipped(name, _REASONS.get(operator(node), f"{operator(node)} is not a plain Conv")))

    # Last to first, so that an Add of two convolutions goes to the later, which has the other's output to hand.
    epilogues = Epilogues(flow)
    for place, problem, output in reversed(to_fold):
        found[place] = epilogues.fold(problem, output)
    return found
