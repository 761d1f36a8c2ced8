"""Every field of a problem passes through every layer, and files from before a field still open."""

import csv
import io
import json
import pickle
from dataclasses import astuple, replace
from inspect import signature
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner
from paths import DATA
from rows import LATER, in_context, make, problem, race, row

from convbench import Problem, select
from convbench.algorithms import ALGORITHMS, KERNELS, Candidate, candidates, ranked
from convbench.analysis.compare import compare
from convbench.analysis.merging import merged_outcomes, timed, updated
from convbench.analysis.ranking import rank
from convbench.analysis.rule import Rule, Verdict
from convbench.cli import main
from convbench.device import H100, KNOWN_DEVICES
from convbench.errors import InputError
from convbench.formats.results import COLUMNS, read_results, read_results_to_rewrite, write_results
from convbench.formats.sweep_file import read_sweep, write_sweep
from convbench.library.table import Table, read_table, table_text, write_table
from convbench.library.table_model import schema_text
from convbench.measurement import Status
from convbench.plan.case import Case
from convbench.problem import FIELDS, SHAPE_FIELDS, VARIANT_DEFAULTS

OLD_RESULTS = DATA / "results_format_1.csv"
PLAIN = make()
# For each field, a problem in which it is not as in PLAIN.
CHANGED = {
    field: make(**{field: value})
    for field, value in {
        **{"dtype": "bf16", "batch": 2, "in_channels": 4, "out_channels": 4, "size": (9, 9), "kernel": 1, "stride": 2},
        **{"padding": 1, "padding_end": 1, "dilation": 2, "groups": 2, "bias": True, "direction": "dgrad"},
        **{"transposed": True, "activation": "relu", "residual": "before", "layout": "channels_first"},
    }.items()
} | {"output_padding": make(transposed=True, stride=2, output_padding=(0, 1))}
PROBLEMS = [PLAIN, *CHANGED.values(), make(transposed=True, stride=2), make(direction="wgrad", bias=True)]
GRADIENTS_AND_TRANSPOSED = [
    make(direction=direction, transposed=transposed, stride=2, bias=direction != "dgrad")
    for direction in ("forward", "dgrad", "wgrad")
    for transposed in (False, True)
    if transposed or direction != "forward"
]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def whole(problems):
    return sorted(map(astuple, problems))


def saved(name, text):
    Path(name).write_text(text)
    return Path(name)


def best(layer):
    return next(iter(ranked(Case(layer, H100)).values()))[0][1]


def table_of(*layers):
    """Each entry ranks the candidate that suits PLAIN."""
    [[entry]] = rank([row(PLAIN, best(PLAIN).algorithm, 9.0, config=str(best(PLAIN)))]).table.devices.values()
    return Table({H100.name: [replace(entry, problem=layer) for layer in layers]})


def test_these_tests_know_every_field():
    assert CHANGED.keys() == set(SHAPE_FIELDS)
    assert signature(Problem).parameters.keys() == set(FIELDS)
    assert all(getattr(PLAIN, field) == default for field, default in VARIANT_DEFAULTS.items())


def test_every_field_tells_problems_apart_and_survives_a_copy():
    for identity in (lambda each: each, lambda each: each.summary, lambda each: repr(each.key)):
        assert len(set(map(identity, PROBLEMS))) == len(PROBLEMS)
    assert whole(map(replace, PROBLEMS)) == whole(pickle.loads(pickle.dumps(PROBLEMS))) == whole(PROBLEMS)


def test_which_fields_share_a_tuning():
    sharing = {field for field, changed in CHANGED.items() if changed.tuning_key == PLAIN.tuning_key}
    assert sharing == {"dtype", "bias", "activation", "residual"}
    assert CHANGED["output_padding"].tuning_key != make(transposed=True, stride=2).tuning_key


def test_every_field_survives_yaml_and_the_csv_of_plan():
    write_sweep(Path("all.yaml"), PROBLEMS)
    assert Path("all.yaml").read_text().splitlines()[1].count(":") == 6  # no default but the dtype and batch
    assert whole(read_sweep(Path("all.yaml"))) == whole(PROBLEMS)
    planned = command("plan all.yaml --format csv -a direct --device h100").stdout
    assert whole(read_sweep(saved("all.csv", planned))) == whole(PROBLEMS)


