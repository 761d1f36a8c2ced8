import json
import time

import pytest
from logs import CUTLASS, LOGGED, MIOPEN, MIOPEN_NCHW, RESULT, RESULTS_CSV, layer

from convbench.formats.importers.command_lines import import_command_lines

FIRST, LAST = "channels_first", "channels_last"
DGRAD_RESULT = (
    RESULT.replace("fprop", "dgrad").replace("Activation=f16", "Activation=f32").replace("put=f32", "put=f16")
)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.txt"


@pytest.fixture
def read(log):
    def read(text, **options):
        log.write_bytes(text.encode())
        return import_command_lines(log, **options)

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "MIOpenDriver conv -F 1",
            [layer(dtype="f32", batch=100, in_channels=3, out_channels=32, size=(32, 32), padding=0, layout=FIRST)],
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
        (f"{MIOPEN} --group_count 4 --bias 1 --in_cast_type fp16 --pad_val 0 -S -1", [layer(groups=4, bias=True)]),
        (f"{MIOPEN} -z valid", [layer(padding=0)]),
        (f"{MIOPEN} -z same -y 4 -x 5", [layer(kernel=(4, 5), padding=(1, 2))]),
        (f"{MIOPEN} -z same -l 2 -j 2", [layer(dilation=2)]),
        ("cutlass_profiler --operation=conv2d --conv_kind=fprop", [layer(batch=1, size=(16, 16))]),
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
    ("text", "directions"),
    [
        (f"{MIOPEN} -F 0", "forward dgrad wgrad"),
        (MIOPEN.replace(" -F 1", ""), "forward dgrad wgrad"),
        (f"{MIOPEN} -F 2", "dgrad"),
        (f"{MIOPEN} --forw 4", "wgrad"),
        (f"{MIOPEN} -F 5", "forward wgrad"),
        (f"{MIOPEN} -F 6", "dgrad wgrad"),
        (f"{CUTLASS} --conv_kind=wgrad,dgrad", "dgrad wgrad"),
        (CUTLASS.replace(" --conv_kind=fprop", ""), "forward dgrad wgrad"),
        (CUTLASS.replace("conv_kind=fprop", "kernels=cutlass_simt_swgrad*"), "wgrad"),
        (CUTLASS.replace("conv_kind=fprop", "kernels=*dgrad*,*128x128*"), "forward dgrad wgrad"),
        # The dtype is that of the tensors that are read.
        (DGRAD_RESULT, "dgrad"),
        (RESULT.replace("fprop", "wgrad").replace("Filter=f16", "Filter=f32").replace("put=f32", "put=f16"), "wgrad"),
        (RESULTS_CSV.replace("success,fprop", "success,dgrad", 1).replace(",fprop", ",wgrad"), "dgrad wgrad"),
    ],
)
def test_each_direction_is_a_problem(read, text, directions):
    imported = read(text)
    assert (imported.problems, imported.skipped) == ([layer(direction=each) for each in directions.split()], [])
    assert all(problem.name == problem.summary for problem in imported.problems)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (MIOPEN_NCHW, [layer(layout=FIRST)]),
        (f"{MIOPEN} -I NCHW -O NCHW -f NCHW -Z 0 -L 1", [layer(layout=FIRST)]),
        (f"{MIOPEN_NCHW} -I NHWC -O NHWC -f NHWC", [layer()]),
        (f"{MIOPEN_NCHW} -_ 3 -$ 1", [layer(size=(32, 56, 56), layout=FIRST)]),
        (f"{MIOPEN.replace('NHWC', 'NDHWC')} -_ 3 -$ 1", [layer(size=(32, 56, 56))]),
        (f"{MIOPEN_NCHW} -m trans -F 2", [layer(transposed=True, direction="dgrad", layout=FIRST)]),
        # A tensor that is the same in both layouts has no say, unless all are.
        (f"{MIOPEN} -f NCHW -y 1 -x 1", [layer(kernel=1)]),
        (f"{MIOPEN} -f NCHW -g 64", [layer(groups=64)]),
        (f"{MIOPEN} -I NCHW -c 1", [layer(in_channels=1)]),
        (f"{MIOPEN_NCHW} -H 1 -W 1 -y 1 -x 1 -p 0 -q 0", [layer(size=(1, 1), kernel=1, padding=0, layout=FIRST)]),
        (CUTLASS.replace("nhwc", "nchw"), [layer(layout=FIRST)]),
        (f"{CUTLASS} --Activation=f16:* --Filter=*:unknown --Output=f32", [layer()]),
        (f"{CUTLASS} --Activation=f16 --Filter=f16:nchw", [layer(layout=FIRST)]),
        (f"{CUTLASS} --Activation=f16:nchw,bf16:nhwc", [layer(layout=FIRST), layer(dtype="bf16")]),
        (RESULT.replace(":nhwc", ":nchw"), [layer(layout=FIRST)]),
        (RESULTS_CSV.replace(":nhwc", ":nchw"), [layer(layout=FIRST)]),
    ],
)
def test_a_problem_keeps_the_layout_of_its_command(read, caplog, text, expected):
    imported = read(text)
    assert (imported.problems, imported.skipped, caplog.messages) == (expected, [], [])
    assert all(problem.name == problem.summary for problem in imported.problems)


