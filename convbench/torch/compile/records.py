"""The decisions on each graph, kept in the cache, since a graph that comes from Inductor's cache skips the pass."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from convbench.cache import CacheEntry
from convbench.problem import Problem
from convbench.torch.compile.report import CompileReport, Decision


def _decision(fields: dict[str, Any]) -> Decision:
    problem = fields.pop("problem")
    return Decision(problem=problem and Problem(**problem), fused=tuple(fields.pop("fused")), **fields)


class Record:
    """Of one of Dynamo's graphs. Its parts are those that Inductor compiles: forward, backward and any subgraphs.

    `identity` is drawn anew where the cache has no record. As a part of Inductor's key, it makes sure that a graph
    comes from there only if its decisions are known, and its binaries were built into the same cache folder.
    """

    def __init__(self, key: str) -> None:
        self._entry = CacheEntry("graphs", key)
        stored = json.loads(self._entry.read() or "{}")
        self.identity: str = stored.get("identity") or secrets.token_hex(16)
        self._parts = {name: list(map(_decision, part)) for name, part in stored.get("parts", {}).items()}
        if not stored:
            self._write()

    @property
    def decisions(self) -> list[Decision]:
        return [decision for part in self._parts.values() for decision in part]

    def note(self, part: str, decisions: Sequence[Decision]) -> None:
        self._parts[part] = list(decisions)
        self._write()

    def _write(self) -> None:
        parts = {name: list(map(asdict, part)) for name, part in self._parts.items()}
        self._entry.write(json.dumps({"identity": self.identity, "parts": parts}).encode())


in_this_process: dict[str, Record] = {}  # by key


def compile_report() -> CompileReport:
    """What `backend="convbench"` took, fused and left, in all graphs since the last `torch.compiler.reset()`.

    A graph is compiled by its first call, and its gradients by the first backward pass.
    """
    return CompileReport([decision for record in in_this_process.values() for decision in record.decisions])
