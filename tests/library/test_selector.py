"""The selector."""

import random
from dataclasses import replace

import pytest
from draws import draw_pairs
from paths import DATA, ROOT
from rows import in_context, problem
from table_rows import FIXTURE, LAYER, full_table_of, measurement, offered, only, table_of, timed

import convbench
from convbench import Problem
from convbench.algorithms import ALGORITHMS, KERNELS, Candidate, offers, ranked
from convbench.analysis.ranking import rank
from convbench.device import H100, KNOWN_DEVICES
from convbench.errors import InputError
from convbench.formats.results import read_results
from convbench.library import selector, tables
from convbench.library.selector import MAX_CORRECTION, choices, correction, select
from convbench.library.table import Ranked, Table, read_table, write_table
from convbench.measurement import Status
from convbench.plan.case import Case, Refusal
from convbench.plan.layout import dense_layout

EMPTY = Table({})
H200, A100 = KNOWN_DEVICES["h200"], KNOWN_DEVICES["a100"]


def edited(table, change):
    """The table of one entry, with `change` applied to its ranked candidates."""
    [entry] = table.devices[H100.name]
    return Table({H100.name: [replace(entry, ranked=tuple(change(entry.ranked)))]})


def test_with_no_entry_the_best_estimate_wins():
    selection = select(LAYER, H100, EMPTY)
    case = Case(LAYER, H100)
    assert selection.source == "estimate"
    assert selection.candidate.estimate_us(case) == offered(LAYER)[0].estimate_us(case)


@pytest.mark.parametrize("fields", [{}, {"bias": True}, {"dtype": "bf16"}, {"name": "renamed", "count": 3}])
def test_an_entry_for_the_shape_beats_the_estimate(fields):
    slowest = offered(LAYER)[-1]
    selection = convbench.select(problem(**fields), "h100", rank([timed(LAYER, slowest, 9.0)]).table)
    assert (selection.candidate, selection.source) == (slowest, "exact")
    assert "9.00 us" in selection.reason


def test_the_very_problem_comes_before_its_twin():
    twin, (first, second) = problem(bias=True), offered(LAYER)[-2:]
    table = rank([timed(LAYER, first, 9.0), timed(twin, second, 9.0)]).table
    assert [select(layer, H100, table).candidate for layer in (LAYER, twin)] == [first, second]


@pytest.mark.parametrize(
    ("fields", "source"),
    [
        ({"batch": 16}, "near"),
        ({"padding_end": 0}, "near"),
        ({"dtype": "tf32"}, "estimate"),
        ({"groups": 64}, "estimate"),
        ({"in_channels": 62}, "estimate"),
        ({"batch": 1, "size": (3, 3), "in_channels": 4096}, "estimate"),
    ],
)
def test_only_a_close_entry_of_the_same_kind_is_near(fields, source):
    assert select(problem(**fields), H100, table_of(LAYER, offered(LAYER)[0])).source == source


def test_a_near_entry_corrects_each_kernels_estimates():
    case, other = Case(LAYER, H100), problem(batch=24)
    tma, im2col = (offered(LAYER, [algorithm])[0] for algorithm in ("tma", "im2col"))
    for fast, slow in ((tma, im2col), (im2col, tma)):
        rows = [timed(LAYER, fast, fast.estimate_us(case) / 4), timed(LAYER, slow, slow.estimate_us(case) * 8)]
        selection = select(other, H100, rank(rows).table)
        assert (selection.candidate.kernel, selection.source) == (fast.kernel, "near")
        assert LAYER.summary in selection.reason


def test_the_correction_is_bounded_and_favours_the_nearest():
    assert correction("tma", []) == 1
    assert correction("tma", [(0.0, {"tma": 1.5})]) == pytest.approx(1.5)
    assert correction("direct", [(0.0, {"tma": 1.5})]) == pytest.approx(1.5)
    assert correction("tma", [(0.0, {"tma": 1e6})]) == MAX_CORRECTION
    assert 1 < correction("tma", [(1.0, {"tma": 2.0}), (3.0, {"tma": 0.5})]) < 2