def test_every_field_survives_results():
    write_results(Path("all.csv"), [row(each, time_us=9.0) for each in PROBLEMS])
    assert whole(each.problem for each in read_results(Path("all.csv"))) == whole(PROBLEMS)
    cells = next(csv.DictReader(io.StringIO(Path("all.csv").read_text())))
    assert ",".join(cells[field] for field in FIELDS[-6:]) == "forward,false,0x0,none,none,channels_last"


def test_every_field_survives_a_table():
    write_table("all.json", table_of(*PROBLEMS))
    jsonschema.validate(json.loads(Path("all.json").read_text()), json.loads(schema_text()))
    assert whole(entry.problem for entry in read_table("all.json").devices[H100.name]) == whole(PROBLEMS)
    assert not any(field in table_text(table_of(PLAIN)) for field in FIELDS[-6:])


def test_lists_of_variants_sweep():
    text = """
    defaults: {in_channels: 8, out_channels: 8, size: 9x9, kernel: 3, stride: 2}
    problems:
      - {direction: [forward, DGRAD, wgrad], transposed: [no, yes], layout: [NHWC, NCHW]}
      - {activation: [ReLU, gelu], residual: [none, after]}
      - {transposed: true, output_padding: [[0, 1], 1]}
    """
    problems = read_sweep(saved("sweep.yaml", text))
    assert len(problems) == 12 + 4 + 2
    assert [each.output_padding for each in problems[-2:]] == [(0, 1), (1, 1)]


@pytest.mark.parametrize("column", ["direct", "section", "activation_bytes", "result"])
def test_a_column_that_only_resembles_a_variant_is_passed_over(column):
    assert read_sweep(saved("a.csv", f"in_channels,out_channels,size,kernel,{column}\n8,16,10x12,3,7\n")) == [PLAIN]


@pytest.mark.parametrize("column", ["transpose", "activations", "out_padding", "memory_format"])
def test_a_misspelt_variant_is_not_passed_over(column):
    with pytest.raises(InputError, match=f"unknown column '{column}'; did you mean"):
        read_sweep(saved("a.csv", f"in_channels,out_channels,size,kernel,{column}\n8,16,10x12,3,1\n"))


def test_a_block_of_anchors_may_be_named_residual():
    text = "residual: &block {in_channels: 8, out_channels: 16, size: 10x12, kernel: 3}\nproblems: [*block]\n"
    assert read_sweep(saved("a.yaml", text)) == [PLAIN]
    with pytest.raises(InputError, match="a field belongs under"):
        read_sweep(saved("a.yaml", text + "activation: relu\n"))


@pytest.mark.parametrize("layer", GRADIENTS_AND_TRANSPOSED, ids=lambda layer: layer.variant)
def test_a_gradient_or_transposed_layer_is_planned_tuned_and_selected(layer):
    write_sweep(Path("a.yaml"), [layer])
    chosen = best(layer)
    assert f"    {chosen}\n" in command("plan a.yaml --list --device h100").stdout
    write_results(Path("a.csv"), [row(layer, chosen.algorithm, 0.5, config=str(chosen))])
    assert command("tune a.csv --export a.json").exit_code == 0
    assert f"{layer.summary}\n  {chosen}\n  exact" in command("select a.yaml --table a.json --device h100").stdout


@pytest.mark.parametrize("field", CHANGED)
def test_the_direct_family_takes_every_value_on_any_gpu(field):
    assert candidates(Case(CHANGED[field], KNOWN_DEVICES["a100"]), "direct")


def test_what_a_kernel_does_not_declare_is_refused_with_the_field():
    write_sweep(Path("a.yaml"), [CHANGED["direction"]])
    assert "tiling2d refuses: it does not take direction: dgrad" in command("plan a.yaml --list --device h100").stdout


@pytest.mark.parametrize("field", VARIANT_DEFAULTS)
def test_only_an_entry_that_shares_its_tuning_bears_on_a_plain_problem(field):
    source = select(PLAIN, "h100", table_of(CHANGED[field])).source
    assert source == {"activation": "exact", "residual": "exact", "layout": "near"}.get(field, "estimate")


