"""From a kernel and its constants to a cubin, through NVRTC and the cache. Needs no GPU, and releases the GIL."""

import re
from functools import cache
from pathlib import Path

from cuda.bindings import nvrtc

from convbench.algorithms.launch import Binary
from convbench.cache import Entry, digest
from convbench.errors import ConvbenchError

PACKAGE = Path(__file__).parents[1]
KERNEL_FOLDER = PACKAGE / "kernels"
OPTIONS = ("-std=c++20", "--device-as-default-execution-space", "--ptxas-options=--verbose", "--diag-suppress=177")


class BuildError(ConvbenchError):
    """A kernel does not compile."""


class SpillError(BuildError):
    """It compiles, but into code that is not the kernel as designed: it uses local memory, or serialises wgmma."""


@cache
def _sources(file: str) -> dict[str, str]:
    """A file, and the headers that it includes."""
    text = (KERNEL_FOLDER / file).read_text(encoding="utf-8")
    sources = {file: text}
    for header in re.findall(r'^#include "(?!constants)(.+)"', text, re.MULTILINE):
        sources |= _sources(header)
    return sources


@cache
def _source_hash(kernel: str) -> str:
    return digest(_sources(f"{kernel}.cu"), OPTIONS, nvrtc_version())


@cache
def nvrtc_version() -> str:
    _, major, minor = nvrtc.nvrtcVersion()
    return f"{major}.{minor}"


@cache
def kernel_hash() -> str:
    """Identifies the kernels and the code that launches them."""
    files = [*KERNEL_FOLDER.glob("*.cu*"), *PACKAGE.glob("algorithms/*.py"), PACKAGE / "cuda/launcher.py"]
    return "k" + digest([path.read_text(encoding="utf-8") for path in sorted(files)])[:11]


def _constants_header(binary: Binary) -> str:
    lines = (
        f"#define {name} {value}" if isinstance(value, str) else f"constexpr auto {name} = {value:d};"
        for name, value in binary.constants
    )
    return "\n".join(["#pragma once", *lines, ""])


def _compile(binary: Binary) -> tuple[bytes, str]:
    """The cubin, empty if there is none, and the compiler's log."""
    name = f"{binary.kernel}.cu"
    headers = {"constants.cuh": _constants_header(binary), **_sources(name)}
    source = headers.pop(name)
    texts, names = [text.encode() for text in headers.values()], [header.encode() for header in headers]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), len(headers), texts, names)
    try:
        options = [option.encode() for option in (*OPTIONS, f"--gpu-architecture={binary.arch}")]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        cubin = bytearray(0 if status else nvrtc.nvrtcGetCUBINSize(program)[1])
        if cubin:
            nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin), log.decode(errors="replace").strip("\0\n ")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _entry(binary: Binary) -> Entry:
    return Entry("kernels", _source_hash(binary.kernel), binary.arch, _constants_header(binary))


def build(binary: Binary) -> bytes:
    entry = _entry(binary)
    stored = entry.read()
    if stored is None:
        cubin, log = _compile(binary)
        if not cubin:
            raise BuildError(f"{binary.kernel}.cu does not compile for {binary.arch}: {log}")
        flaw = re.search(r"\b[1-9]\d* bytes stack frame.*|\(C75(?:08|1\d)\).*", log)
        stored = flaw[0].encode() if flaw else cubin  # a flaw is remembered too, since finding it costs a build
        entry.write(stored)
    if not stored.startswith(b"\x7fELF"):
        raise SpillError(f"spills or is serialised under NVRTC {nvrtc_version()}: {stored.decode()}")
    return stored