@pytest.mark.parametrize(
    ("text", "layout", "note"),
    [
        (f"{MIOPEN_NCHW} -I NHWC", LAST, "the input's layout, channels_last, for the output and filter"),
        (f"{MIOPEN_NCHW} -f NHWC", FIRST, "the input's layout, channels_first, for the filter"),
        (f"{MIOPEN_NCHW} -O NHWC -H 1 -W 1 -p 2", LAST, "the output's layout, channels_last, for the filter"),
        (f"{CUTLASS} --Output=f16:nchw --n=1,2", LAST, "the input's layout, channels_last, for the output"),
    ],
)
def test_layouts_that_differ_give_one_with_one_note(read, caplog, text, layout, note):
    assert {problem.layout for problem in read(f"{text}\n" * 3).problems} == {layout}
    assert caplog.messages == [f"line 1 and 2 more: taking {note} too"]


def test_a_given_layout_replaces_any_that_is_stated(read, caplog):
    search = LOGGED.replace("LogCmd", "LogCmdFind")
    calls = [MIOPEN_NCHW, f"{MIOPEN_NCHW} -I NHWC", f"{MIOPEN_NCHW} -Z 1 -L 4", f"{CUTLASS} --Filter=f16:c32rsk32"]
    imported = read("\n".join([search, *calls, ""]), layout=FIRST)
    assert (counts(imported), imported.skipped, caplog.messages) == ({layer(layout=FIRST): 4}, [], [])


def test_a_data_gradient_has_no_bias(read):
    assert [problem.bias for problem in read(f"{MIOPEN} -F 0 -b 1").problems] == [True, False, True]


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        (f"{MIOPEN} -k 32 -u 2 -v 3 -Y 1 -X 2", {"out_channels": 32, "stride": (2, 3), "output_padding": (1, 2)}),
        (
            f"{MIOPEN} -F 4 -v 2 --trans_output_pad_w 1",
            {"direction": "wgrad", "stride": (1, 2), "output_padding": (0, 1)},
        ),
        (
            f"{MIOPEN} -_ 3 -$ 1 -# 2 -% 1",
            {"size": (32, 56, 56), "stride": (2, 1, 1), "output_padding": (1, 0, 0)},
        ),
        (f"{MIOPEN} -z valid", {}),
        (f"{MIOPEN} -g 4 -k 16", {"groups": 4, "out_channels": 16}),
        (f"{LOGGED} -g 4 -k 16", {"groups": 4, "out_channels": 64}),
    ],
)
def test_transposed_layers(read, text, fields):
    assert read(f"{text} -m trans").problems == [layer(transposed=True, **fields)]