def test_a_report_tells_variants_of_one_name_apart():
    layers = [problem(), problem(activation="relu"), problem(direction="dgrad")]
    write_results(Path("a.csv"), [each for layer in layers for each in race(layer, {"tma": 15.0, "cudnn": 25.0})])
    printed = command("report a.csv").stdout
    assert all(words in printed for words in ("layer (relu)", "layer (dgrad)", "dense 2D fused", "dense 2D dgrad"))


class TestBothFormats:
    NEW = tuple(row(each, time_us=9.0, floor_us=None) for each in PROBLEMS)

    @pytest.fixture(autouse=True)
    def _new_results(self, _in_a_new_folder):
        write_results(Path("new.csv"), self.NEW)

    def test_joined_files(self):
        old, new = OLD_RESULTS.read_text(), Path("new.csv").read_text()
        joined = saved("joined.csv", old + new + "\ufeff" + old)
        old_rows = read_results(OLD_RESULTS)
        assert read_results(joined) == read_results_to_rewrite(joined) == [*old_rows, *self.NEW, *old_rows]
        assert read_sweep(joined) == [*read_sweep(OLD_RESULTS), *PROBLEMS]

    def test_rows_merged_under_one_header(self):
        with Path("new.csv").open("a") as file:
            csv.DictWriter(file, COLUMNS).writerows(csv.DictReader(io.StringIO(OLD_RESULTS.read_text())))
        assert read_results(Path("new.csv")) == [*self.NEW, *read_results(OLD_RESULTS)]

    def test_an_added_column_under_any_header_is_not_rewritten_away(self):
        annotated = "".join(f"remark,{line}\n" for line in OLD_RESULTS.read_text().splitlines())
        with pytest.raises(InputError, match="does not write: remark"):
            read_results_to_rewrite(saved("joined.csv", annotated + Path("new.csv").read_text()))


class TestRenamedParameters:
    CANDIDATE = next(iter(ranked(Case(problem(), H100), ["tma"])["tma"]))[1]

    def rows(self, **fields):
        """A race that names its parameters as format 1 did, and a later one."""
        former = str(self.CANDIDATE)
        for old_name, name in KERNELS["tma"].former_names.items():
            former = former.replace(f" {name}=", f" {old_name}=")
        assert (former != str(self.CANDIDATE), Candidate.parse(former)) == (True, self.CANDIDATE)
        later = row(problem(), **{"time_us": 15.0} | fields, config=str(self.CANDIDATE))
        return [row(problem(), time_us=15.0, config=former)], in_context([later], date=LATER)

    def test_a_table_from_old_results_has_todays_names(self):
        [[entry]] = rank(self.rows()[0]).table.devices.values()
        assert entry.ranked[0].parameters == self.CANDIDATE.parameters

    def test_a_rename_is_no_change(self):
        [comparison] = compare(*self.rows(), Rule())
        assert comparison.passed
        assert [each.verdict for each in comparison.judgements] == [Verdict.SAME]

    def test_a_later_failure_replaces_the_time_under_the_former_name(self):
        old, failure = self.rows(time_us=None, status=Status.WRONG)
        assert not timed(updated(old, failure, ALGORITHMS))
        assert merged_outcomes(old + failure)[0].winner is None


def test_a_table_pickled_by_the_first_release_serves():
    table = pickle.loads((DATA / "table_0.1.0.pickle").read_bytes())
    stored = {entry.problem: entry for entry in read_table(DATA / "table_0.1.0.json").devices[H100.name]}
    assert len(table.devices[H100.name]) == 3
    for entry in table.devices[H100.name]:
        selection = select(entry.problem, "h100", table)
        assert (selection.source, selection.candidate) == ("exact", next(iter(stored[entry.problem].times_us)))


def test_an_unpickled_entry_finds_its_candidates_again():
    [entry] = table_of(PLAIN).devices[H100.name]
    vars(entry)["times_us"] = {"a candidate of another version": 9.0}
    assert pickle.loads(pickle.dumps(entry)).times_us == {best(PLAIN): 9.0}
