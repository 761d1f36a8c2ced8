"""The arguments of cutlass_profiler as problems: its lists and ranges multiply."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from convbench.formats.fields import MAX_PROBLEMS, closest, parse_whole
from convbench.formats.importers.imported import Unsupported
from convbench.formats.importers.layouts import Note, in_stated_layout
from convbench.problem import ELEMENT_BYTES, Problem, ProblemError

# By the flag of an input extent, those of the filter's and the output's.
_AXES = {"d": ("t", "z"), "h": ("r", "p"), "w": ("s", "q")}
_STEPS = [f"{stem}_{axis}" for stem in ("pad", "stride", "dilation") for axis in _AXES]
_COMMON_DEFAULTS = dict.fromkeys(("n", "g", *_STEPS), 1) | dict.fromkeys("trs", 3)
_DEFAULTS = {
    "conv2d": _COMMON_DEFAULTS | {"h": 16, "w": 16, "c": 64, "k": 64},
    "conv3d": _COMMON_DEFAULTS | {"d": 8, "h": 14, "w": 14, "c": 32, "k": 32},
}
# By --conv_kind, the flags that may give the dtype. The tensors that it reads come first: what it writes may be wider.
_DTYPE_FLAGS = {
    "fprop": ("activation", "filter"),
    "dgrad": ("filter", "output", "activation"),
    "wgrad": ("activation", "output", "filter"),
}
_TENSORS = {"activation": "input", "output": "output", "filter": "filter"}  # by flag, whose value is dtype[:layout]
_ANY = re.compile(r"(?<![^:,])(?:\*|unknown)(?![^:,])")  # as a whole dtype or layout
_SHAPE_FLAGS = (*"ndhwcktrszpqg", *_STEPS)
_NAMES = {
    **{name: name for name in (*_SHAPE_FLAGS, "operation", *_TENSORS, "conv_kind", "kernels")},
    **{
        f"{tensor}_{n}": n
        for tensor, names in (("input", "ndhwc"), ("filter", "ktrs"), ("output", "zpq"))
        for n in names
    },
    "groups": "g",
}


class _Tensor(NamedTuple):
    """What a command leaves open is empty. With no layout at all, the profiler's float kernels are channels last."""

    role: str
    dtype: str
    layout: str


def cutlass_problems(words: Sequence[str], layout: str | None) -> Iterator[Problem | Note | str]:
    """Each problem, or the reason why a combination of values gives none. A `layout` replaces the command's."""
    flags, faults = _flags(words)
    operation = _operation(flags)  # first, since another operation has other flags
    if faults:
        raise Unsupported(faults[0])
    tensors = {kind: _tensors(flags, kind) for kind in _kinds(flags)}
    sweeps = {name: _numbers(name, flags[name]) for name in _SHAPE_FLAGS if name in flags}
    combinations = sum(prod(map(len, lists)) for lists in tensors.values())
    if (total := combinations * prod(map(len, sweeps.values()))) > MAX_PROBLEMS:
        raise Unsupported(f"expands to {total:,} problems; the limit is {MAX_PROBLEMS:,}")
    for kind, lists in tensors.items():
        for chosen in product(*lists):
            dtype = chosen[0].dtype or "f16"
            if dtype not in ELEMENT_BYTES:
                yield f"{dtype} data is not one of {', '.join(ELEMENT_BYTES)}"
                continue
            stated = {tensor.role: tensor.layout for tensor in chosen}
            for values in product(*sweeps.values()):
                numbers = _DEFAULTS[operation] | dict(zip(sweeps, values, strict=True))
                try:
                    problem = _problem(kind, dtype, "dhw" if operation == "conv3d" else "hw", numbers)
                    problem, notes = in_stated_layout(problem, stated, layout)
                    yield problem
                    yield from notes
                except (Unsupported, ProblemError) as error:
                    yield str(error)


