"""What the library's calls must do on any arrays: test_calls.py and test_calls_gpu.py both run it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import prod

import numpy as np
import pytest
from array_kits import (
    Placed,
    blank,
    channels,
    cropped,
    dense,
    every_other,
    inputs,
    off_by_one,
    permuted,
    same,
    transposed,
)
from numpy_conv import DTYPES, integer_sample
from stand_in_launcher import solve
from table_rows import full_table_of, offered

import convbench
from convbench import Problem
from convbench.algorithms import offers
from convbench.device import H100
from convbench.errors import InputError
from convbench.library import conv, tables
from convbench.library.arrays import arrays_for
from convbench.plan.case import NO_EXTRAS, Case, Extras
from convbench.plan.sizes import dense_strides


def layer(**fields):
    shape = {
        "batch": 2,
        "in_channels": 64,
        "out_channels": 64,
        "size": (9, 10),
        "kernel": 3,
        "padding": 1,
        "bias": True,
    }
    return Problem(**shape | fields)


LAYER, ODD = layer(), layer(in_channels=21)
DEPTHWISE = layer(size=(4, 5, 6), groups=64, stride=(1, 2, 1), padding="same", bias=False)
GROUPED = layer(size=(50,), groups=4, dilation=2, padding=(0,), padding_end=(3,))
TRANSPOSED = layer(out_channels=32, stride=2, output_padding=(1, 0), transposed=True)
DGRAD = layer(out_channels=32, stride=2, direction="dgrad", bias=False)
WGRAD = layer(out_channels=32, stride=2, direction="wgrad")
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


def options(problem):
    fields = ("stride", "padding", "padding_end", "dilation", "groups", *["output_padding"] * problem.transposed)
    return {field: getattr(problem, field) for field in fields} | {"tf32": problem.dtype == "tf32"}


def integer_operands(problem, seed=0, extras=NO_EXTRAS):
    """By role: small integers for those that the problem reads, and the exact results. Then the results' roles."""
    random, operands = np.random.default_rng(seed), Case(problem, H100, extras=extras).operands
    read = {o.role: random.integers(-3, 4, o.shape).astype(DTYPES[o.dtype]) for o in operands if not o.written}
    results = solve(problem, read, extras.negative_slope)
    return read | results, list(results)


def call_for(problem, arrays, **more):
    """The library's call for a problem, on arrays by role. Results among them are its `out`. Gives a list."""
    written = [each.role for each in problem.operands if each.written]
    arguments = {role: array for role, array in arrays.items() if role not in written} | options(problem)
    if outs := tuple(arrays[role] for role in written if role in arrays):
        arguments["out"] = outs if len(outs) > 1 else outs[0]
    if problem.direction == "forward":
        function = convbench.conv_transpose if problem.transposed else convbench.conv
        arguments |= {"activation": problem.activation, "residual_after": problem.residual == "after"}
    elif problem.direction == "dgrad":
        function = convbench.conv_dgrad
        arguments |= {"size": problem.size, "transposed": problem.transposed}
    else:
        function = convbench.conv_wgrad
        arguments |= {"kernel": problem.kernel, "transposed": problem.transposed, "bias": problem.bias}
    results = function(**arguments | more)
    return list(results) if len(written) > 1 else [results]


def prefer_workspace(problem):
    """Make the library choose a candidate that needs a workspace, on Hopper."""
    device = conv.describe(0)
    if device.arch != H100.arch:
        pytest.skip("only the kernels for Hopper use a workspace")
    ranked = [each for each in offered(problem, ["tma"])[:8] if each.plan(Case(problem, H100)).workspace_bytes]
    tables.register(full_table_of(problem, *ranked, device=device))


