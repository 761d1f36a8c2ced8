"""`convbench tune`."""

from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner
from rows import in_context, problem
from table_rows import measurement, offered, timed

from convbench.cli import main
from convbench.cuda.compiler import kernel_hash
from convbench.device import H100
from convbench.errors import NoGpuError
from convbench.formats.results import write_results
from convbench.library.table import read_table
from convbench.measurement import Status


def tune(*arguments):
    return CliRunner().invoke(main, ["tune", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_results(Path("results/h100/a.csv"), in_context(measurement(), kernel_hash=kernel_hash()))
    write_results(Path("results/b.csv"), measurement(problem(batch=1)))
    Path("layers.csv").write_text("in_channels,out_channels,size,kernel\n16,16,8x8,3\n")


@pytest.mark.usefixtures("project")
class TestCommand:
    def test_with_no_file_it_reads_all_results_and_measures_nothing(self):
        Path("layers.csv").rename("results/layers.csv")
        result = tune("--export", "all.json")
        assert (result.exit_code, result.stdout) == (0, "")
        assert "1 problem measured with older kernels" in result.stderr
        assert "passed over results/layers.csv" in result.stderr
        assert f"wrote all.json: 2 problems on {H100.name}" in result.stderr
        tune("results/h100/a.csv", "results/b.csv", "--export", "named.json")
        assert Path("all.json").read_bytes() == Path("named.json").read_bytes()

    @pytest.mark.parametrize("status", [Status.SKIPPED, Status.WRONG])
    def test_sweep_files_are_measured_and_join_the_results(self, monkeypatch, status):
        @contextmanager
        def measured(problems, options, output):
            [layer] = problems
            assert (options.cache, options.dependent_launch) == ("cold", True)
            yield [*measurement(layer), timed(layer, offered(layer)[-1], status=status)]
            assert output.exists()

        monkeypatch.setattr("convbench.cli.measuring.measured", measured)
        assert tune("layers.csv", "results/b.csv", "--export", "t.json").exit_code == status.failed
        assert [entry.problem.in_channels for entry in read_table("t.json").devices[H100.name]] == [16, 64]

    def test_a_sweep_file_needs_a_gpu(self, monkeypatch):
        def no_gpu(ordinals, plugins):
            raise NoGpuError("no usable GPU")

        monkeypatch.setattr("convbench.cli.measuring.local_pool", no_gpu)
        assert tune("layers.csv", "--export", "t.json").exit_code == 3
        assert not Path("t.json").exists()

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ("--export results/b.csv results/h100/a.csv", "names a results file"),
            ("layers.csv --export layers.csv/t.json", "cannot be written"),
            ("missing.csv --export t.json", "missing.csv: cannot be read"),
            ("warm.csv --export t.json", "no row holds a valid time"),
            ("damaged.csv --export t.json", "the header lacks status"),
        ],
    )
    def test_bad_input_loses_nothing(self, arguments, message):
        write_results(Path("warm.csv"), in_context(measurement(), cache="warm"))
        Path("damaged.csv").write_text(Path("warm.csv").read_text().replace("status", "state"))
        Path("t.json").write_text("the old table")
        before = {path: path.read_bytes() for path in Path().rglob("*.*")}
        result = tune(*arguments.split())
        assert result.exit_code == 2
        assert message in result.stderr
        assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before

    def test_no_results_folder_is_a_clear_error(self, monkeypatch):
        monkeypatch.chdir("results/h100")
        result = tune("--export", "t.json")
        assert result.exit_code == 2
        assert "no CSV below results/" in result.stderr