def test_output_padding_leaves_a_plain_layer_as_it_is(read):
    assert read(f"{MIOPEN} -Y 1 -X 1").problems == [layer()]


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
        str(MIOPEN.split()),
        f"Running {tuple(MIOPEN.split())} with -n 4",
        json.dumps(f"{CUTLASS} --n=32,32".split(), separators=(",", ":")),
        " ".join(f'"{word}"' for word in MIOPEN.split()),
        MIOPEN.replace("Driver", "Driver:"),
        f"$ {MIOPEN}\n{MIOPEN.removeprefix('./bin/')}\n",
        RESULT,
        RESULT[RESULT.index("Arguments") :],
        RESULTS_CSV,
        RESULTS_CSV.replace(",", ";").replace(".", ",").replace(";32;", ";32,0;"),
    ],
)
def test_commands_as_people_paste_them(read, text):
    imported = read(text)
    assert ([(problem, problem.count) for problem in imported.problems], imported.skipped) == ([(layer(), 1)], [])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"{MIOPEN} -m deconv", "unknown mode 'deconv'"),
        (f"{MIOPEN} -m trans -Y 1", "output_padding: must be under the stride"),
        (f"{MIOPEN} -m trans --trans_out_pad_h 1", "did you mean --trans_output_pad_h?"),
        (f"{MIOPEN} -F 8", "a sum of 1, 2 and 4; got 8"),
        (f"{MIOPEN} -F -1", "a sum of 1, 2 and 4; got -1"),
        (MIOPEN.replace("convfp16", "convint8"), "8-bit"),
        ("MIOpenDriver bnormfp16 -n 32", "bnormfp16 is not one of conv"),
        (f"# {MIOPEN}", "commented out"),
        (f"{MIOPEN} -n", "-n has no value"),
        (f"{MIOPEN} -n $BATCH", "-n (--batchsize): expected a whole number"),
        (f"{MIOPEN} -n -c 4 -k 8", "expected a flag"),
        (f"{MIOPEN} --n 4", "unknown flag --n; did you mean -n?"),
        (f"{MIOPEN} --batch_size 4", "did you mean --batchsize?"),
        (f"{MIOPEN} -g 5", "5 does not divide"),
        (f"{MIOPEN} -f CHWN", "the filter's layout CHWN is neither channels first nor last; give --layout"),
        (f"{MIOPEN_NCHW} --tensor_vect 1 --vector_length 8", "the input's layout NCHWc8 is neither"),
        (f"{MIOPEN} --output_layout NHWC", "did you mean --out_layout?"),
        (f"{CUTLASS} --Activation=f16:nc32hw32", "the input's layout nc32hw32 is neither"),
        (f"{CUTLASS} --Activation=s8:nc32hw32", "s8 data"),
        (f"{CUTLASS} --n=1:20000 --Filter=f16:nhwc,f16:nchw,f16", "expands to 60,000 problems"),
        (f"{CUTLASS} --conv_kind=dgrad,bgrad", "unknown --conv_kind 'bgrad'"),
        (f"{CUTLASS} --conv_kind=all --n=1:20000", "expands to 60,000 problems"),
        (f"{CUTLASS} --Activation=s8:nhwc", "s8 data"),
        ("cutlass_profiler --operation=Gemm --m=8 --n=8 --k=8", "gemm is not Conv2d"),
        ("cutlass_profiler --kernels=sgemm --m=8 --n=8 --k=8", "names no convolution"),
        ("cutlass_profiler --operation=Gemm --m=64 --n 64 --A=f16:row --B=f16:column", "gemm is not Conv2d"),
        ("cutlass_profiler --kernels=sgemm --A=f16:row", "names no convolution"),
        ("[MIOpenDriver, conv, -n, 4]", "then its arguments"),
        ("$DRIVER convfp16 -n 4 -c 8", "then its arguments"),
        (f"{CUTLASS} \\", "cut off"),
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