def test_candidates_that_this_version_lacks_or_does_not_offer_are_passed_over():
    winner = offered(LAYER)[-1]
    unlisted = [
        Ranked(kernel, dict.fromkeys(KERNELS[kernel].config._fields, n), 1.0) for kernel in KERNELS for n in (0, 999)
    ]
    gone = [Ranked("winograd", {"tile": 4}, 1.0), Ranked(winner.kernel, winner.parameters | {"extra": 1}, 1.0)]
    table = edited(table_of(LAYER, winner), lambda ranked: (*gone, *unlisted, *ranked))
    assert select(LAYER, H100, table).candidate == winner
    for layer in (LAYER, problem(batch=16)):
        selection = select(layer, H100, edited(table, lambda ranked: ranked[:-1]))
        assert selection.source != "exact"
        assert selection.candidate in offered(layer)


def test_the_layout_rules_out_a_winner():
    layer = replace(LAYER, groups=LAYER.in_channels)
    layout = {role: dense_layout(layer)[role]._replace(alignment_bytes=2) for role in "xy"}
    case = Case(layer, H100, layout)
    winner = next(candidate for candidate in offered(layer) if not offers(case, candidate))
    runner_up = next(candidate for candidate in offered(layer)[::-1] if offers(case, candidate))
    table = full_table_of(layer, winner, runner_up)
    assert select(layer, H100, table).candidate == winner
    selection = select(layer, H100, table, layout)
    assert (selection.candidate, selection.source) == (runner_up, "exact")
    assert "1 faster cannot run here" in selection.reason

    far_behind = edited(table, lambda ranked: (ranked[0], ranked[1]._replace(time_us=500.0)))
    assert select(layer, H100, far_behind, layout).source != "exact"


def test_a_candidate_with_no_plan_is_walked_past(monkeypatch):
    def refuse(case, config):
        raise Refusal("no plan")

    for kernel in KERNELS.keys() - {"direct"}:
        monkeypatch.setitem(KERNELS, kernel, replace(KERNELS[kernel], plan=refuse))
    assert select(LAYER, H100, table_of(LAYER, offered(LAYER)[0])).candidate.kernel == "direct"
    monkeypatch.setitem(KERNELS, "direct", replace(KERNELS["direct"], plan=refuse))
    with pytest.raises(InputError, match="too large for any kernel"):
        select(LAYER, H100, EMPTY)


def test_the_choices_end_with_every_candidate_after_each_kernels_best_few():
    found = [selection.candidate for selection, _ in choices(Case(LAYER, H100), EMPTY)]
    assert sorted(found) == sorted(offered(LAYER))
    kernels = {candidate.kernel for candidate in found}
    assert {candidate.kernel for candidate in found[: selector.FEW * len(kernels)]} == kernels


@pytest.mark.parametrize("kernel", KERNELS)
def test_any_case_on_any_device_gets_a_candidate_that_it_offers(kernel):
    rng = random.Random(kernel)
    for case, _ in draw_pairs(kernel, H100, 12, per_case=1):
        device = rng.choice(list(KNOWN_DEVICES.values()))
        for table in (None, FIXTURE):
            selection = select(case.problem, device, table, case.layout)
            assert offers(Case(case.problem, device, case.layout), selection.candidate)


def test_registered_tables_come_first_then_the_users_then_the_shipped(monkeypatch, tmp_path):
    shipped, own, registered = offered(LAYER, ["tma"])[:3]
    table = table_of(LAYER, shipped)
    monkeypatch.setattr(tables, "shipped_table", lambda: table)
    monkeypatch.setattr(tables, "_registered", [])
    assert [select(LAYER, device).source for device in (H100, H200, A100)] == ["exact", "exact", "estimate"]

    write_table(tmp_path / "own.json", table_of(LAYER, own))
    monkeypatch.setenv("CONVBENCH_TABLE", str(tmp_path / "own.json"))
    assert [select(LAYER, device).candidate for device in (H100, H200)] == [own, shipped]

    tables.register(table_of(LAYER, registered))
    assert select(LAYER, H100).candidate == registered
    assert select(LAYER, H100, EMPTY).source == "estimate"


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(tables, "_registered", [])
    return lambda rows: tables.register(rank(rows).table)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("device", [H100, H200], ids=["h100", "h200"])
