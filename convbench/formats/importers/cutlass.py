"""The arguments of cutlass_profiler as problems: its lists and ranges multiply."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import product
from math import prod

from convbench.formats.fields import MAX_PROBLEMS, closest, parse_whole
from convbench.formats.importers.imported import Unsupported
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
_SHAPE_FLAGS = (*"ndhwcktrszpqg", *_STEPS)
_NAMES = {
    **{name: name for name in (*_SHAPE_FLAGS, "operation", "conv_kind", "activation", "filter", "output", "kernels")},
    **{
        f"{tensor}_{n}": n
        for tensor, names in (("input", "ndhwc"), ("filter", "ktrs"), ("output", "zpq"))
        for n in names
    },
    "groups": "g",
}


def cutlass_problems(words: Sequence[str]) -> Iterator[Problem | str]:
    """Each problem, or the reason why a combination of values gives none."""
    flags, faults = _flags(words)
    operation = _operation(flags)  # first, since another operation has other flags
    if faults:
        raise Unsupported(faults[0])
    kinds = _kinds(flags)
    sweeps = {name: _numbers(name, flags[name]) for name in _SHAPE_FLAGS if name in flags}
    if (total := len(kinds) * prod(map(len, sweeps.values()))) > MAX_PROBLEMS:
        raise Unsupported(f"expands to {total:,} problems; the limit is {MAX_PROBLEMS:,}")
    for kind in kinds:
        for dtype in _dtypes(flags, kind):
            if dtype not in ELEMENT_BYTES:
                yield f"{dtype} data is not one of {', '.join(ELEMENT_BYTES)}"
                continue
            for values in product(*sweeps.values()):
                numbers = _DEFAULTS[operation] | dict(zip(sweeps, values, strict=True))
                try:
                    yield _problem(kind, dtype, "dhw" if operation == "conv3d" else "hw", numbers)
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


def _dtypes(flags: Mapping[str, str], kind: str) -> list[str]:
    tensors = next((flags[name] for name in _DTYPE_FLAGS[kind] if name in flags), "*")
    dtypes = (tensor.partition(":")[0] for tensor in tensors.split(","))
    return list(dict.fromkeys("f16" if dtype in ("*", "") else dtype for dtype in dtypes))


def _numbers(name: str, text: str) -> list[int]:
    """A comma list of numbers and inclusive ranges `start:end[:step]`."""
    numbers: list[int] = []
    for item in text.split(","):
        bounds = [parse_whole(f"--{name}", part) for part in item.split(":")]
        start, end, step = bounds[0], bounds[:2][-1], bounds[2] if len(bounds) > 2 else 1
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
