"""Every kernel compiles cleanly, and every candidate has a launch that the hardware takes. Needs no GPU."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from draws import HOPPER_ONLY, draw_pairs
from on_gpu import build_all

from convbench import Problem, select
from convbench.algorithms import ALGORITHMS, KERNELS, Candidate, candidates, offers, ranked
from convbench.algorithms.im2col.splits import finishing
from convbench.algorithms.instruments.plans import (
    bias_gradient_plan,
    elementwise_plan,
    idle_plan,
    reference_plan,
    verify_plan,
)
from convbench.algorithms.tiling2d import matmul
from convbench.algorithms.tiling2d.estimates import matmul_tiles
from convbench.bench.reference.bounds import bound
from convbench.cuda import compiler
from convbench.device import H100, KNOWN_DEVICES
from convbench.formats.sweep_file import STOCK_CONFIGS, read_sweeps
from convbench.library.selector import launched
from convbench.library.tables import shipped_table
from convbench.plan.case import Case, Refusal
from convbench.plan.launch import Binary, Plan
from convbench.plan.sources import KERNEL_FOLDER
from convbench.plan.structs import Pointer

DEVICES = [KNOWN_DEVICES[name] for name in ("a100", "rtx4090", "h100", "rtx5090")]
LAYERS = [
    {"in_channels": 3, "out_channels": 64, "size": [224, 224], "kernel": 7, "stride": 2, "padding": 3, "bias": True},
    {"in_channels": 128, "out_channels": 128, "size": [8, 28, 28], "kernel": 3, "padding": 1},
    {"in_channels": 45, "out_channels": 21, "size": [1000], "kernel": 5, "dilation": 3},
    {"in_channels": 96, "out_channels": 96, "size": [56, 56], "kernel": 5, "padding": 2, "groups": 96},
    {"in_channels": 128, "out_channels": 128, "size": [56, 56], "kernel": 3, "padding": 1, "groups": 32},
]


def stock_problems():
    return read_sweeps(sorted(STOCK_CONFIGS.glob("*.yaml")))


def spilling(pairs):
    clean = build_all([candidate.plan(case) for case, candidate in pairs])
    return [
        (case.problem.summary, str(candidate)) for (case, candidate), ok in zip(pairs, clean, strict=True) if not ok
    ]


@pytest.mark.parametrize("device", DEVICES, ids=lambda device: f"sm_{device.arch}")
def test_each_kernels_first_choice_compiles_without_spills(device):
    kinds = {"f16": {}, "bf16": {"activation": "silu", "residual": "before"}, "f32": {}, "tf32": {"activation": "relu"}}
    problems = [Problem(dtype=dtype, batch=8, **kinds[dtype], **layer) for dtype in kinds for layer in LAYERS]
    chosen = [*zip(("f16", "f32", "tf32", "bf16", "f16"), LAYERS, strict=True), ("bf16", LAYERS[1])]
    problems += [
        Problem(dtype=dtype, batch=8, direction=direction, **layer)
        for dtype, layer in chosen
        for direction in ("dgrad", "wgrad")
    ]
    problems += [
        Problem(dtype=dtype, in_channels=1, out_channels=1, size=[99, 99], kernel=25) for dtype in ("f16", "f32")
    ]
    problems += [replace(problem, layout="channels_first") for problem in problems[5:10]]
    problems += [Problem(dtype="tf32", in_channels=64, out_channels=32, groups=2, size=[5, 9, 9], kernel=3)]
    cases = [Case(problem, device) for problem in problems]
    pairs = [(case, estimates[0][1]) for case in cases for estimates in ranked(case).values()]
    portable = set(KERNELS) - set(HOPPER_ONLY)
    assert {candidate.kernel for _, candidate in pairs} == (set(KERNELS) if device.arch == 90 else portable)
    if device.arch in (89, 120):  # their code is nearly sm_80's, so each takes half of every kernel's pairs
        pairs = sorted(pairs, key=lambda pair: pair[1].kernel)[device.arch % 2 :: 2]
    assert not spilling(pairs)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({"in_channels": 32, "out_channels": 32, "size": [90, 200], "kernel": [5, 7], "stride": 2}, "up to 12 taps"),
        ({"size": [40, 40], "kernel": 3, "padding": 24, "dilation": 24}, "skips the taps"),
        ({"out_channels": 2, "size": [100, 100], "kernel": 5}, "a product takes a row of taps"),
        ({"in_channels": 42, "out_channels": 64, "size": [8, 40, 40], "kernel": [3, 1, 1]}, "raw rows"),
    ],
)
def test_an_awkward_layer_gets_the_way_that_is_for_it(layer, words):
    case = Case(Problem(**{"batch": 8, "in_channels": 256, "out_channels": 256} | layer), H100)
    candidate = select(case.problem, H100).candidate
    assert words in candidate.record.describe(case, candidate.config).fetch
    assert len(candidate.plan(case).launches) == 1
    assert not spilling([(case, candidate)])


@pytest.mark.parametrize("device", DEVICES, ids=lambda device: f"sm_{device.arch}")
def test_the_other_kernels_compile_without_spills(device):
    case = Case(Problem(activation="gelu", residual="after", **LAYERS[0]), device)
    rows, columns = matmul.Stack((0, 0), 4096, True, 16), matmul.Stack((0, 0), 4096, False, 16)
    product = matmul.Product("f32", (1, 1), 4096, 4096, 4096, rows, columns)
    plans = [
        idle_plan(device),
        elementwise_plan(case),
        elementwise_plan(Case(replace(case.problem, layout="channels_first"), device)),
        bias_gradient_plan(Case(Problem(direction="wgrad", layout="channels_first", **LAYERS[0]), device)),
        Plan((finishing(case, 2, Pointer("workspace")),)),
        reference_plan(case, 0, 1),
        verify_plan(case, range(1), 0, *bound(case.problem)),
        matmul.plan(product, device, matmul_tiles(product, device)[0]),
    ]
    assert all(build_all(plans))
    built = (
        {plan.launches[0].binary.function for plan in plans}
        | set(KERNELS)
        | {"repack", "sum_partials", "bias_gradient", "transpose"}
    )
    assert built == {path.stem for path in KERNEL_FOLDER.rglob("*.cu")}


def test_the_shipped_winners_compile_without_spills_or_have_a_close_runner_up():
    """The NVRTC here may be newer than the one that they were measured with, and refuse a rare one."""
    entries = shipped_table().devices[H100.name][::18]
    winners = [(Case(entry.problem, H100), select(entry.problem, H100).candidate) for entry in entries]
    refused = dict(spilling(winners))
    assert len(refused) <= len(entries) // 50, refused
    for entry in (entry for entry in entries if entry.problem.summary in refused):
        runner_up = launched(Case(entry.problem, H100)).candidate
        assert entry.times_us[runner_up] < 1.1 * min(entry.times_us.values())


def test_a_kernel_that_spills_or_does_not_compile_is_refused():
    case = Case(Problem(dtype="f32", **LAYERS[1]), H100)
    binary = max(candidates(case, "tiling2d"), key=lambda each: each.config.thread_rows).plan(case).launches[0].binary
    cramped = binary._replace(parameters=tuple((dict(binary.parameters) | {"BLOCKS_PER_SM": 4}).items()))
    for _ in ("built", "remembered"):
        with pytest.raises(compiler.SpillError, match="stack frame"):
            compiler.build(cramped)
    with pytest.raises(compiler.BuildError, match="has no member"):
        compiler.build(Binary.of("direct/direct.cu", 90, "f16"))


@pytest.mark.parametrize("device", [H100, KNOWN_DEVICES["rtx4090"]], ids=lambda device: f"sm_{device.arch}")
def test_every_candidate_of_the_stock_problems_fits_the_device(device):
    hard = read_sweeps([Path("hard_cases"), Path("hard_gradients")])
    for case in (Case(problem, device) for problem in [*stock_problems()[::17], *hard]):
        estimates = ranked(case)
        assert estimates.keys() & {"direct", "direct_wgrad"}
        for estimate_us, candidate in (pair for kernel in estimates.values() for pair in kernel):
            assert estimate_us > 0
            for launch in candidate.plan(case).launches:
                assert launch.shared_bytes <= device.shared_bytes, (case.problem, candidate)
                assert 0 < launch.threads <= 1024
                assert launch.blocks > 0
                assert launch.blocks % launch.cluster == 0


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_candidate_survives_its_spelling(kernel):
    for case, candidate in draw_pairs(kernel, H100, 12):
        assert Candidate.parse(str(candidate)) == candidate
        assert offers(case, candidate)


@pytest.mark.parametrize(
    ("fields", "refusing"),
    [
        ({"dtype": "f16"}, set()),
        ({"dtype": "tf32"}, {"tiling2d"}),
        ({"dtype": "f32"}, {"im2col"}),
        ({"groups": 2}, set()),
        ({"groups": 8}, {"tma"}),
        ({"groups": 2, "size": [5, 9, 9]}, set()),
        ({"groups": 2, "size": [5, 9, 9], "out_channels": 24, "dtype": "tf32"}, {"tiling2d"}),
        ({"groups": 2, "size": [5, 9, 9], "in_channels": 48}, {"tma"}),
        ({"in_channels": 1, "size": [9000], "kernel": 1024, "stride": 256, "padding": 0}, set()),
        ({"direction": "dgrad", "stride": 2}, {"tiling2d"}),
        ({"stride": 8}, set()),
        ({"stride": 9}, {"tma"}),
        ({"in_channels": 45, "out_channels": 21}, set()),
        ({"dilation": 65, "size": [140, 140]}, set()),
    ],
)
def test_an_algorithm_refuses_only_what_it_cannot_serve(fields, refusing):
    layer = {"in_channels": 64, "out_channels": 64, "size": [67, 67], "kernel": 3, "padding": 1}
    case, serving = Case(Problem(**layer | fields), H100), set()
    for algorithm in ALGORITHMS:
        with suppress(Refusal):
            serving |= {candidate.algorithm for candidate in candidates(case, algorithm)}
    assert serving == set(ALGORITHMS) - refusing


@pytest.mark.parametrize(("rank", "last"), [(1, 32768), (2, 128), (3, 16)])
def test_im2col_maps_are_used_up_to_their_corner_limit_and_boxes_beyond(rank, last):
    def uses_runs(dilation):
        problem = Problem(batch=2, in_channels=64, out_channels=64, size=[last + 4] * rank, kernel=2, dilation=dilation)
        case = Case(problem, H100, exhaustive=True)
        return any(candidate.plan(case).launches[0].arguments[0].corners for candidate in candidates(case, "tma"))

    assert uses_runs(last)
    assert not uses_runs(last + 1)


@pytest.mark.parametrize(
    ("fields", "absent"),
    [
        ({"in_channels": 3, "size": [2**30, 7], "kernel": [2, 3], "stride": [257, 2], "padding": [0, 1]}, "tma_thin"),
        ({"size": [2**29 + 7], "kernel": 2**29}, "tma"),
    ],
)
def test_a_kernel_whose_counters_would_overflow_leaves_the_problem_to_direct(fields, absent):
    kernels = ranked(Case(Problem(**{"in_channels": 1, "out_channels": 1} | fields), H100))
    assert "direct" in kernels
    assert absent not in kernels


def test_depthwise_threads_are_numbered_within_31_bits():
    problem = Problem(batch=111111111, in_channels=1, out_channels=1, size=[18], kernel=3, dilation=17, padding=17)
    case = Case(problem, H100)
    launches = [candidate.plan(case).launches[0] for _, candidate in ranked(case)["depthwise"]]
    assert all(launch.blocks * launch.threads < 2**31 for launch in launches)
