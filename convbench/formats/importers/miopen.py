"""The arguments of MIOpenDriver as problems: one for each direction that it runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from convbench.formats.fields import closest, parse_whole
from convbench.formats.importers.imported import Unsupported, in_direction
from convbench.formats.importers.layouts import Note, in_stated_layout
from convbench.problem import Axes, Problem

_DTYPES = {"conv": "f32", "convfp16": "f16", "convbfp16": "bf16"}
# By long name, the short flag and the default. Other flags leave a problem as it is.
_FLAGS = {
    "batchsize": ("-n", "100"),
    "in_channels": ("-c", "3"),
    "out_channels": ("-k", "32"),
    "spatial_dim": ("-_", "2"),
    "group_count": ("-g", "1"),
    "bias": ("-b", "0"),
    "forw": ("-F", "0"),
    "mode": ("-m", "conv"),
    "pad_mode": ("-z", "default"),
    # Each takes its default whatever the others say. With three axes that is NCDHW, which means the same.
    "in_layout": ("-I", "NCHW"),
    "out_layout": ("-O", "NCHW"),
    "fil_layout": ("-f", "NCHW"),
    "vector_length": ("-L", "1"),
    **{
        f"{stem}_{axis}": (f"-{letter}", default)
        for stem, letters, default in (
            ("in", "!HW", "32"),
            ("fil", "@yx", "3"),
            ("pad", "$pq", "0"),
            ("conv_stride", "#uv", "1"),
            ("dilation", "^lj", "1"),
            ("trans_output_pad", "%YX", "0"),
        )
        for axis, letter in zip("dhw", letters, strict=True)
    },
}
_NAMES = {spelling: name for name, (short, _) in _FLAGS.items() for spelling in (short, f"--{name}")}
_DIRECTION_BITS = {"forward": 1, "dgrad": 2, "wgrad": 4}  # of -F, where 0 stands for all
_LAYOUT_FLAGS = {"input": "in_layout", "output": "out_layout", "filter": "fil_layout"}


def miopen_problems(words: Sequence[str], logged: bool, layout: str | None) -> Iterator[Problem | Note]:
    """`logged` says that MIOpen wrote the command itself. A `layout` replaces the command's."""
    operation, *arguments = words or [""]
    if operation not in _DTYPES:
        eight_bit = operation.startswith("conv") and "8" in operation
        raise Unsupported(f"{operation} is 8-bit" if eight_bit else f"{operation} is not one of {', '.join(_DTYPES)}")
    flags = _flags(arguments)

    def number(name: str) -> int:
        return parse_whole(f"{_FLAGS[name][0]} (--{name})", flags[name])

    def axes(stem: str) -> Axes:
        return tuple(number(f"{stem}_{axis}") for axis in "dhw"[-rank:])

    if flags["mode"] not in ("conv", "trans"):
        raise Unsupported(f"unknown mode {flags['mode']!r}")
    transposed, groups = flags["mode"] == "trans", max(1, number("group_count"))
    directions = _directions(number("forw"))
    if (rank := number("spatial_dim")) not in (2, 3):
        raise Unsupported(f"--spatial_dim must be 2 or 3, got {rank}")
    kernel, dilation, pad_mode = axes("fil"), axes("dilation"), flags["pad_mode"]
    if pad_mode not in ("default", "same", "valid"):
        raise Unsupported(f"unknown padding mode {pad_mode!r}")
    # The driver ignores the padding mode of a transposed layer, and of a dilated filter.
    explicit = pad_mode == "default" or transposed or (max(dilation) > 1 and max(kernel) > 1)
    # MIOpen logs a transposed layer's -k from its weights, which have the output channels of one group.
    out_channels = number("out_channels") * (groups if logged and transposed else 1)
    problem = Problem(
        dtype=_DTYPES[operation],
        batch=number("batchsize"),
        in_channels=number("in_channels"),
        out_channels=out_channels,
        size=axes("in"),
        kernel=kernel,
        stride=axes("conv_stride"),
        padding=axes("pad") if explicit else pad_mode,
        dilation=dilation,
        groups=groups,
        bias=number("bias") != 0,
        transposed=transposed,
        output_padding=axes("trans_output_pad") if transposed else 0,
    )
    # Its `same` pads both ends alike, rounding down.
    layer = replace(problem, padding_end=problem.padding, name="")
    layer, notes = in_stated_layout(layer, _layouts(flags), layout)
    yield from notes
    yield from (in_direction(layer, direction) for direction in directions)


def _layouts(flags: Mapping[str, str]) -> dict[str, str]:
    """By tensor. `-L 4` packs the channels of each in fours, which the driver calls NCHWc4."""
    packing = "" if flags["vector_length"] == "1" else f"c{flags['vector_length']}"
    return {tensor: flags[name] + packing for tensor, name in _LAYOUT_FLAGS.items()}


def _directions(mask: int) -> list[str]:
    if not 0 <= mask <= sum(_DIRECTION_BITS.values()):
        raise Unsupported(f"-F (--forw) must be 0 for all, or a sum of 1, 2 and 4; got {mask}")
    return [direction for direction, bit in _DIRECTION_BITS.items() if mask & bit or not mask]


def _flags(arguments: Sequence[str]) -> dict[str, str]:
    flags = {name: default for name, (_, default) in _FLAGS.items()}
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            if any(later.startswith("-") for later in words):
                raise Unsupported(f"expected a flag, got {word!r}")
            break  # prose after the command
        flag, _, value = word.replace("\\", "").partition("=")
        if not (value := value or next(words, "")):
            raise Unsupported(f"{flag} has no value")
        if flag in _NAMES:
            flags[_NAMES[flag]] = value
        elif not flag.startswith("--") and len(flag) != 2:
            raise Unsupported(f"unknown flag {flag}; a flag is one letter, then a space and its value")
        elif near := closest(flag.lstrip("-"), _FLAGS, cutoff=0.8):
            raise Unsupported(f"unknown flag {flag}; did you mean --{near}?")
        elif (short := flag[1:]) in _NAMES:  # such as --n for -n
            raise Unsupported(f"unknown flag {flag}; did you mean {short}?")
    return flags
