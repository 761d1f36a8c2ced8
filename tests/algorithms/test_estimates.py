"""The estimates' coefficients, and how well they choose in a replay of the committed results."""

from dataclasses import replace

import pytest
from paths import ROOT
from rows import in_context, problem

from convbench.algorithms import KERNELS, ranked
from convbench.algorithms.common.estimates import coefficients_for, on_trial, stored_sections
from convbench.analysis.replay import Score, held_out, replay, replay_all
from convbench.device import H100
from convbench.formats.results import read_results
from convbench.formats.sweep_file import read_sweeps
from convbench.library.selector import select
from convbench.plan.case import Case

STOCK = sorted(ROOT.glob("results/h100/*.csv"))
ASSORTED = ROOT / "benchmarks/assorted/h100.csv"
STORED = stored_sections(H100.name)
WGRADS = (  # that reach every kernel of the weight gradient, on each of its paths
    {"groups": 64},
    {"in_channels": 3},
    {"in_channels": 3, "stride": 2},
    {"dtype": "f32"},
    {"in_channels": 144},
)

# Four measurements of the same kernels gave a loss of up to 1.0150, a place of up to 2.90 and an error of up to 0.176.
# No winner is missed by the coefficients that a sweep ran with; benchmarks/fit.py lets a refit miss 2%.
LIMITS = Score(loss=1.0175, place=3.05, missed=0.02, error=0.19)
# So that a rare kind of problem is not lost in the mean. The worst kind had a loss of 1.022 and a place of 3.39.
KIND_LOSS, KIND_PLACE = 1.03, 3.85


@pytest.fixture(scope="module")
def results():
    return [read_results(path) for path in (*STOCK, ASSORTED)]


def past_limits(files):
    replayed = replay_all(files, H100)
    score = Score.of(replayed)
    figures = list(zip(Score._fields, score, LIMITS, strict=True))
    for kind in {each.problem.kind for each in replayed}:
        score = Score.of([each for each in replayed if each.problem.kind == kind])
        figures += [(f"{kind} loss", score.loss, KIND_LOSS), (f"{kind} place", score.place, KIND_PLACE)]
    return {name: figure for name, figure, limit in figures if figure > limit}


def scrambled(section, factor):
    """Its coefficients, in turn divided and multiplied by the factor."""
    values = STORED[section].items()
    return {name: value * factor if i % 2 else value / factor for i, (name, value) in enumerate(values)}


def test_the_selector_chooses_as_well_as_it_did(results):
    assert past_limits(results) == {}


def test_the_limits_hold_for_another_measurement():
    """Even for one with other launch times, which the replay takes once it is labelled as the standard setup."""
    paths = [*sorted(ROOT.glob("results/h100-no-dependent-launch/*.csv")), ASSORTED]
    assert past_limits([in_context(read_results(path), dependent_launch=True) for path in paths]) == {}


@pytest.mark.parametrize(("section", "factor", "figure"), [("tma", 2, "place"), ("packed", 3, "grouped loss")])
def test_spoilt_coefficients_fail_the_replay(section, factor, figure):
    results = [read_results(path) for path in (ROOT / "results/h100/resnext50.csv", ASSORTED)]
    assert figure not in past_limits(results)
    with on_trial(H100.name, STORED | {section: scrambled(section, factor)}):
        assert figure in past_limits(results)
    assert vars(getattr(coefficients_for(H100.name), section)) == STORED[section]


def test_the_replay_chooses_what_the_selector_does(results):
    for file in held_out(results, H100):
        for each in replay(file._replace(entries=file.entries[::6]), H100):
            assert each.choice == select(each.problem, H100, file.others).candidate


def test_a_held_out_shape_takes_its_twins_along():
    rows = read_results(ROOT / "results/h100/resnet.csv")
    first = rows[0].problem
    twins = [replace(row, problem=replace(row.problem, dtype="bf16", bias=not row.problem.bias)) for row in rows]
    file, _ = held_out([[row for row in rows if row.problem == first], twins], H100)
    left = {entry.problem for entry in file.others.devices[H100.name]}
    assert left == {row.problem for row in twins} - {twins[0].problem}


def test_every_coefficient_changes_an_estimate_or_the_tiles_that_are_listed():
    problems = [
        problem(batch=1, in_channels=512, activation="silu", residual="before", bias=True),
        problem(groups=64, activation="relu"),
        problem(groups=64, activation="relu", layout="channels_first", batch=256, size=[30, 30]),
        problem(layout="channels_first"),
        *(problem(groups=64, kernel=15, dtype=dtype) for dtype in ("f16", "f32")),
        *(problem(direction="dgrad", stride=2, groups=groups) for groups in (1, 8, 64)),
        problem(direction="wgrad", in_channels=24, out_channels=24, groups=24),
        *(problem(direction="wgrad", **fields) for fields in WGRADS),
        *read_sweeps([ROOT / "configs/resnet_f32.yaml", ROOT / "benchmarks/assorted/layers.csv"]),
    ]
    unused = [(section, name) for section, values in STORED.items() for name in values]

    def changes(section, name, problem, before):
        with on_trial(H100.name, STORED | {section: STORED[section] | {name: STORED[section][name] * 10}}):
            return ranked(Case(problem, H100)) != before

    for each in problems:
        before = ranked(Case(each, H100))
        unused = [key for key in unused if not changes(*key, each, before)]
    assert unused == []


@pytest.mark.parametrize("factor", [8, 1 / 8])
def test_no_coefficient_changes_what_an_exhaustive_case_offers(factor):
    problems = [
        problem(),
        problem(dtype="f32", batch=1),
        problem(in_channels=3, kernel=7, stride=2),
        problem(groups=16),
        problem(groups=64, kernel=9),
        problem(groups=64, layout="channels_first"),
        *(problem(direction="wgrad", **fields) for fields in WGRADS),
    ]

    def offered():
        kernels = (ranked(Case(each, H100, exhaustive=True)).values() for each in problems)
        return [{candidate for estimates in each for _, candidate in estimates} for each in kernels]

    before = offered()
    assert {candidate.kernel for each in before for candidate in each} == set(KERNELS)
    with on_trial(H100.name, {section: scrambled(section, factor) for section in STORED}):
        assert offered() == before
