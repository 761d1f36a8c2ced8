"""The model of a table file, which both checks a file and gives its JSON Schema. After a change to it, run

    python -m convbench.library.table_model > convbench/library/table.schema.json

A key with a default may be absent from a file, and is written only where it differs. So older files stay readable.
"""

import json
import re
from reprlib import repr as brief
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from convbench.errors import InputError
from convbench.formats.fields import FORMAT_2_FIELDS, closest
from convbench.problem import MAX_EXTENT
from convbench.problem_values import WORDS

FORMAT = 2
LEAST_US, MOST_US = 0.001, 1e12

Whole = Annotated[int, Meta(ge=0, le=MAX_EXTENT)]
Positive = Annotated[int, Meta(ge=1, le=MAX_EXTENT)]
WholeAxes = Annotated[tuple[Whole, ...], Meta(min_length=1, max_length=3)]
PositiveAxes = Annotated[tuple[Positive, ...], Meta(min_length=1, max_length=3)]
Time = Annotated[float, Meta(ge=LEAST_US, le=MOST_US, description="Microseconds a launch, with a cold cache.")]


class Record(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class ProblemRecord(Record):
    """A convolution, by the fields of convbench.Problem."""

    name: str
    dtype: Literal[tuple(WORDS["dtype"])]  # type: ignore[valid-type]
    batch: Positive
    in_channels: Positive
    out_channels: Positive
    size: PositiveAxes
    kernel: PositiveAxes
    stride: PositiveAxes
    padding: WholeAxes
    padding_end: WholeAxes
    dilation: PositiveAxes
    groups: Positive
    bias: bool
    direction: Literal[tuple(WORDS["direction"])] = "forward"  # type: ignore[valid-type]
    transposed: bool = False
    output_padding: Annotated[WholeAxes, Meta(description="Zeros if it is absent.")] | UnsetType = UNSET
    activation: Literal[tuple(WORDS["activation"])] = "none"  # type: ignore[valid-type]
    residual: Literal[tuple(WORDS["residual"])] = "none"  # type: ignore[valid-type]
    layout: Literal[tuple(WORDS["layout"])] = "channels_last"  # type: ignore[valid-type]


class CandidateRecord(Record):
    """A validated candidate. A reader passes over one whose kernel or parameters it does not have."""

    kernel: str
    parameters: dict[str, Whole]
    time_us: Time


class EntryRecord(Record):
    """What was measured of one problem on one device."""

    problem: ProblemRecord
    ranked: Annotated[list[CandidateRecord], Meta(description="Best first.")]
    cudnn_us: Annotated[Time | None, Meta(description="cuDNN's best plan in the winner's race; null if it had none.")]
    kernel_hash: Annotated[str, Meta(description="Identifies the kernels of the winner's race.")]
    date: Annotated[str, Meta(description="Of the winner's race: ISO 8601 in UTC.")]
    failed: Annotated[tuple[str, ...], Meta(description="Algorithms left out because their candidates failed.")] = ()


class TableRecord[Model](Record):
    """Validated candidates for each device and problem, best first."""

    format: Annotated[int, Meta(ge=1, le=FORMAT)]
    devices: Annotated[
        dict[str, list[Model]],  # EntryRecord; a reader checks entries one by one, so that an error can name its entry
        Meta(description="By the name that the driver reports. A problem appears once for a device."),
    ]
    schema: str = msgspec.field(default="", name="$schema")


class Header(msgspec.Struct):
    """All that a file of any format is sure to have."""

    format: int


def schema_text() -> str:
    _, definitions = msgspec.json.schema_components([TableRecord[EntryRecord]])
    table = definitions.pop("TableRecord_EntryRecord_") | {"title": f"convbench table, format {FORMAT}"}
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **table, "$defs": definitions}
    return json.dumps(schema, indent=2) + "\n"


def checked[Model](name: str, value: Any, model: type[Model]) -> Model:
    """Parsed JSON as an instance of the model. `name` is what an error calls the whole value."""
    try:
        return msgspec.convert(value, model)
    except msgspec.ValidationError as error:
        raise InputError(_explained(str(error), name, value)) from error


def checked_entry(value: Any, format_number: int) -> EntryRecord:
    record = checked("entry", value, EntryRecord)
    if format_number == 1:
        for name, keys, later_keys in (("entry", value, ("failed",)), ("problem", value["problem"], FORMAT_2_FIELDS)):
            if later := [key for key in later_keys if key in keys]:
                raise InputError(f"{name}: unknown key {later[0]!r} in format 1; it needs format 2")
    return record


_KEYS = sorted({key for record in Record.__subclasses__() for key in record.__struct_encode_fields__})
_TYPE_WORDS = {"`object`": "an object", "`array`": "a list", "`str`": "text", "`int`": "a whole number"}


def _explained(message: str, name: str, value: Any) -> str:
    """msgspec's message, such as "Expected `str`, got `int` - at `$.problem.name`", in the words of the file."""
    cause, *path = re.split(r" - at `\$([\w$.\[\]]*)`$", message)
    if keys := re.findall(r"\.([\w$]+)", "".join(path)):
        name = keys[-1]
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        near = closest(unknown[1][:40].lower(), set(_KEYS) - {unknown[1]})
        return f"{name}: unknown key {brief(unknown[1])}" + (f"; did you mean {near!r}?" if near else "")
    if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        return f"{name}: lacks {missing[1]}"
    if name.endswith("_us"):
        for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path[0]):
            value = value[key or int(index)]
        return f"{name}: expected microseconds from {LEAST_US:g} to {MOST_US:g}, got {brief(value)}"
    for spelling, words in _TYPE_WORDS.items():
        cause = cause.replace(spelling, words)
    return f"{name}: {cause[0].lower()}{cause[1:]}"


if __name__ == "__main__":
    print(schema_text(), end="")
