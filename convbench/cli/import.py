"""`convbench import`: a sweep file from a model or a log."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from convbench.cli.options import only_value
from convbench.cli.output import OutputFile, check_output, check_replaceable
from convbench.errors import InputError
from convbench.formats.text import SUFFIXES, write_text
from convbench.problem import ELEMENT_BYTES, MAX_EXTENT, Axes, ProblemError
from convbench.problem_values import word

if TYPE_CHECKING:
    from convbench.formats.importers import Imported


def _shapes(ctx: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, Axes]:
    shapes: dict[str, Axes] = {}
    for value in values:
        name, _, extents = value.rpartition("=")
        if not name or not re.fullmatch(r"[1-9][0-9]{0,8}([x,][1-9][0-9]{0,8})*", extents):
            raise click.BadParameter(f"expected INPUT=EXTENTS, such as images=8,3,224,224; got {value!r}")
        shape = tuple(map(int, re.split("[x,]", extents)))
        if shapes.setdefault(name, shape) != shape:
            raise click.BadParameter(f"takes one shape an input, and {name!r} was given two; import once for each")
    return shapes


def _layout(ctx: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
    try:
        return only_value(ctx, parameter, tuple(word("layout", value) for value in values))
    except ProblemError as error:
        raise click.BadParameter(error.reason) from error


@click.command("import", short_help="Make a sweep file from a model or a log.")
@click.argument("source", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("-o", "--output", type=OutputFile(), help="Write here, not to stdout.")
@click.option("--force", is_flag=True, help="Replace the output file if it holds something else.")
@click.option(
    "--batch",
    type=click.IntRange(1, MAX_EXTENT),
    multiple=True,
    callback=only_value,
    metavar="N",
    help="Set an ONNX model's dynamic batch.",
)
@click.option(
    "--shape", "shapes", multiple=True, callback=_shapes, metavar="INPUT=8,3,224,224", help="Set a dynamic ONNX input."
)
@click.option(
    "--dtype",
    type=click.Choice(list(ELEMENT_BYTES), case_sensitive=False),
    multiple=True,
    callback=only_value,
    help="Use this in place of the source's dtype.",
)
@click.option(
    "--layout",
    multiple=True,
    callback=_layout,
    metavar="LAYOUT",
    help="Use this in place of the source's layout: channels_last (NHWC) or channels_first (NCHW).",
)
@click.option("--bare", is_flag=True, help="Leave out the normalisation, Add and activation after an ONNX layer.")
def command(
    source: Path,
    output: Path | None,
    force: bool,
    batch: int | None,
    shapes: dict[str, Axes],
    dtype: str | None,
    layout: str | None,
    bare: bool,
) -> None:
    """Make a sweep file from a model or a log.

    SOURCE is an ONNX model (*.onnx), or text with MIOpenDriver or cutlass_profiler commands, or the profiler's results;
    - reads text from stdin. What cannot be expressed is listed on stderr.

    Problems keep the source's layout. ONNX is channels first. Unless a command says otherwise, MIOpenDriver is channels
    first and cutlass_profiler channels last.
    """
    from convbench.console import note
    from convbench.formats.sweep_yaml import sweep_yaml

    if output:
        check_output(output, "sweep file", [source])
    imported = _read(source, batch, shapes, layout, bare)
    if dtype:
        imported = imported.with_dtype(dtype)
    for line in imported.skipped_lines():
        note(line)
    if not imported.problems:
        raise InputError(f"{source}: holds no convolution that can be imported")
    text = sweep_yaml(imported.problems)
    if not output:
        click.echo(text, nl=False)
    else:
        if not force:
            check_replaceable(output, text)
        write_text(output, text)
    total = sum(problem.count for problem in imported.problems)
    note(f"imported {total} ({len(imported.problems)} distinct), skipped {len(imported.skipped)}")


def _read(source: Path, batch: int | None, shapes: dict[str, Axes], layout: str | None, bare: bool) -> "Imported":
    if source.suffix.lower() == ".onnx":
        from convbench.formats.importers.onnx_model import import_onnx

        imported = import_onnx(source, batch, shapes, bare)
        return imported.with_layout(layout) if layout else imported

    from convbench.formats.importers.command_lines import import_command_lines

    if source.suffix.lower() in SUFFIXES["model"]:
        raise InputError(f"{source}: export the model to ONNX, or call convbench.torch.problems(model, example)")
    if batch or shapes:
        raise InputError("--batch and --shape are for ONNX models; a command line states its own shape")
    return import_command_lines(Path("/dev/stdin") if source == Path("-") else source, layout)
