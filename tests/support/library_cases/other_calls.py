"""What `conv_transpose`, `conv_dgrad` and `conv_wgrad` must do on any arrays."""

from dataclasses import replace

import numpy as np
import pytest
from array_kits import Placed, blank, channels, cropped, dense, every_other, off_by_one, permuted, same

import convbench
from convbench.errors import InputError
from convbench.library.arrays import arrays_for
from convbench.plan.case import Extras
from convbench.plan.sizes import dense_strides
from library_cases.calls import DEPTHWISE, DGRAD, GROUPED, TRANSPOSED, WGRAD, call_for, integer_operands, with_arrays

OTHER_CALLS = (
    TRANSPOSED,
    DGRAD,
    WGRAD,
    replace(TRANSPOSED, direction="dgrad", bias=False, groups=2),
    replace(TRANSPOSED, direction="wgrad", groups=2),
    replace(GROUPED, transposed=True, stride=3, dtype="tf32"),
    replace(DEPTHWISE, direction="dgrad", dtype="bf16"),
    replace(GROUPED, direction="wgrad", bias=False, dtype="tf32"),
)


class OtherCallCases:
    @pytest.mark.parametrize("problem", OTHER_CALLS, ids=lambda p: p.summary)
    def test_transposed_layers_and_gradients_are_exact(self, kit, launches, problem):
        for seed in range(2):
            values, written = integer_operands(problem, seed)
            results = call_for(problem, {role: kit.put(values[role]) for role in values if role not in written})
            for role, result in zip(written, results, strict=True):
                same(kit.get(result), values[role])
        assert [launch.case.problem for launch in launches] == [problem] * 2
        assert launches[0].case.is_dense
        assert launches[0].plan is launches[1].plan

    def test_a_transposed_layer_has_the_whole_epilogue_in_one_launch(self, kit, launches):
        problem = replace(TRANSPOSED, activation="leaky_relu", residual="after")
        values, _ = integer_operands(problem, 0, Extras("f32", "f32", 0.25))
        arrays = {role: kit.put(values[role]) for role in values if role != "y"}
        [y] = call_for(problem, arrays | {"y": arrays["residual"]}, negative_slope=0.25)
        same(kit.get(y), values["y"])
        assert [launch.case.problem for launch in launches] == [problem]

    @pytest.mark.parametrize(
        ("problem", "ways", "copied"),
        [
            (TRANSPOSED, {"x": cropped, "y": channels(16, 8)}, ""),
            (DGRAD, {"dy": cropped, "dx": channels(16, 8)}, ""),
            (DGRAD, {"dy": permuted(0, 3, 1, 2), "w": channels(0, 8), "dx": cropped}, "w dx"),
            (DGRAD, dict.fromkeys(("dy", "w", "dx"), permuted(0, 3, 1, 2)), ""),
            (WGRAD, dict.fromkeys(("x", "dy", "dw"), permuted(0, 3, 1, 2)), ""),
            (TRANSPOSED, dict.fromkeys(("x", "w", "y"), permuted(0, 3, 1, 2)), ""),
            (WGRAD, {"x": channels(8, 24), "dy": channels(16, 8)}, ""),
            (WGRAD, dict.fromkeys(("x", "dy", "dw", "dbias"), off_by_one), ""),
            (WGRAD, {"x": cropped, "dy": cropped, "dw": channels(0, 8), "dbias": every_other}, "x dy dw dbias"),
        ],
    )
    def test_the_other_calls_copy_only_what_no_kernel_takes(self, kit, launches, problem, ways, copied):
        values, written = integer_operands(problem)
        placed = {
            role: (blank if role in written else Placed)(kit, each, ways.get(role, dense))
            for role, each in values.items()
        }
        arrays = {role: each.array for role, each in placed.items()}
        assert list(map(id, call_for(problem, arrays))) == [id(arrays[role]) for role in written]
        for role, each in placed.items():
            each.assert_holds(values[role])
        [launch], address = launches, arrays_for(type(arrays[written[0]])).address
        assert [role for role in arrays if getattr(launch.tensors, role) != address(arrays[role])] == copied.split()

    @pytest.mark.parametrize(
        ("problem", "result", "other", "message"),
        [
            (TRANSPOSED, "y", "x", "out overlaps x"),
            (DGRAD, "dx", "dy", "out overlaps dy"),
            (DGRAD, "dx", "w", "out overlaps w"),
            (WGRAD, "dw", "x", r"out\[0\] overlaps x"),
            (WGRAD, "dbias", "dy", r"out\[1\] overlaps dy"),
            (WGRAD, "dbias", "dw", r"out\[1\] overlaps out\[0\]"),
        ],
    )
    def test_no_result_may_overlap_another_array(self, kit, launches, problem, result, other, message):
        problem = replace(problem, dtype="f32")
        values, _ = integer_operands(problem)
        arrays = {role: kit.put(each) for role, each in values.items()}
        buffer = kit.put(np.zeros(values[other].size + values[result].size, np.float32))
        for role, start in ((other, 0), (result, values[other].size - 4)):
            arrays[role] = kit.view(buffer, values[role].shape, dense_strides(values[role].shape), start)
        with pytest.raises(InputError, match=message):
            call_for(problem, arrays)
        assert not launches

    @pytest.mark.parametrize("problem", [TRANSPOSED, DGRAD, WGRAD], ids=lambda p: p.summary)
    def test_batch_0_gives_empty_results_and_zeros_for_the_weights(self, kit, launches, problem):
        values, written = integer_operands(problem)
        values |= {role: values[role][:0] for role in values.keys() & {"x", "dx", "y", "dy"}}
        arrays = {role: kit.put(each) for role, each in values.items()}
        for given in (arrays, {role: arrays[role] for role in arrays if role not in written}):
            for role, result in zip(written, call_for(problem, given), strict=True):
                same(kit.get(result), np.zeros_like(values[role]))
        assert not launches

    @pytest.mark.parametrize(
        ("function", "arguments", "message"),
        [
            ("conv_transpose", {"w": (4, 3, 3, 8)}, r"takes 4\. .* w\[C, \*kernel, K / groups\]"),
            ("conv_transpose", {"bias": (4,), "groups": 2}, r"bias has the shape \(4,\): expected \(8,\)"),
            ("conv_transpose", {"output_padding": 1}, "output_padding: must be under the stride"),
            ("conv_transpose", {"padding": "same"}, "a transposed layer takes numbers"),
            ("conv_transpose", {"padding": 3}, "cuts away all 6 outputs"),
            ("conv_dgrad", {"size": 5}, r"dy has the shape \(1, 2, 2, 4\): expected \(1, 3, 3, 4\), .* 5x5 k3x3"),
            ("conv_dgrad", {"size": [1, 4, 4, 8]}, "size: expected one number, or one for each of the 2 axes"),
            ("conv_dgrad", {"size": None}, "size: expected a whole number"),
            ("conv_dgrad", {"dy": (1, 2, 2, 8)}, r"dy \(1, 2, 2, 8\) has 8 channels, but .* takes 4"),
            ("conv_dgrad", {"output_padding": 1, "stride": 2}, "is only for a transposed layer"),
            ("conv_dgrad", {"transposed": "yes"}, "transposed: expected True or False"),
            ("conv_dgrad", {"out": (1, 2, 2, 4)}, r"out has the shape .*: expected \(1, 4, 4, 8\)"),
            ("conv_wgrad", {"dy": (2, 2, 2, 4)}, r"dy has the shape .*: expected \(1, 2, 2, 4\)"),
            ("conv_wgrad", {"dy": (1, 2, 4)}, "expected 4 axes, as x has"),
            ("conv_wgrad", {"dy": np.zeros((1, 2, 2, 4), np.float32)}, "dy is f32 but x is f16"),
            ("conv_wgrad", {"kernel": [4, 3, 3, 8]}, "kernel: expected one number, or one for each of the 2 axes"),
            ("conv_wgrad", {"groups": 8}, "8 does not divide out_channels"),
            ("conv_wgrad", {"bias": (4,)}, "bias: expected True or False"),
            ("conv_wgrad", {"bias": True, "out": (4, 3, 3, 8)}, r"expected the pair \(dw, dbias\)"),
        ],
    )
    def test_bad_arguments_of_the_other_calls_are_named(self, kit, function, arguments, message):
        good = {
            "conv_transpose": {"x": (1, 4, 4, 8), "w": (8, 3, 3, 4)},
            "conv_dgrad": {"dy": (1, 2, 2, 4), "w": (4, 3, 3, 8), "size": 4},
            "conv_wgrad": {"x": (1, 4, 4, 8), "dy": (1, 2, 2, 4), "kernel": 3},
        }
        with pytest.raises(InputError, match=message):
            getattr(convbench, function)(**with_arrays(kit, good[function] | arguments))

    def test_the_gradient_of_the_bias_is_always_f32(self, kit):
        values, _ = integer_operands(WGRAD)
        values["dbias"] = values["dbias"].astype(np.float16)
        with pytest.raises(InputError, match=r"out\[1\] is f16: expected f32"):
            call_for(WGRAD, {role: kit.put(each) for role, each in values.items()})
