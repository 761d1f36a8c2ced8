"""The entry point that `torch.compile(model, backend="convbench")` finds."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch.fx import GraphModule

from convbench.cache import digest
from convbench.cuda.compiler import PACKAGE, kernel_hash, nvrtc_version
from convbench.cuda.driver import describe
from convbench.errors import InputError
from convbench.library import tables
from convbench.library.arrays.torch_private import JOINT_PASS, LAST_PASS, graph_pass_type, inductor_backend
from convbench.library.table import table_text
from convbench.torch.compile import records, traced_strides
from convbench.torch.compile.convolutions import BACKWARD
from convbench.torch.compile.decisions import sweep_for
from convbench.torch.compile.report import CompileReport
from convbench.torch.compile.rewrite import rewrite
from convbench.torch.settings import tf32_allowed

log = logging.getLogger("convbench")


class Pass(graph_pass_type()):  # type: ignore[misc]
    """Inductor has room for one pass in each place, so this first runs those that the program had put there."""

    def __init__(self, own: Callable[[Any], None], identity: str, given: Any) -> None:
        self._own, self._identity = own, identity
        self._earlier = list(given) if isinstance(given, list | tuple) else [given] if given else []

    def __call__(self, graph: Any) -> None:
        for each in (*self._earlier, self._own):
            each(graph)

    def __deepcopy__(self, _: object) -> "Pass":
        """Inductor copies its options, and all copies must work on one `Compilation`."""
        return self

    def uuid(self) -> str | None:
        """None keeps Inductor from caching, as an earlier pass with no identity would have."""
        earlier = [each.uuid() if isinstance(each, graph_pass_type()) else None for each in self._earlier]
        return digest(self._identity, earlier) if all(earlier) else None


class Compilation:
    """Of one of Dynamo's graphs. Inductor calls `survey` on its joint graph, and then `rewrite` on each part."""

    def __init__(self, record: records.Record, sweeps: bool) -> None:
        self._record, self._sweeps = record, sweeps
        self._saves_as_traced = False
        self._parts_seen: Counter[str] = Counter()

    def survey(self, graph: Any) -> None:
        self._saves_as_traced |= traced_strides.survey(graph)

    def rewrite(self, graph: Any) -> None:
        kind = "backward" if graph.find_nodes(op="call_function", target=BACKWARD) else "forward"
        if decisions := rewrite(graph, self._sweeps, self._saves_as_traced):
            self._parts_seen[kind] += 1
            self._record.note(f"{kind} {self._parts_seen[kind]}", decisions)
            log.info("%s", CompileReport(decisions))


@cache
def _version() -> str:
    files = sorted(path for pattern in ("**/*.py", "**/*.json") for path in PACKAGE.glob(pattern))
    return digest([path.read_bytes() for path in files], kernel_hash(), nvrtc_version(), torch.__version__)


def _tables(ordinal: int) -> object:
    sources = tables.sources(describe(ordinal))
    return describe(ordinal), [table_text(each.table) for each in sources if each.table is not tables.shipped_table()]


def _key(module: GraphModule, options: Mapping[str, Any]) -> str:
    """Covers what the decisions depend on. A dynamic size is in it as a symbol."""
    code = [each.code for each in module.modules() if isinstance(each, GraphModule)]
    values = (node.meta.get("example_value") for node in module.graph.nodes)
    tensors = [each for each in values if isinstance(each, torch.Tensor) and each.layout is torch.strided]
    specs = [(each.shape, each.dtype, each.device, each.requires_grad) for each in tensors]
    ordinals = sorted({each.device.index for each in tensors if each.is_cuda})
    return digest(_version(), code, specs, list(map(_tables, ordinals)), tf32_allowed(), options)


class Backend:
    __name__ = "convbench"

    def __call__(
        self,
        module: GraphModule,
        example_inputs: Any,
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        """`mode` and all options but `tune` are Inductor's."""
        options = dict(options or {})
        sweeps = options.pop("tune", False)
        if not isinstance(sweeps, bool):
            raise InputError(f"tune: expected True or False, got {sweeps!r}")
        inductor = inductor_backend(mode, options)
        settings = inductor.get_compiler_config()

        key = _key(module, {"tune": sweeps, "freezing": settings["freezing"]})
        record = records.in_this_process.setdefault(key, records.Record(key))
        if sweeps:  # a graph from Inductor's cache skips the pass, and still needs its table entries
            sweep_for(
                (each.problem, each.ordinal) for each in record.decisions if each.problem and each.ordinal is not None
            )
        compilation = Compilation(record, sweeps)
        for place, own in (JOINT_PASS, compilation.survey), (LAST_PASS, compilation.rewrite):
            inductor.config[place] = Pass(own, record.identity, inductor.config.get(place) or settings.get(place))
        return inductor(module, example_inputs)

    def reset(self) -> None:
        """Called by `torch.compiler.reset`."""
        records.in_this_process.clear()
        inductor_backend("reduce-overhead", None).reset()


backend = Backend()
