"""The two files of each problem: NAME.h, and NAME.cu."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from textwrap import wrap
from typing import Any

import jinja2

from convbench.algorithms import Candidate
from convbench.analysis.text import label, plain
from convbench.export.arguments import declaration
from convbench.export.kernels import kernel_text
from convbench.plan.case import Case
from convbench.plan.launch import Launch
from convbench.plan.layout import Layout
from convbench.plan.sizes import CHUNK_BYTES, PLACEMENT_BYTES
from convbench.problem import Operand, Problem

MAX_NAME = 160  # so that a file's name stays within 255 bytes
TYPE_NAMES = {"f16": "half", "bf16": "bfloat16", "f32": "float", "tf32": "float"}


def _identifier(text: str) -> str:
    return "_".join(["convbench", *re.findall(r"[a-z0-9]+", text.lower())])[:MAX_NAME]


def function_names(problems: Sequence[Problem]) -> list[str]:
    """From their own names. Where those would clash, from their shapes too, which differ."""
    short = [_identifier(label(problem)) for problem in problems]
    counts = Counter(short)
    return [
        name if counts[name] == 1 else _identifier(f"{problem.name[: MAX_NAME // 8]} {problem.summary}")
        for problem, name in zip(problems, short, strict=True)
    ]


def _in_memory(operand: Operand, layout: Layout) -> str:
    """Such as `half[8][56][56][64]`."""
    outer, *others = operand.shape
    if others and layout[operand.role].strides[-1] > 1:
        others.insert(0, others.pop())
    return TYPE_NAMES[operand.dtype] + "".join(f"[{extent}]" for extent in (outer, *others))


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader(__package__, "")
    environment = jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["folded"] = lambda line: "\n        ".join(wrap(line, 112, break_long_words=False))
    return environment


def _launch_fields(launch: Launch, namespace: str) -> dict[str, Any]:
    arguments = {f"argument_{index}": argument for index, argument in enumerate(launch.arguments)}
    return {
        "launch": launch,
        "namespace": namespace,
        "text": kernel_text(launch.binary, namespace),
        "names": list(arguments),
        "statements": [line for name, argument in arguments.items() for line in declaration(name, argument, "kernel")],
    }


def files_of(name: str, case: Case, candidate: Candidate) -> dict[str, str]:
    """Their texts, by their names."""
    plan = candidate.plan(case)
    fields = {
        "name": name,
        # A user's name must not end the comment that it stands in.
        "title": re.sub(r"[*\\]", "_", plain(case.problem.name)),
        "problem": case.problem,
        "device": case.device,
        "candidate": candidate,
        "plan": plan,
        "launches": [_launch_fields(launch, f"{name}_{number}") for number, launch in enumerate(plan.launches)],
        "arch": max(launch.binary.arch.removeprefix("sm_") for launch in plan.launches),
        "operands": [(operand, _in_memory(operand, case.layout)) for operand in case.operands],
        "operand_alignment": CHUNK_BYTES,
        "workspace_alignment": PLACEMENT_BYTES,
    }
    return {f"{name}.{kind}": _templates().get_template(f"plan.{kind}.jinja").render(fields) for kind in ("h", "cu")}
