"""A layer over many sizes, and its prospects against cuDNN."""

import random
from dataclasses import replace

import pytest
from draws import draw_resized
from rows import problem, row
from table_rows import LAYER, offered, timed

from convbench import Problem, select
from convbench.algorithms import KERNELS, candidates
from convbench.analysis.ranking import rank
from convbench.cuda import compiler
from convbench.device import H100, KNOWN_DEVICES
from convbench.library import tables
from convbench.library.prospects import expected_loss
from convbench.library.repertoire import MAX_BINARIES, Repertoire, repertoire_of
from convbench.plan.case import Case

AUDIO = Problem(in_channels=128, out_channels=128, size=[1000], kernel=7, padding=3)


@pytest.fixture(autouse=True)
def built(monkeypatch):
    binaries = set()
    monkeypatch.setattr(compiler, "build", lambda binary: binaries.add(binary) or b"")
    monkeypatch.setattr(tables, "_registered", [])
    return binaries


@pytest.mark.parametrize("fields", [{}, {"direction": "wgrad"}, {"groups": 128}, {"transposed": True, "stride": 4}])
def test_many_sizes_keep_to_a_few_binaries_and_near_the_selectors_choice(built, fields):
    repertoire, rng = Repertoire(), random.Random(0)
    sizes = [{"batch": rng.choice((1, 4, 16)), "size": [int(2 ** rng.uniform(3, 16))]} for _ in range(150)]
    cases = [Case(replace(AUDIO, **fields, **size), H100) for size in sizes]
    chosen = [repertoire.thrifty(case).candidate for case in cases]
    assert len(built) <= MAX_BINARIES
    case, candidate = max(zip(cases, chosen, strict=True), key=lambda pair: pair[0].problem.pixels)
    assert candidate.estimate_us(case) < 1.3 * select(case.problem, H100).candidate.estimate_us(case)


def test_a_fixed_size_gets_the_selectors_choice():
    assert Repertoire().best(Case(LAYER, H100)).candidate == select(LAYER, H100).candidate


def test_sizes_of_one_layer_share_a_repertoire():
    first, resized, other = (repertoire_of(Case(problem(**each), H100)) for each in ({}, {"batch": 3}, {"bias": True}))
    assert first is resized
    assert first is not other


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_resized_candidate_fits_the_hardware(kernel):
    for case, candidate in draw_resized(kernel, H100, 2):
        assert candidate.kernel == kernel
        assert all(launch.shared_bytes <= H100.shared_bytes for launch in candidate.plan(case).launches)


def loss(layer, device=H100):
    return expected_loss(Case(layer, device), lambda: select(layer, device).candidate)


@pytest.mark.parametrize(("cudnn_us", "expected"), [(9.9, ""), (5.0, "it was measured at 0.50 of cuDNN's speed")])
def test_a_layers_own_entry_decides(cudnn_us, expected):
    tables.register(rank([timed(LAYER, offered(LAYER)[0], 10.0), row(LAYER, "cudnn", cudnn_us, config="eng7")]).table)
    assert loss(LAYER) == expected


def test_a_layer_with_no_entry_goes_by_its_peers_on_the_same_gpu():
    assert not loss(AUDIO)
    assert loss(AUDIO, KNOWN_DEVICES["h200"]) == "no table has measurements of NVIDIA H200"
    assert not loss(problem(in_channels=256, size=[300, 300], kernel=15, stride=12))
    case = Case(AUDIO, H100)
    assert "estimated to be slower" in expected_loss(case, lambda: candidates(case, "direct")[0])
