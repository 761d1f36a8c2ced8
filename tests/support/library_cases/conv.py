"""What `conv` must do on any arrays."""

from concurrent.futures import ThreadPoolExecutor
from math import prod

import numpy as np
import pytest
from array_kits import Placed, blank, channels, cropped, dense, every_other, inputs, off_by_one, permuted, same
from numpy_conv import DTYPES, integer_sample
from table_rows import full_table_of, offered

import convbench
from convbench.algorithms import offers
from convbench.errors import InputError
from convbench.library import conv, tables
from convbench.library.arrays import arrays_for
from convbench.plan.case import Case, Extras
from convbench.plan.sizes import dense_strides
from library_cases.calls import DEPTHWISE, GROUPED, LAYER, ODD, layer, options, prefer_workspace, with_arrays


class ConvCases:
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
