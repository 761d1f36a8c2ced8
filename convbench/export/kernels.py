"""A binary as source text that can share a file with others."""

import re

from convbench.cuda.compiler import given_header
from convbench.plan.launch import Binary
from convbench.plan.sources import GIVEN_HEADER, INCLUDE, sources_of


def kernel_text(binary: Binary, namespace: str) -> str:
    """Each header stands where it is first included. All is inside the namespace, and no macro outlives it."""
    pending = {GIVEN_HEADER: given_header(binary), **sources_of(binary.source)}

    def inlined(path: str) -> str:
        if path not in pending:
            return ""
        text = pending.pop(path).replace("#pragma once\n", "").replace('extern "C" ', "")
        return f"// ---- {path}\n\n" + INCLUDE.sub(lambda line: inlined(line[1]), text)

    body = inlined(binary.source)
    macros = dict.fromkeys(re.findall(r"^#define (\w+)", body, re.MULTILINE))
    return "\n".join([f"namespace {namespace} {{", body, *(f"#undef {name}" for name in macros), "}"])
