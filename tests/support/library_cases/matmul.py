"""What `matmul` must do on any arrays."""

import numpy as np
import pytest
from array_kits import Placed, channels, dense, every_other, off_by_one, same, transposed
from numpy_conv import DTYPES

import convbench
from convbench.errors import InputError
from convbench.library.arrays import arrays_for


def check_matmul(kit, a, b, a_way, b_way, dtype="f32"):
    """Gives the operands' addresses."""
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(DTYPES[dtype]) for shape in (a, b))
    arrays = Placed(kit, a, a_way).array, Placed(kit, b, b_way).array
    same(kit.get(convbench.matmul(*arrays)), np.asarray(a.astype(float) @ b.astype(float)).astype(a.dtype))
    return list(map(arrays_for(type(arrays[0])).address, arrays))


class MatmulCases:
    @pytest.mark.parametrize(
        ("a", "b", "a_way", "b_way", "dtype", "copied"),
        [
            ((36, 20), (20, 44), dense, dense, "f32", ""),
            ((3, 1, 36, 20), (4, 20, 44), dense, dense, "f32", ""),
            ((2, 3, 2, 36, 20), (20, 44), dense, channels(4, 8), "f32", ""),
            ((2, 1, 2, 36, 20), (3, 1, 20, 44), dense, dense, "f32", "ab"),
            ((2, 3, 2, 36, 20), (3, 1, 20, 44), dense, dense, "f32", "b"),
            ((36, 20), (2, 20, 44), every_other, dense, "f32", "a"),
            ((2, 37, 19), (2, 19, 45), transposed, transposed, "f16", ""),
            ((37, 19), (19, 45), off_by_one, transposed, "bf16", ""),
            ((19,), (2, 19, 45), every_other, transposed, "f16", ""),
        ],
    )
    def test_matmul_is_exact(self, kit, launches, a, b, a_way, b_way, dtype, copied):
        a_address, b_address = check_matmul(kit, a, b, a_way, b_way, dtype)
        assert "a" * (launches[0].tensors.a != a_address) + "b" * (launches[0].tensors.b != b_address) == copied

    @pytest.mark.parametrize(("a", "b"), [((0, 3), (3, 4)), ((2, 0), (0, 4)), ((0, 2, 3), (1, 3, 4)), ((0,), (0,))])
    def test_matmul_of_empty_operands(self, kit, launches, a, b):
        a, b = np.ones(a, np.float32), np.ones(b, np.float32)
        same(kit.get(convbench.matmul(kit.put(a), kit.put(b))), np.asarray(a @ b))
        assert not launches

    @pytest.mark.parametrize(
        ("a", "b", "message"),
        [((2, 3), (4, 5), "inner extents 3 and 4"), ((2, 3, 3), (3, 3, 3), "do not broadcast"), ((), (3,), "one axis")],
    )
    def test_matmul_names_shapes_that_do_not_fit(self, kit, a, b, message):
        with pytest.raises(InputError, match=message):
            convbench.matmul(*(kit.put(np.ones(shape, np.float32)) for shape in (a, b)))
