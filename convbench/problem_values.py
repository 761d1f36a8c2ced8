"""The values that one field of a problem may have, and their other spellings."""

import operator
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from convbench.errors import InputError

Axes = tuple[int, ...]
PerAxis = int | Sequence[int]

MAX_EXTENT = 2**31 - 1  # kernels hold a coordinate in a signed 32-bit register

# For each field that holds a word: its words, each with what else it is called.
WORDS: dict[str, dict[str, tuple[str, ...]]] = {
    "dtype": {
        "f16": ("float16", "fp16", "half"),
        "bf16": ("bfloat16", "bfp16"),
        "f32": ("float32", "fp32", "float", "single"),
        "tf32": ("tfloat32", "tensorfloat32"),
    },
    "direction": {"forward": ("fprop", "fwd"), "dgrad": (), "wgrad": ()},
    "activation": {
        "none": ("identity",),
        "relu": (),
        "relu6": (),
        "leaky_relu": (),
        "silu": ("swish",),
        "gelu": (),
        "gelu_tanh": (),
        "hardswish": (),
        "sigmoid": (),
        "tanh": (),
    },
    "residual": {"none": (), "before": (), "after": ()},
    "layout": {
        "channels_last": ("NLC", "NWC", "NHWC", "NDHWC", "channels_last_3d"),
        "channels_first": ("NCL", "NCW", "NCHW", "NCDHW"),
    },
}


class ProblemError(InputError):
    """A field of a problem is wrong."""

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(field, reason)
        self.field, self.reason = field, reason

    def __str__(self) -> str:
        return f"{self.field}: {self.reason}"


def whole(field: str, value: Any, least: int = 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise ProblemError(field, f"expected a whole number, got {value!r}")
    if not least <= number <= MAX_EXTENT:
        raise ProblemError(field, f"must be from {least} to {MAX_EXTENT}, got {number}")
    return number


def is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def per_axis(field: str, value: Any, rank: int, least: int = 1) -> Axes:
    if not is_list(value):
        return (whole(field, value, least),) * rank
    if len(value) != rank:
        raise ProblemError(field, f"expected one number, or one for each of the {rank} axes; got {list(value)}")
    return tuple(whole(field, each, least) for each in value)


def flag(field: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ProblemError(field, f"expected true or false, got {value!r}")
    return value


def word(field: str, value: object) -> str:
    """The field's own word for a value: `LeakyReLU` as `leaky_relu`, and `NHWC` as `channels_last`."""
    return _word(field, str(value))


@lru_cache(maxsize=256)
def _word(field: str, text: str) -> str:
    for own, others in WORDS[field].items():
        if _letters(text) in map(_letters, (own, *others)):
            return own
    raise ProblemError(field, f"expected one of {', '.join(WORDS[field])}; got {text!r}")


def _letters(text: str) -> str:
    return re.sub(r"[\s_-]", "", text.lower())
