"""From a kernel and its parameters to a cubin, through NVRTC and the cache. Needs no GPU, and releases the GIL."""

import re
from functools import cache

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from convbench.cache import CacheEntry, digest
from convbench.errors import ConvbenchError
from convbench.plan.launch import Binary, Plan
from convbench.plan.sources import GIVEN_HEADER, KERNEL_FOLDER, sources_of

PACKAGE = KERNEL_FOLDER.parent
# All that a kernel or its launch depends on, less the UNHASHED: those only order the candidates, or describe them.
HASHED = "kernels/**/*.cu*", "algorithms/**/*.py", "plan/*.py", "problem*.py", "cuda/compiler.py", "cuda/launcher.py"
UNHASHED = "estimates.py", "descriptions.py"
# Local memory, and each of ptxas's notes that it ignored setmaxnreg, or serialised or fenced wgmma.
FLAW = re.compile(r"\b[1-9]\d* bytes stack frame.*|\(C75\d\d\).*")
# NVRTC's own cache stays off: a build that it serves has no notes from ptxas, and would pass with any flaw.
OPTIONS = (
    "-std=c++20",
    "--device-as-default-execution-space",
    "--ptxas-options=--verbose",
    "--no-cache",
    "--diag-suppress=177",
)


class BuildError(ConvbenchError):
    """A kernel does not compile."""


class SpillError(BuildError):
    """It compiles, but into code that is not the kernel as designed: it uses local memory, or serialises wgmma."""


@cache
def _source_hash(source: str) -> str:
    return digest(sources_of(source), OPTIONS, nvrtc_version())


@cache
def nvrtc_version() -> str:
    _, major, minor = nvrtc.nvrtcVersion()
    return f"{major}.{minor}"


@cache
def kernel_hash() -> str:
    """Identifies the kernels and the code that launches them."""
    paths = sorted(path for pattern in HASHED for path in PACKAGE.glob(pattern) if not path.name.endswith(UNHASHED))
    return "k" + digest([path.read_text(encoding="utf-8") for path in paths])[:11]


def given_header(binary: Binary) -> str:
    macros = [f"#define {name} {value}" for name, value in binary.parameters if isinstance(value, str)]
    numbers = [f"constexpr auto {name} = {value:d};" for name, value in binary.parameters if isinstance(value, int)]
    return "\n".join(["#pragma once", *macros, "namespace given {", *numbers, "}", ""])


def _options(binary: Binary) -> list[str]:
    """convbench's own kernels include none of CUDA's headers, but a plug-in may."""
    folders = map(find_nvidia_header_directory, ("cudart", "cccl") if binary.is_plugin else ())
    return [*OPTIONS, f"--gpu-architecture={binary.arch}", *(f"--include-path={each}" for each in folders if each)]


def compile_sources(binary: Binary, sources: dict[str, str]) -> tuple[bytes, str]:
    """The cubin, empty if there is none, and the compiler's log."""
    name = binary.source
    headers = {GIVEN_HEADER: given_header(binary), **sources}
    source = headers.pop(name)
    texts, names = [text.encode() for text in headers.values()], [header.encode() for header in headers]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), len(headers), texts, names)
    try:
        options = [option.encode() for option in _options(binary)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        cubin = bytearray(0 if status else nvrtc.nvrtcGetCUBINSize(program)[1])
        if cubin:
            nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin), log.decode(errors="replace").strip("\0\n ")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _entry(binary: Binary) -> CacheEntry:
    return CacheEntry("kernels", _source_hash(binary.source), binary.arch, given_header(binary))


def build(binary: Binary) -> bytes:
    entry = _entry(binary)
    stored = entry.read()
    if stored is None:
        cubin, log = compile_sources(binary, sources_of(binary.source))
        if not cubin:
            raise BuildError(f"{binary.source} does not compile for {binary.arch}: {log}")
        if f"entry function '{binary.function}'" not in log:
            raise BuildError(f'{binary.source} has no extern "C" __global__ function {binary.function}')
        flaw = None if binary.is_plugin else FLAW.search(log)  # a user's kernel is timed as it is
        stored = flaw[0].encode() if flaw else cubin  # a flaw is remembered too, since finding it costs a build
        entry.write(stored)
    if not stored.startswith(b"\x7fELF"):
        raise SpillError(f"spills or is serialised under NVRTC {nvrtc_version()}: {stored.decode()}")
    return stored


def builds(plan: Plan) -> bool:
    """Builds its binaries, and says whether none of them spills."""
    try:
        return all(build(launch.binary) is not None for launch in plan.launches)
    except SpillError:
        return False
