"""`convbench export`, and what nvcc makes of its files."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from draws import draw_pairs
from numpy_conv import real_sample
from on_gpu import built, device_for, run_plan
from paths import DATA

from convbench import Problem, select
from convbench.algorithms import KERNELS
from convbench.cli import main
from convbench.device import H100
from convbench.export.files import files_of, function_names
from convbench.library import tables
from convbench.plan.case import Case
from convbench.plan.launch import WORKSPACE, maps_of
from convbench.plan.structs import Pointer, Struct

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
LAYER = "{name: stem, in_channels: 8, out_channels: 8, size: [8], kernel: 1"
WRAPPED = "cudaLaunchKernelExC", "cudaFuncSetAttribute", "cudaGetDriverEntryPointByVersion"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(*problems, options=()):
    Path("net.yaml").write_text("\n".join(f"- {each}" for each in problems))
    return CliRunner().invoke(main, ["export", "net.yaml", "-o", "out", "--device", "h100", *options])


def write(name, case, candidate):
    for file, text in files_of(name, case, candidate).items():
        Path(file).write_text(text)


def nvcc(*arguments, arch="90a"):
    command = ["nvcc", "-std=c++20", f"-gencode=arch=compute_{arch},code=sm_{arch}", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def loaded(name, *arguments, **options):
    nvcc("-shared", "-Xcompiler", "-fPIC", "-o", f"{name}.so", f"{name}.cu", *arguments, **options)
    return ctypes.CDLL(str(Path(f"{name}.so").resolve()))


def call(function, case, addresses, stream=0):
    roles = *(operand.role for operand in case.operands), WORKSPACE
    return function(*(ctypes.c_void_p(addresses[role]) for role in roles), ctypes.c_void_p(stream))


def test_each_problem_gets_two_files_and_nothing_else_is_replaced():
    assert export(LAYER + ", direction: [forward, wgrad]}").exit_code == 0
    stems = "convbench_stem_f16_n1", "convbench_stem_f16_n1_wgrad"
    assert {path.name for path in Path("out").iterdir()} == {f"{stem}.{kind}" for stem in stems for kind in ("h", "cu")}
    assert export(LAYER + "}").exit_code == 0

    before = Path(f"out/{stems[0]}.h").read_text()
    result = export(LAYER + ", bias: true}")
    assert (result.exit_code, Path(f"out/{stems[0]}.h").read_text()) == (2, before)
    assert "give --force" in result.stderr
    assert export(LAYER + ", bias: true}", options=["--force"]).exit_code == 0
    assert "const void* bias" in Path(f"out/{stems[0]}.h").read_text()


def test_the_threads_share_one_reading_of_the_table():
    tables.shipped_table.cache_clear()
    assert export(LAYER + ", batch: [1, 2, 3, 4]}").exit_code == 0
    assert tables.shipped_table.cache_info().misses == 1


def test_any_names_give_distinct_identifiers_and_stay_in_their_comment():
    names = "Conv", "conv", "../*/ #error \\", "卷积", "x" * 300, "x" * 301
    problems = [
        Problem(name=name, in_channels=8, out_channels=8, size=[n], kernel=1) for n, name in enumerate(names, 1)
    ]
    identifiers = function_names(problems)
    assert len(set(identifiers)) == len(names)
    assert all(each.isidentifier() and each.isascii() and len(each) < 200 for each in identifiers)
    for text in files_of("f", Case(problems[2], H100), select(problems[2], H100).candidate).values():
        assert text.index("#error") < text.index("*/")


@needs_nvcc
def test_nvcc_takes_every_kernel():
    pairs = {kernel: draw_pairs(kernel, H100, 1)[0] for kernel in KERNELS}
    for kernel, pair in pairs.items():
        write(f"exported_{kernel}", *pair)
    Path("all.cu").write_text("".join(f'#include "exported_{kernel}.cu"\n' for kernel in pairs))
    nvcc("-c", "all.cu")


def values(packed):
    """Less the padding between fields."""
    if isinstance(packed, ctypes.Structure):
        return [values(getattr(packed, name)) for name, _ in packed._fields_]
    return list(map(values, packed)) if isinstance(packed, ctypes.Array) else packed


def assert_holds(address, argument, addresses):
    def resolved(pointer):
        return addresses[pointer.role] + pointer.offset_bytes

    if isinstance(argument, Pointer):
        assert ctypes.c_uint64.from_address(address).value == resolved(argument)
    elif isinstance(argument, Struct):
        expected = argument.packed()
        for offset, pointer in argument.pointers():
            ctypes.c_uint64.from_buffer(expected, offset).value = resolved(pointer)
        assert values(type(expected).from_address(address)) == values(expected)
    else:
        for index, each in enumerate(maps_of(argument)):
            expected = [resolved(each.pointer), *each.extents] if each else [0]
            assert list((ctypes.c_uint64 * len(expected)).from_address(address + 128 * index)) == expected


@needs_nvcc
def test_a_c_caller_makes_the_plans_launches():
    layer = {"batch": 4, "in_channels": 64, "out_channels": 64, "size": [14, 14], "kernel": 3, "bias": True}
    case = Case(Problem(activation="leaky_relu", residual="after", layout="channels_first", **layer), H100)
    candidate = select(case.problem, H100).candidate
    plan, seen = candidate.plan(case), []
    write("layer", case, candidate)

    subprocess.run(["gcc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", "-x", "c", "layer.h"], check=True)
    library = loaded("layer", DATA / "recording_runtime.c", *(f"-Xlinker=--wrap={name}" for name in WRAPPED))
    addresses = {role: (1 + index) << 32 for index, role in enumerate(plan.roles)}

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_uint32), ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p))
    def on_launch(config, _kernel, arguments):
        launch = plan.launches[len(seen)]
        for index, argument in enumerate(launch.arguments):
            assert_holds(arguments[index], argument, addresses)
        seen.append((config[0], config[3], config[6], config[8]))  # a failure above is not raised, but leaves this out
        return 0

    ctypes.c_void_p.in_dll(library, "on_launch").value = ctypes.cast(on_launch, ctypes.c_void_p).value
    assert library.layer_workspace_bytes() == plan.workspace_bytes
    assert call(library.layer, case, addresses | {"x": 8}) != 0
    assert call(library.layer, case, addresses, stream=77) == 0
    assert seen == [(launch.blocks, launch.threads, launch.shared_bytes, 77) for launch in plan.launches]


@pytest.mark.gpu
@needs_nvcc
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_output_is_bitwise_the_librarys(kernel):
    pairs = draw_pairs(kernel, device_for(kernel), 24, per_case=1)
    dense = {case.problem.operation: (Case(case.problem, case.device), each) for case, each in pairs if case.is_dense}
    for number, (case, candidate, plan) in enumerate(built(list(dense.values()))):
        write(name := f"layer{number}", case, candidate)
        function = getattr(loaded(name, arch="90a" if case.device.arch == 90 else case.device.arch), name)

        def run(addresses, stream, function=function, case=case):
            assert call(function, case, addresses, stream) == 0

        sample = real_sample(case.problem, lambda random, shape: random.normal(size=shape))
        ours, theirs = (run_plan(case, plan, sample, run=each) for each in (run, None))
        assert all(np.array_equal(ours[role][1].view(np.uint8), theirs[role][1].view(np.uint8)) for role in theirs)