def counts(imported):
    return {problem: problem.count for problem in imported.problems}


def test_a_search_for_a_kernel_is_no_call(read):
    search = LOGGED.replace("LogCmd", "LogCmdFind")
    imported = read("\n".join([search, LOGGED, LOGGED, search.replace("-n 32", "-n 4")]))
    assert (counts(imported), imported.skipped) == ({layer(): 2, layer(batch=4): 1}, [])


def test_the_profilers_results_give_each_problem_once(read):
    other = RESULT.replace("--n=32", "--n=4")
    for text in (RESULT * 2 + other, f"$ {CUTLASS}\n{RESULT}{other}\nCSV Results:\n\n{RESULTS_CSV}"):
        imported = read(text)
        assert (counts(imported), imported.skipped) == ({layer(): 1, layer(batch=4): 1}, [])


@pytest.mark.parametrize(
    ("before", "last"),
    [
        ("", LOGGED),
        (f"{LOGGED}\n", LOGGED),
        (f"{MIOPEN}\n", MIOPEN),
        (f"{CUTLASS} --stride_h=1 --k=64\n", f"{CUTLASS} --stride_h=1 --k=64"),
        ("", str(MIOPEN.split())),
        ("", RESULT),
        ("", RESULTS_CSV),
    ],
    ids=["logged alone", "logged", "miopen", "cutlass", "list", "result", "csv"],
)
def test_a_text_that_is_cut_anywhere_gives_no_wrong_layer(read, before, last):
    start = "MIOpenDriver conv -g 5\n"  # so that there is a command, however early the cut
    for length in range(len(last)):
        assert read(start + before + last[:length]).problems in ([], [layer()]), last[:length]
    assert read(before + last).problems == [layer()]


def test_a_data_gradients_result_that_is_cut_does_not_take_the_dtype_of_its_output(read):
    imported = read(DGRAD_RESULT[: DGRAD_RESULT.index("--Filter")].rstrip("\\ \n"))
    assert (imported.problems, len(imported.skipped)) == ([], 1)


def test_a_result_that_is_cut_before_its_layout_takes_no_default(read):
    imported = read(RESULT[: RESULT.index("f16:") + len("f16:")])
    assert (imported.problems, len(imported.skipped)) == ([], 1)


@pytest.mark.parametrize("column", ["c", "conv_kind"])
def test_a_column_of_the_profilers_results_takes_no_default(read, column):
    imported = read(RESULTS_CSV.replace(f",{column},", ",other,"))
    assert imported.problems == []
    assert imported.skipped_lines() == [f"skipped 2 (the header lacks {column}): line 2, line 3"]


def test_a_logged_command_that_is_cut_is_listed_wherever_it_stands(read):
    imported = read(f"{LOGGED[: LOGGED.index(' -p')]}\n{LOGGED}\n")
    assert counts(imported) == {layer(): 1}
    assert imported.skipped_lines() == ["skipped 1 (cut off: a command that MIOpen logs goes on to -t 1): line 1"]


@pytest.mark.parametrize(
    "filler",
    [
        "\r" * 300_000 + "x",
        "MIOpenDriver" + " " * 300_000 + "!",
        "['MIOpenDriver', 'conv', " + "\"'" * 150_000,
        "," + " " * 300_000 + "x",
        "x" + "\t " * 150_000 + "x",
        "cutlass_profiler --operation=conv2d --n=1:5000\n" * 5000,
    ],
    ids=["returns", "spaces", "quotes", "comma", "tabs", "repeated ranges"],
)
def test_time_grows_with_the_length_of_the_text_and_not_its_square(read, filler):
    start = time.process_time()
    assert layer() in read(f"{MIOPEN}\n{filler}\n").problems
    assert time.process_time() - start < 3
