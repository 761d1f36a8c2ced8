"""The kernels' argument structs. Each is written once, in C++, and the host reads its fields from there.

    Staging = StructType("hopper/staging.cuh", "Staging")
    argument = Staging(offset=1024, box_bytes=8192)

A field is a number, a pointer, another such struct, or an array of one axis of numbers or of structs.
"""

import ctypes
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from convbench.plan.sources import sources_of

NUMBERS = {
    **dict.fromkeys(("int", "int32_t"), ctypes.c_int32),
    **dict.fromkeys(("u32", "unsigned", "unsigned int", "uint32_t"), ctypes.c_uint32),
    **dict.fromkeys(("i64", "long long", "int64_t"), ctypes.c_int64),
    **dict.fromkeys(("u64", "unsigned long long", "uint64_t", "size_t"), ctypes.c_uint64),
    "float": ctypes.c_float,
    "bool": ctypes.c_bool,
}
COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
# A type and its declarators, once the qualifiers are gone.
MEMBER = re.compile(r"(\w+(?: \w+)*?) ?(\*?\b\w+(?:\[\d+\])?(?:, ?\w+(?:\[\d+\])?)*)")


class Pointer(NamedTuple):
    """An address that is known only at a call: that of an operand, or of the workspace."""

    role: str
    offset_bytes: int = 0

    def redirected(self, places: Mapping[str, "Pointer"]) -> "Pointer":
        """With the operands of these roles at those places instead."""
        role, offset_bytes = places.get(self.role, Pointer(self.role))
        return Pointer(role, offset_bytes + self.offset_bytes)


class StructType(NamedTuple):
    source: str  # the file that declares it, or includes the one that does
    name: str

    def __call__(self, **fields: Any) -> "Struct":
        """A Divisor is given as the number to divide by, and a null pointer as 0."""
        declared = _c_type(self).names
        if fields.keys() != declared:
            raise TypeError(f"{self.name} has the fields {sorted(declared)}, and was given {sorted(fields)}")
        return Struct(self, fields)

    def unused(self) -> "Struct":
        """All zeros."""
        return Struct(self, {})


@dataclass(frozen=True)
class Struct:
    type: StructType
    fields: dict[str, Any]

    def packed(self) -> Any:
        """As the kernel reads it, with null for each Pointer."""
        return _packed(self, _c_type(self.type))

    def redirected(self, places: Mapping[str, Pointer]) -> "Struct":
        moving = {name: value for name, value in self.fields.items() if isinstance(value, Pointer | Struct)}
        return Struct(self.type, self.fields | {name: value.redirected(places) for name, value in moving.items()})

    def pointers(self) -> Iterator[tuple[int, Pointer]]:
        """Each with its offset in the struct."""
        for name, value in self.fields.items():
            offset = getattr(_c_type(self.type), name).offset
            if isinstance(value, Pointer):
                yield offset, value
            elif isinstance(value, Struct):
                yield from ((offset + inner, pointer) for inner, pointer in value.pointers())


def _data_members(struct: StructType) -> list[str]:
    """The declarations in the struct's body, less its functions and types."""
    text = COMMENT.sub(" ", "\n".join(sources_of(struct.source).values()))
    if not (opening := re.search(rf"^struct\s+{struct.name}\s*\{{", text, re.MULTILINE)):
        raise TypeError(f"{struct.source} declares no struct {struct.name}")
    body, depth = "", 1
    for piece in re.split(r"([{}])", text[opening.end() :]):
        depth += {"{": 1, "}": -1}.get(piece, 0)
        if depth == 0:
            break
        if depth == 1:
            body += piece.replace("}", ";")
    statements = (" ".join(statement.split()) for statement in body.split(";"))
    return [each for each in statements if each and not re.match(r"struct |static |(?!_*align).*\(", each)]


@cache
def _c_type(struct: StructType) -> Any:
    fields = []
    element: Any
    for member in _data_members(struct):
        bare = " ".join(re.sub(r"\b(const|__restrict__)\b", "", member).split())
        parts = MEMBER.fullmatch(re.sub(r" ?\* ?", " *", bare))
        if not parts or (parts[2].startswith("*") and not parts[2][1:].isidentifier()):
            raise TypeError(f"the host cannot read {member!r} in {struct.name}")
        type_name, declarators = parts.groups()
        if declarators.startswith("*"):
            element = ctypes.c_uint64
        else:
            element = NUMBERS.get(type_name) or _c_type(StructType(struct.source, type_name))
        for name, length in re.findall(r"(\w+)(?:\[(\d+)\])?", declarators):
            fields.append((name, element * int(length) if length else element))
    return type(struct.name, (ctypes.Structure,), {"_fields_": fields, "names": {name for name, _ in fields}})


def _packed(value: Any, c_type: Any) -> Any:
    if isinstance(value, Struct):
        if value.type.name != c_type.__name__:
            raise TypeError(f"expected a {c_type.__name__}, got a {value.type.name}")
        types = dict(c_type._fields_)
        return c_type(**{name: _packed(field, types[name]) for name, field in value.fields.items()})
    if issubclass(c_type, ctypes.Array):
        if len(value) != c_type._length_:
            raise TypeError(f"expected {c_type._length_} values, got {value}")
        if any(isinstance(each, Pointer) or (isinstance(each, Struct) and any(each.pointers())) for each in value):
            raise TypeError("an array cannot hold a Pointer")
        return c_type(*(_packed(each, c_type._type_) for each in value))
    if c_type.__name__ == "Divisor":
        return c_type(*divisor_fields(value))
    return 0 if isinstance(value, Pointer) else value


def divisor_fields(value: int) -> tuple[int, int, int]:
    """(value, multiplier, shift): n // value == (n * multiplier // 2^32 + n) >> shift for every n under 2^31."""
    shift = (value - 1).bit_length()
    return value, (((1 << shift) - value) << 32) // value + 1, shift
