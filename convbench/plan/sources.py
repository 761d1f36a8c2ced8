"""The kernels' source files, by their paths under kernels/."""

import re
from functools import cache
from pathlib import Path

KERNEL_FOLDER = Path(__file__).parents[1] / "kernels"
GIVEN_HEADER = "given.cuh"  # is no file: it is written for each binary, and holds its parameters
INCLUDE = re.compile(r'^#include "(.+?)".*', re.MULTILINE)


@cache
def sources_of(path: str) -> dict[str, str]:
    """The text of a file, and of all the headers that it includes."""
    text = (KERNEL_FOLDER / path).read_text(encoding="utf-8")
    sources = {path: text}
    for header in INCLUDE.findall(text):
        if header != GIVEN_HEADER:
            sources |= sources_of(header)
    return sources
