"""The kernels' source files: convbench's by their paths under kernels/, and a plug-in's by their absolute paths."""

import re
from functools import cache
from pathlib import Path

from convbench.formats.text import read_text

KERNEL_FOLDER = Path(__file__).parents[1] / "kernels"
GIVEN_HEADER = "given.cuh"  # is no file: it is written for each binary, and holds its parameters
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"(.+?)".*', re.MULTILINE)
MAX_SOURCE_MIB = 16


@cache
def _text(file: Path) -> str:
    def resolved(line: re.Match[str]) -> str:
        beside = file.parent / line[1]
        return f'#include "{beside.resolve()}"' if beside.is_file() else line[0]

    return INCLUDE.sub(resolved, read_text(file, MAX_SOURCE_MIB))


@cache
def sources_of(path: str) -> dict[str, str]:
    """The text of a file, and of the headers that it includes: from beside the file that names them, or from kernels/.

    The latter go by the names that they are included with. The former go by their absolute paths, in the texts too.
    """
    sources, pending = {}, [path]
    while pending:
        name = pending.pop()
        if name not in sources:
            sources[name] = _text(KERNEL_FOLDER / name)
            pending += [header for header in INCLUDE.findall(sources[name]) if (KERNEL_FOLDER / header).is_file()]
    return sources
