import pytest
import rows
from click.testing import CliRunner

from convbench.cli import main
from convbench.formats.importers.command_lines import import_command_lines
from convbench.formats.sweep_file import read_sweep

MIOPEN = "./bin/MIOpenDriver convfp16 -n 32 -c 64 -H 56 -W 56 -k 64 -y 3 -x 3 -p 1 -q 1 -m conv -g 1 -F 1 -t 1"
CUTLASS = "cutlass_profiler --operation=Conv2d --conv_kind=fprop --n=32 --h=56 --w=56 --Activation=f16:nhwc"


def layer(**fields):
    return rows.problem(name="", **fields)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.txt"


@pytest.fixture
def read(log):
    def read(text):
        log.write_bytes(text.encode())
        return import_command_lines(log)

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "MIOpenDriver conv",
            [layer(dtype="f32", batch=100, in_channels=3, out_channels=32, size=(32, 32), padding=0)],
        ),
        (
            f"{MIOPEN} -W 40 -x 5 -q 2 -u 2 -j 3",
            [layer(size=(56, 40), kernel=(3, 5), padding=(1, 2), stride=(2, 1), dilation=(1, 3))],
        ),
        (f"{MIOPEN} -! 8 -@ 1 -# 2", [layer()]),
        (
            f"{MIOPEN} -_ 3 '-!' 8 -@ 1 -# 2 -$ 0 -^ 1",
            [layer(size=(8, 56, 56), kernel=(1, 3, 3), stride=(2, 1, 1), padding=(0, 1, 1))],
        ),
        (f"{MIOPEN} --group_count 4 --bias 1 -F 3 --in_layout NHWC --pad_val 0 -S -1", [layer(groups=4, bias=True)]),
        (f"{MIOPEN} -z valid", [layer(padding=0)]),
        (f"{MIOPEN} -z same -y 4 -x 5", [layer(kernel=(4, 5), padding=(1, 2))]),
        (f"{MIOPEN} -z same -l 2 -j 2", [layer(dilation=2)]),
        ("cutlass_profiler --operation=conv2d", [layer(batch=1, size=(16, 16))]),
        (f"{CUTLASS} --r=1 --filter_s=1 --groups=2 --stride::h=2", [layer(kernel=1, groups=2, stride=(2, 1))]),
        (f"{CUTLASS} --n=1,8:24:8", [layer(batch=n) for n in (1, 8, 16, 24)]),
        (
            f"{CUTLASS} --Activation=bf16,tf32:nhwc --Filter=f16 --inst_n=8 --stages=3,4",
            [layer(dtype="bf16"), layer(dtype="tf32")],
        ),
        (f"{CUTLASS} --p=55 --q=58", [layer(padding_end=(0, 3))]),
        (f"{CUTLASS} --stride_h=2 --p=28", [layer(stride=(2, 1))]),
        (
            f"{CUTLASS} --operation=Conv3d --t=1 --pad_d=0",
            [layer(in_channels=32, out_channels=32, size=(8, 56, 56), kernel=(1, 3, 3), padding=(0, 1, 1))],
        ),
    ],
)
def test_flags(read, text, expected):
    imported = read(text)
    assert (imported.problems, imported.skipped) == (expected, [])
    assert all(problem.name == problem.summary for problem in imported.problems)


@pytest.mark.parametrize(
    "text",
    [
        f"MIOpen(HIP): Command [LogCmdConvolution] {MIOPEN}\nMIOpen Forward Conv. Algorithm: 1",
        f"\ufeff\x1b[32m{MIOPEN}\x1b[0m\r\n",
        f"Try `{MIOPEN}` and not -n 4",
        f"{MIOPEN} 2>&1 | tail -n 5",
        f"{MIOPEN} # or -n 4",
        MIOPEN.replace(" -H", "\n   -H"),
        CUTLASS.replace(" --", " \\ \r\n  --"),
        CUTLASS.replace(" --", " ^\n--").replace("profiler", "profiler.exe"),
        CUTLASS.replace(" --", "\N{NO-BREAK SPACE}\N{EN DASH}"),
        f"$ {CUTLASS}\n\n  Arguments: --conv_kind=fprop --n=4 \\\n  --h=5",
    ],
)
def test_commands_as_people_paste_them(read, text):
    imported = read(text)
    assert ([(problem, problem.count) for problem in imported.problems], imported.skipped) == ([(layer(), 1)], [])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"{MIOPEN} -m trans", "transposed"),
        (f"{MIOPEN} -F 6", "backward only"),
        (MIOPEN.replace("convfp16", "convint8"), "8-bit"),
        ("MIOpenDriver bnormfp16 -n 32", "bnormfp16 is not one of conv"),
        (f"# {MIOPEN}", "commented out"),
        (f"{MIOPEN} -n", "-n has no value"),
        (f"{MIOPEN} -n $BATCH", "-n (--batchsize): expected a whole number"),
        (f"{MIOPEN} -n -c 4 -k 8", "expected a flag"),
        (f"{MIOPEN} --batch_size 4", "did you mean --batchsize?"),
        (f"{MIOPEN} -g 5", "5 does not divide"),
        (f"{CUTLASS} --conv_kind=dgrad,wgrad", "backward only"),
        ("cutlass_profiler --kernels=cutlass_simt_swgrad* --h=8", "backward only"),
        (f"{CUTLASS} --Activation=s8:nhwc", "s8 data"),
        ("cutlass_profiler --operation=Gemm --m=8 --n=8 --k=8", "gemm is not Conv2d"),
        ("cutlass_profiler --kernels=sgemm --m=8 --n=8 --k=8", "names no convolution"),
        (f"{CUTLASS} --p=20", "crops the output"),
        (f"{CUTLASS} --n 8", "expected --n=VALUE"),
        (f"{CUTLASS} --pad=0", "did you mean --pad_h?"),
        (f"{CUTLASS} --n=1:8:0", "expected a rising range"),
        (f"{CUTLASS} --n=1:99999999999999999999", "limit of 50,000"),
        (f"{CUTLASS} --n=1:1000 --c=1:1000", "expands to 1,000,000 problems"),
    ],
)
def test_what_cannot_be_expressed_is_listed(read, text, reason):
    imported = read(f"{MIOPEN}\n{text}\n")
    (skipped,) = imported.skipped
    assert [problem.count for problem in imported.problems] == [1]
    assert skipped.where == "line 2"
    assert reason in skipped.reason


def run(*arguments):
    return CliRunner().invoke(main, ["import", *map(str, arguments)])


def test_the_command_writes_a_sweep_file_and_lists_the_rest_on_stderr(log, tmp_path):
    log.write_text(f"{MIOPEN}\n{MIOPEN} -F 2\n{CUTLASS}\n{MIOPEN} -F 4\n")
    result = run(log, "-o", tmp_path / "sweep.yaml", "--dtype", "bf16")
    assert (result.exit_code, result.stdout) == (0, "")
    assert "skipped 2 (backward only): line 2, line 4" in result.stderr
    (problem,) = read_sweep(tmp_path / "sweep.yaml")
    assert (problem, problem.count, problem.name) == (layer(dtype="bf16"), 2, problem.summary)
    assert run(log, "--dtype", "bf16").stdout == (tmp_path / "sweep.yaml").read_text()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("nothing here", [], "holds no MIOpenDriver"),
        (f"{MIOPEN} -m trans", [], "holds no forward convolution"),
        (MIOPEN, ["--batch", "4"], "for ONNX models"),
        (MIOPEN, ["--shape", "1x3"], "expected INPUT=EXTENTS"),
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