@pytest.mark.usefixtures("launches")
class OnAnyArrays:
    """For any `kit`. Each new shape or layout may cost a compilation."""

    @pytest.mark.parametrize(
        "problem", [*(layer(dtype=dtype) for dtype in DTYPES), ODD, DEPTHWISE, GROUPED], ids=lambda p: p.summary
    )
    def test_conv_is_exact(self, kit, launches, problem):
        for seed in range(2):
            sample = integer_sample(problem, seed)
            same(kit.get(convbench.conv(*inputs(kit, sample), **options(problem))), sample.y)
        assert launches[0].case.problem == problem
        assert launches[0].case.is_dense
        assert launches[0].plan is launches[1].plan

    @pytest.mark.parametrize(
        ("ways", "copied"),
        [
            ({}, ""),
            ({"x": channels(8, 24), "y": channels(16, 8)}, ""),
            ({"x": channels(1, 2), "y": channels(3, 0)}, ""),
            ({"x": cropped}, ""),
            ({"x": permuted(2, 0, 1, 3)}, ""),
            (dict.fromkeys(("x", "w", "bias", "y"), off_by_one), ""),
            (dict.fromkeys(("x", "w", "y"), permuted(0, 3, 1, 2)), ""),
            ({"x": permuted(0, 3, 1, 2)}, ""),
            ({"w": permuted(0, 3, 1, 2), "y": permuted(3, 0, 1, 2)}, ""),
            (dict.fromkeys(("x", "w", "y"), permuted(0, 3, 2, 1)), "x w y"),
            ({"w": channels(0, 8), "bias": every_other, "y": cropped}, "w bias y"),
        ],
        ids=[
            "dense",
            "slices",
            "odd slices",
            "crop",
            "permuted",
            "off by one",
            "channels first",
            "x first",
            "w and y first",
            "columns first",
            "gaps",
        ],
    )
    def test_only_what_no_kernel_reads_is_copied_and_nan_beside_it_stays_out(self, kit, launches, ways, copied):
        sample = integer_sample(LAYER)
        placed = {name: Placed(kit, getattr(sample, name), ways.get(name, dense)) for name in ("x", "w", "bias")}
        placed["y"] = blank(kit, sample.y, ways.get("y", dense))
        x, w, bias, out = arrays = [each.array for each in placed.values()]
        assert convbench.conv(x, w, bias, padding=1, out=out) is out
        for name, each in placed.items():
            each.assert_holds(getattr(sample, name))
        [launch], addresses = launches, map(arrays_for(type(x)).address, arrays)
        moved = [name for name, own in zip(placed, addresses, strict=True) if getattr(launch.tensors, name) != own]
        assert moved == copied.split()
        assert offers(launch.case, launch.candidate)

    @pytest.mark.parametrize(
        ("activation", "residual", "extras", "way"),
        [
            ("relu", "before", Extras(), dense),
            ("leaky_relu", "after", Extras("f32", "f32", 0.25), channels(8, 16)),
            ("relu6", "before", Extras("f16"), permuted(0, 3, 1, 2)),
        ],
    )
    def test_an_epilogue_is_exact_in_one_launch(self, kit, launches, activation, residual, extras, way):
        problem = layer(activation=activation, residual=residual)
        sample = integer_sample(problem, 0, extras)
        y = convbench.conv(
            *inputs(kit, sample),
            padding=1,
            scale=Placed(kit, sample.scale, every_other).array if extras.scale_dtype else None,
            activation=activation,
            negative_slope=extras.negative_slope,
            residual=Placed(kit, sample.residual, way).array,
            residual_after=residual == "after",
        )
        same(kit.get(y), sample.y)
        assert [launch.case.problem for launch in launches] == [problem]

    def test_the_residual_may_be_x_or_exactly_out_but_no_other_part_of_out(self, kit):
        problem = layer(activation="relu", residual="before")
        sample = integer_sample(problem)
        x, w, bias = inputs(kit, sample)
        y = convbench.conv(x, w, bias, padding=1, activation="relu", residual=x)
        same(kit.get(y), sample._replace(residual=sample.x).solved(problem, Extras()).y)

        both = Placed(kit, np.concatenate([sample.residual, sample.x], axis=-1))
        out, shifted = both.view(both.host[..., :64]), both.view(both.host[..., 8:72])
        convbench.conv(x, w, bias, padding=1, activation="relu", residual=out, out=out)
        with pytest.raises(InputError, match="out overlaps residual: it may only be exactly `out`"):
            convbench.conv(x, w, bias, padding=1, activation="relu", residual=shifted, out=out)
        both.assert_holds(np.concatenate([sample.y, sample.x], axis=-1))

    def test_a_broadcast_batch_is_right(self, kit):
        sample = integer_sample(LAYER)
        x, (_, w, bias) = Placed(kit, sample.x), inputs(kit, sample)
        y = convbench.conv(x.view(np.broadcast_to(x.host[:1], sample.x.shape)), w, bias, padding=1)
        same(kit.get(y), sample.y[[0, 0]])

    def test_a_nan_reaches_what_depends_on_it_and_no_other_sample(self, kit):
        sample = integer_sample(LAYER)
        sample.x[0, -1, -1, 5] = np.nan
        y = kit.get(convbench.conv(*inputs(kit, sample), padding=1))
        assert np.isnan(y[0, -2:, -2:]).all()
        same(y[1], sample.y[1])

    def test_out_may_share_a_buffer_with_x_but_no_element(self, kit):
        sample = integer_sample(LAYER)
        _, w, bias = inputs(kit, sample)
        both = Placed(kit, np.concatenate([sample.x, np.zeros_like(sample.y)], axis=-1))
        x = both.view(both.host[..., :64])
        convbench.conv(x, w, bias, padding=1, out=both.view(both.host[..., 64:]))
        for start in (0, 56):  # the signatures of the call above, at another distance
            with pytest.raises(InputError, match="out overlaps x"):
                convbench.conv(x, w, bias, padding=1, out=both.view(both.host[..., start : start + 64]))
        both.assert_holds(np.concatenate([sample.x, sample.y], axis=-1))

    def test_out_may_overlap_neither_weights_nor_bias_nor_itself(self, kit):
        x, w, bias = inputs(kit, integer_sample(LAYER))
        buffer = kit.put(np.zeros(2 * prod(LAYER.w_shape), np.float16))
        count = prod(LAYER.y_shape)
        out = kit.view(buffer, LAYER.y_shape, dense_strides(LAYER.y_shape), 0)
        with pytest.raises(InputError, match="out overlaps w"):
            convbench.conv(x, kit.view(buffer, w.shape, dense_strides(w.shape), count - 8), bias, padding=1, out=out)
        with pytest.raises(InputError, match="out overlaps bias"):
            convbench.conv(x, w, kit.view(buffer, (64,), (1,), count - 1), padding=1, out=out)
        with pytest.raises(InputError, match="out overlaps itself"):
            convbench.conv(x, w, bias, padding=1, out=kit.view(buffer, LAYER.y_shape, (0, 640, 64, 1), 0))
        assert convbench.conv(x, w, kit.view(buffer, (64,), (1,), count), padding=1, out=out) is out

    def test_a_winner_for_128_channels_is_never_launched_for_126(self, kit, launches):
        device, (tuned, odd) = conv.describe(0), (layer(in_channels=n, out_channels=n, groups=n) for n in (128, 126))
        winners = [c for c in offered(tuned) if offers(Case(tuned, device), c) and not offers(Case(odd, device), c)]
        tables.register(full_table_of(tuned, *winners[:4], device=device))
        for problem in (tuned, odd):
            sample = integer_sample(problem)
            same(kit.get(convbench.conv(*inputs(kit, sample), padding=1, groups=problem.groups)), sample.y)
        assert launches[0].candidate in winners
        assert launches[1].candidate not in winners

    def test_threads_share_a_prepared_call_but_no_workspace(self, kit, launches):
        prefer_workspace(ODD)

        def work(seed):
            sample = integer_sample(ODD, seed)
            arrays = inputs(kit, sample)
            for y in [convbench.conv(*arrays, padding=1) for _ in range(10)]:
                same(kit.get(y), sample.y)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
        assert [bool(launch.tensors.workspace) for launch in launches] == [True] * 40

    def test_batch_0_gives_an_empty_output(self, kit, launches):
        sample = integer_sample(LAYER)
        x, out, (_, w, bias) = kit.put(sample.x[:0]), kit.put(sample.y[:0]), inputs(kit, sample)
        y = convbench.conv(x, w, bias, stride=2)
        assert (tuple(y.shape), y.dtype) == ((0, 4, 4, 64), x.dtype)
        assert convbench.conv(x, w, bias, padding=1, out=out) is out
        assert not launches

    @pytest.mark.parametrize(
        "spelling",
        [
            {"padding": "same"},
            {"padding": [1, 1], "stride": [1, 1]},
            {"padding": np.array([1, 1]), "groups": np.int64(1), "dilation": (np.int32(1), 1)},
        ],
    )
    def test_options_may_be_names_lists_or_numpy_values(self, kit, launches, spelling):
        sample = integer_sample(LAYER)
        for _ in range(2):
            same(kit.get(convbench.conv(*inputs(kit, sample), **spelling)), sample.y)
        assert launches[0].plan is launches[1].plan

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"x": (1, 2, 8), "w": (8, 7, 8), "padding": 1}, "the filter does not fit on axis 0"),
            ({"dilation": 2, "stride": 2}, "the filter does not fit on axis 0"),
            ({"x": (0, 2, 2, 8)}, "the filter does not fit"),
            ({"x": (1, 8, 4, 4), "w": (8, 8, 3, 3)}, "Shapes are channels last"),
            ({"x": (4, 8)}, "one to three spatial axes"),
            ({"x": (1, 0, 4, 8)}, "size: must be from 1"),
            ({"w": (8, 3, 8)}, "expected 4 axes"),
            ({"w": (9, 3, 3, 4), "groups": 2}, "2 does not divide out_channels"),
            ({"bias": (1, 8)}, r"bias has the shape \(1, 8\): expected \(8,\)"),
            ({"out": (1, 4, 4, 8)}, r"out has the shape \(1, 4, 4, 8\): expected \(1, 2, 2, 8\)"),
            ({"w": np.zeros((8, 3, 3, 8), np.float32)}, "w is f32 but x is f16"),
            ({"out": np.zeros((1, 2, 2, 8), np.float32)}, "out is f32 but x is f16"),
            ({"x": np.zeros((1, 4, 4, 8))}, "x is float64: expected one of"),
            ({"scale": (4,)}, r"scale has the shape \(4,\): expected \(8,\)"),
            ({"residual": (1, 4, 4, 8)}, r"residual has the shape \(1, 4, 4, 8\): expected \(1, 2, 2, 8\)"),
            ({"residual": np.zeros((1, 2, 2, 8), np.float32)}, "residual is f32 but x is f16"),
            ({"activation": "mish"}, "activation: .*relu"),
            ({"activation": "leaky_relu", "negative_slope": np.nan}, "negative_slope: expected a finite number"),
            ({"w": None}, "w is a NoneType"),
            ({"bias": [0.0] * 8}, "bias is a list"),
            ({"stride": 0}, "stride: must be from 1"),
            ({"stride": 1.5}, "stride: expected a whole number"),
            ({"stride": [1, 1, 1]}, "one for each of the 2 axes"),
            ({"padding": [[1, 1], [1, 1]]}, "padding: expected one value, or a flat list"),
            ({"padding": "full"}, "'same' or 'valid'"),
            ({"groups": "2"}, "groups: expected a whole number"),
            ({"tf32": "no"}, "tf32: expected True or False"),
        ],
    )
    def test_bad_arguments_are_named(self, kit, arguments, message):
        with pytest.raises(InputError, match=message):
            convbench.conv(**with_arrays(kit, {"x": (1, 4, 4, 8), "w": (8, 3, 3, 8)} | arguments))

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


def with_arrays(kit, arguments):
    """A tuple stands for an f16 array of that shape."""
    values = {name: np.zeros(each, np.float16) if isinstance(each, tuple) else each for name, each in arguments.items()}
    return {name: kit.put(each) if isinstance(each, np.ndarray) else each for name, each in values.items()}


def check_matmul(kit, a, b, a_way, b_way, dtype="f32"):
    """Gives the operands' addresses."""
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(DTYPES[dtype]) for shape in (a, b))
    arrays = Placed(kit, a, a_way).array, Placed(kit, b, b_way).array
    same(kit.get(convbench.matmul(*arrays)), np.asarray(a.astype(float) @ b.astype(float)).astype(a.dtype))
    return list(map(arrays_for(type(arrays[0])).address, arrays))
