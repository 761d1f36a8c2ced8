"""benchmarks/figures.py, on the committed results."""

from importlib import import_module

import pytest
from paths import ROOT

from convbench.formats.results import read_results, write_results


@pytest.fixture
def figures(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("figures")


def test_the_committed_pages_are_what_the_script_writes(figures):
    stale = [path.name for path, page in figures.pages().items() if path.read_text() != page]
    assert not stale, "run `python benchmarks/figures.py`"


@pytest.mark.parametrize(("speedup", "shown"), [(0.96, "0.96x"), (0.996, "0.996x"), (0.9999, "0.999x"), (1, "1.00x")])
def test_a_loss_never_reads_as_a_tie(figures, speedup, shown):
    assert figures.ratio(speedup) == shown


def test_a_problem_without_a_winner_is_not_left_out_of_the_means(figures, tmp_path):
    rows = read_results(ROOT / "results/h100/vit_b_16.csv")
    write_results(tmp_path / "lost.csv", [row for row in rows if row.algorithm == "cudnn"])
    with pytest.raises(ValueError, match=r"lost\.csv: convbench or cuDNN has no time"):
        figures.read_layers([tmp_path / "lost.csv"])