def _flags(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The flags of a convolution by name, and what is wrong with the way that any is written."""
    flags, faults = {}, []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if not word.startswith("-"):
            continue
        flag, _, value = word.lower().partition("=")
        name = re.sub("::|-", "_", flag.lstrip("-"))
        if name in _NAMES:
            if not value or following[:1].isdigit():
                faults.append(f"expected {flag}=VALUE, with no spaces")
            flags[_NAMES[name]] = value or following.lower()
        elif near := _intended_flag(name):
            faults.append(f"unknown flag {flag}; did you mean --{near}?")
    return flags, faults


@lru_cache(maxsize=256)  # each of the profiler's results has dozens of other flags
def _intended_flag(name: str) -> str | None:
    """The flag of which `name` may be a misspelling. One letter is too little to tell by."""
    if len(name) == 1:
        return None
    return closest(name, _NAMES, cutoff=0.8) or closest(f"{name}_h", _STEPS, cutoff=0.7)


def _operation(flags: Mapping[str, str]) -> str:
    """Without --operation, the profiler runs what its other flags fit."""
    if "operation" in flags:
        if flags["operation"] not in _DEFAULTS:
            raise Unsupported(f"{flags['operation']} is not Conv2d or Conv3d")
        return flags["operation"]
    if not flags.keys() & {*"hwcrs", "conv_kind", "activation"}:
        raise Unsupported("names no convolution")
    return "conv3d" if flags.keys() & set("dtz") else "conv2d"


def _kinds(flags: Mapping[str, str]) -> list[str]:
    """Those of --conv_kind, or else all that the patterns of --kernels leave."""
    patterns = flags.get("kernels", "*").split(",")
    in_kernels = [kind for pattern in patterns for kind in re.findall("|".join(_DTYPE_FLAGS), pattern) or ["*"]]
    named = flags["conv_kind"].split(",") if "conv_kind" in flags else in_kernels
    if unknown := [kind for kind in named if kind not in (*_DTYPE_FLAGS, "*", "all")]:
        raise Unsupported(f"unknown --conv_kind {unknown[0]!r}; expected {', '.join(_DTYPE_FLAGS)}")
    return [kind for kind in _DTYPE_FLAGS if {kind, "*", "all"} & set(named)]


def _tensors(flags: Mapping[str, str], kind: str) -> list[list[_Tensor]]:
    """The distinct values of each tensor's flag. The first gives the dtype, and the others only their layout."""
    source = next((name for name in _DTYPE_FLAGS[kind] if name in flags), "activation")
    lists = []
    for name in dict.fromkeys((source, *_TENSORS)):
        values = (value.partition(":") for value in _ANY.sub("", flags.get(name, "")).split(","))
        tensors = (_Tensor(_TENSORS[name], dtype if name == source else "", layout) for dtype, _, layout in values)
        lists.append(list(dict.fromkeys(tensors)))
    return lists


def _numbers(name: str, text: str) -> list[int]:
    """A comma list of numbers and inclusive ranges `start:end[:step]`."""
    numbers: list[int] = []
    for item in text.split(","):
        bounds = [parse_whole(f"--{name}", part) for part in item.split(":")]
        start = bounds[0]
        end = bounds[1] if len(bounds) > 1 else start
        step = bounds[2] if len(bounds) > 2 else 1
        if len(bounds) > 3 or step < 1 or end < start:
            raise Unsupported(f"--{name}: expected a rising range start:end[:step], got {item!r}")
        if len(numbers) + (end - start) // step >= MAX_PROBLEMS:
            raise Unsupported(f"--{name} expands past the limit of {MAX_PROBLEMS:,} problems")
        numbers += range(start, end + 1, step)
    return numbers


def _problem(kind: str, dtype: str, axes: str, numbers: Mapping[str, int]) -> Problem:
    return Problem(
        dtype=dtype,
        batch=numbers["n"],
        in_channels=numbers["c"],
        out_channels=numbers["k"],
        size=[numbers[axis] for axis in axes],
        kernel=[numbers[_AXES[axis][0]] for axis in axes],
        stride=[numbers[f"stride_{axis}"] for axis in axes],
        padding=[numbers[f"pad_{axis}"] for axis in axes],
        padding_end=[_end_padding(axis, numbers) for axis in axes],
        dilation=[numbers[f"dilation_{axis}"] for axis in axes],
        groups=numbers["g"],
        direction=kind,
    )


def _end_padding(axis: str, numbers: Mapping[str, int]) -> int:
    """The end padding nearest to the start's that gives the output extent, where one is asked for."""
    taps, out = _AXES[axis]
    padding, stride = numbers[f"pad_{axis}"], numbers[f"stride_{axis}"]
    if out not in numbers:
        return padding
    reach = (numbers[taps] - 1) * numbers[f"dilation_{axis}"] + 1
    least = (numbers[out] - 1) * stride + reach - numbers[axis] - padding
    if least + stride <= 0:
        raise Unsupported(f"--{out}={numbers[out]} crops the output")
    return min(max(padding, least), least + stride - 1)