def test_a_real_sweep_of_one_algorithm_changes_no_exact_or_near_choice(register, algorithm, device):
    rows = read_results(ROOT / "results" / "h100" / "resnet.csv")
    swept = list(dict.fromkeys(each.problem for each in rows))[::9]
    layers = swept + [replace(layer, batch=layer.batch + 8) for layer in swept]
    before = [select(layer, device).candidate for layer in layers]
    register(in_context(only(rows, algorithm), device=device.name))
    assert [select(layer, device).candidate for layer in layers] == before


@pytest.mark.parametrize("layer", [LAYER, problem(bias=True), problem(batch=24)], ids=["exact", "twin", "near"])
def test_slow_algorithms_alone_do_not_displace_the_estimate(layer):
    table = rank(only(measurement(time_us=300.0), "im2col", "direct")).table
    assert select(layer, H100, table) == select(layer, H100, EMPTY)


def test_a_partial_entry_does_not_hide_its_full_twin():
    table = rank(only(measurement(time_us=300.0), "direct") + measurement(problem(bias=True))).table
    assert select(LAYER, H100, table).candidate.algorithm == "tma"


def test_a_partial_entry_counts_where_it_measured_the_rival_or_beats_it_on_the_same_device(register):
    shipped, direct, tma = select(LAYER, H200).candidate, offered(LAYER, ["direct"])[0], offered(LAYER, ["tma"])[-1]
    for device in (H100, H200):
        register(in_context([timed(LAYER, direct, 5.0)], device=device.name))
    assert [select(LAYER, device).candidate for device in (H100, H200)] == [direct, shipped]
    register(in_context([timed(LAYER, tma, 50.0)], device=H200.name))
    assert select(LAYER, H200).candidate == tma


def test_an_algorithm_that_failed_is_not_taken_for_one_that_was_not_swept(register):
    wrong = [timed(LAYER, offered(LAYER, ["tma"])[0], status=Status.WRONG)]
    rows = measurement(time_us=300.0)
    selection = select(LAYER, H100, rank(wrong + only(rows, "im2col", "tiling2d", "direct")).table)
    assert (selection.candidate.algorithm, selection.source) == ("im2col", "exact")
    register(wrong + only(rows, "direct"))
    assert select(LAYER, H100).candidate.algorithm == "im2col"


def test_bad_arguments_are_named(monkeypatch, tmp_path):
    with pytest.raises(InputError, match=r"expected a convbench\.Problem"):
        select({"size": [8, 8]})
    monkeypatch.setenv("CONVBENCH_TABLE", str(tmp_path / "missing.json"))
    with pytest.raises(InputError, match=r"CONVBENCH_TABLE: .*missing\.json: cannot be read"):
        select(LAYER, H100)


def test_every_entry_of_the_first_releases_table_still_serves():
    table = read_table(DATA / "table_0.1.0.json")
    [entries] = table.devices.values()
    assert len(entries) == 279
    for entry in entries:
        assert len(entry.times_us) == len(entry.ranked)
        selection = select(entry.problem, H100, table)
        assert (selection.source, selection.candidate) == ("exact", next(iter(entry.times_us)))


def test_a_candidate_is_made_again_from_its_own_config_and_from_its_former_spelling():
    chosen = select(LAYER, H100).candidate
    assert Candidate.of(chosen.kernel, chosen.config._asdict()) == chosen
    former = str(chosen).replace("consumers", "teams").replace("split_k", "parts").replace(" multicast", " sharers")
    assert former != str(chosen)
    assert Candidate.parse(former) == chosen
    assert Candidate.parse("tma_thin channels=64 width=16 warpgroups=1").config.blocks == 1


def test_a_plan_whose_workspace_dwarfs_the_operands_comes_last():
    layer = {"batch": 8, "in_channels": 64, "out_channels": 224, "size": [224, 70000], "kernel": [3, 4096], "stride": 3}
    case = Case(Problem(dtype="bf16", direction="wgrad", dilation=[1, 3], **layer), H100)
    fastest = next(iter(ranked(case).values()))[0][1]
    assert fastest.plan(case).workspace_bytes > 300e9
    assert select(case.problem, H100).candidate.plan(case).workspace_bytes < 44e9
