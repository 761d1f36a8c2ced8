"""What the compiler refuses, and what the kernel hash covers."""

import shutil

import pytest
from draws import launches_of

from convbench.cuda import compiler
from convbench.plan.sources import KERNEL_FOLDER, sources_of


@pytest.mark.parametrize("code", ["C7507", "C7508", "C7510", "C7519", "C7520"])
def test_each_of_ptxas_notes_on_wgmma_and_registers_refuses_a_build(code, monkeypatch, tmp_path):
    monkeypatch.setenv("CONVBENCH_CACHE", str(tmp_path))
    log = (
        f"ptxas info    : ({code}) Potential Performance Loss\nCompiling entry function 'tma'\n    0 bytes stack frame"
    )
    monkeypatch.setattr(compiler, "compile_sources", lambda *_: (b"\x7fELF", log))
    with pytest.raises(compiler.SpillError, match=code):
        compiler.build(next(each.binary for each in launches_of("tma", 1) if each.binary.function == "tma"))


@pytest.mark.gpu
def test_a_second_build_has_ptxas_notes_too():
    """Where there is a driver, NVRTC can serve it from a cache of its own, which keeps none."""
    binary = launches_of("direct", 1)[-1].binary
    for _ in range(2):
        _, log = compiler.compile_sources(binary, sources_of(binary.source))
        assert "bytes stack frame" in log


@pytest.mark.parametrize(
    ("file", "counts"),
    [
        ("kernels/hopper/pipeline.cuh", True),
        ("kernels/direct/direct.cu", True),
        ("algorithms/tma/shape.py", True),
        ("plan/structs.py", True),
        ("problem.py", True),
        ("cuda/compiler.py", True),
        ("cuda/launcher.py", True),
        ("algorithms/tma/estimates.py", False),
        ("algorithms/tma/descriptions.py", False),
        ("algorithms/coefficients/h100.json", False),
    ],
)
def test_the_kernel_hash_covers_kernels_and_launches_and_no_estimate(file, counts, monkeypatch, tmp_path):
    before = compiler.kernel_hash()
    package = shutil.copytree(KERNEL_FOLDER.parent, tmp_path / "convbench", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(compiler, "PACKAGE", package)
    (package / file).write_text((package / file).read_text() + "\n")
    assert (compiler.kernel_hash.__wrapped__() != before) == counts
