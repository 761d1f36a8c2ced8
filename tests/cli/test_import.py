"""`convbench import`."""

import pytest
from click.testing import CliRunner
from logs import CUTLASS, MIOPEN, MIOPEN_NCHW, layer

from convbench.cli import main
from convbench.formats.sweep_file import read_sweep


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.txt"


def run(*arguments):
    return CliRunner().invoke(main, ["import", *map(str, arguments)])


def test_the_command_writes_a_sweep_file_and_lists_the_rest_on_stderr(log, tmp_path):
    log.write_text(f"{MIOPEN}\n# {MIOPEN} -F 2\n{CUTLASS}\n# {MIOPEN} -F 4\n")
    result = run(log, "-o", tmp_path / "sweep.yaml", "--dtype", "bf16")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "skipped 2 (commented out): line 2, line 4" in result.stderr
    (problem,) = read_sweep(tmp_path / "sweep.yaml")
    assert (problem, problem.count, problem.name) == (layer(dtype="bf16"), 2, problem.summary)
    assert run(log, "--dtype", "bf16").stdout == (tmp_path / "sweep.yaml").read_text()


def test_a_training_log_gives_a_sweep_file_of_every_direction(log, tmp_path):
    log.write_text("".join(f"{MIOPEN} -m trans -F {bit}\n" for bit in (1, 2, 4, 4)))
    assert run(log, "-o", tmp_path / "sweep.yaml", "--dtype", "bf16").stderr == "imported 4 (3 distinct), skipped 0\n"
    assert [(each, each.count) for each in read_sweep(tmp_path / "sweep.yaml")] == [
        (layer(dtype="bf16", transposed=True, direction=direction), count)
        for direction, count in {"forward": 1, "dgrad": 1, "wgrad": 2}.items()
    ]


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ("", {"channels_first": 1, "channels_last": 1}),
        ("--layout nchw", {"channels_first": 2}),
        ("--layout NHWC --layout channels-last", {"channels_last": 2}),
    ],
)
def test_the_layout_is_the_sources_unless_one_is_given(log, tmp_path, options, counts):
    log.write_text(f"{MIOPEN_NCHW}\n{CUTLASS}\n")
    assert run(log, "-o", tmp_path / "sweep.yaml", *options.split()).exit_code == 0
    assert [(each, each.count, each.name) for each in read_sweep(tmp_path / "sweep.yaml")] == [
        (layer(layout=layout), count, layer(layout=layout).summary) for layout, count in counts.items()
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("nothing here", [], "holds no MIOpenDriver"),
        (f"{MIOPEN} -g 5", [], "holds no convolution"),
        (MIOPEN, ["--batch", "4"], "for ONNX models"),
        (MIOPEN, ["--shape", "1x3"], "expected INPUT=EXTENTS"),
        (MIOPEN, ["--layout", "CHWN"], "'--layout': expected one of channels_last, channels_first"),
        (MIOPEN, ["-o", "log.txt"], "would overwrite an input"),
        (MIOPEN, ["-o", "sweep.csv"], "names a results file"),
        (MIOPEN, ["-o", "model.onnx"], "names a model"),
    ],
)
def test_unusable_input_exits_2_and_changes_no_file(log, tmp_path, monkeypatch, text, options, message):
    monkeypatch.chdir(tmp_path)
    log.write_text(text)
    result = run(log, "-o", "sweep.yaml", *options)
    assert result.exit_code == 2
    assert message in result.stderr
    assert {path: path.read_text() for path in tmp_path.iterdir()} == {log: text}


def test_a_file_with_other_content_is_replaced_only_by_force(log, tmp_path):
    log.write_text(MIOPEN)
    mine = tmp_path / "mine.yaml"
    mine.touch()
    assert [run(log, "-o", mine).exit_code for _ in range(2)] == [0, 0]
    edited = mine.read_text().replace("batch: 32", "batch: 8")
    mine.write_text(edited)
    refused = run(log, "-o", mine)
    assert (refused.exit_code, mine.read_text()) == (2, edited)
    assert "--force" in refused.stderr
    assert run(log, "-o", mine, "--force").exit_code == 0
    assert read_sweep(mine) == [layer()]


@pytest.mark.parametrize(
    "options",
    [
        "--batch 1 --batch 8",
        "--shape x=1,3,8,8 --shape x=2,3,8,8",
        "--dtype f16 --dtype bf16",
        "--layout NHWC --layout NCHW",
    ],
)
def test_an_option_with_two_values_is_refused(options):
    result = run("model.onnx", *options.split())
    assert result.exit_code == 2
    assert f"'{options.split()[0]}': takes one" in result.stderr
