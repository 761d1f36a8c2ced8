"""The structs that the host hands to kernels."""

import numpy as np
import pytest

from convbench.plan.structs import Pointer, StructType

Slots = StructType("hopper/pipeline.cuh", "Slots")


def test_a_struct_takes_exactly_its_own_fields():
    packed = Slots(count=7, offset=1024, bytes=2048, opening=-1).packed()
    assert (packed.count.value, packed.offset, packed.bytes, packed.opening) == (7, 1024, 2048, -1)
    for fields in ({"count": 7}, {"count": 7, "offset": 0, "bytes": 0, "opening": 0, "closing": 0}):
        with pytest.raises(TypeError, match="Slots has the fields"):
            Slots(**fields)
    with pytest.raises(TypeError, match="declares no struct Nothing"):
        StructType("hopper/pipeline.cuh", "Nothing")()


def struct_of(folder, text):
    (folder / "own.cu").write_text(text)
    return StructType(str(folder / "own.cu"), "Own")


@pytest.mark.parametrize(
    "text",
    [
        "struct Own { const half *x; int h, w[2]; long long n; };",
        "struct Own\n{\n  half* __restrict__ x;\n  unsigned h; /* rows (in) */ int32_t w[2];\n  size_t n;\n};",
        "struct Own { void * x; int h; int f() { if (h) { return 1; } return 0; } int w[2]; i64 n; };",
    ],
)
def test_a_users_struct_is_read_in_its_usual_spellings(tmp_path, text):
    struct = struct_of(tmp_path, text)(x=Pointer("x"), h=1, w=[2, 3], n=4)
    assert np.frombuffer(struct.packed(), np.int32).tolist() == [0, 0, 1, 2, 3, 0, 4, 0]
    assert list(struct.pointers()) == [(0, Pointer("x"))]


@pytest.mark.parametrize("member", ["half* x[2]", "half *x, *y", "alignas(16) int x", "int x = 1", "int x : 3"])
def test_a_member_that_the_host_would_misread_is_refused(tmp_path, member):
    with pytest.raises(TypeError, match="the host cannot read"):
        struct_of(tmp_path, f"struct Own {{ {member}; }};")(x=0)
