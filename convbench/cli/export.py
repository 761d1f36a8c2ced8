"""`convbench export`"""

from collections.abc import Sequence
from pathlib import Path

import click

from convbench.cli import options as shared
from convbench.cli.output import check_replaceable


@click.command("export", short_help="Write the selector's kernels as CUDA source.")
@shared.sweep_files
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for each problem's .cu and .h file.",
)
@click.option("--force", is_flag=True, help="Replace files that hold something else.")
@shared.table_path
@shared.problem_patterns
@shared.directions
@shared.device_name
def command(
    files: Sequence[Path],
    folder: Path,
    force: bool,
    table_path: Path | None,
    patterns: Sequence[str],
    directions: Sequence[str],
    device_name: str | None,
) -> None:
    """Write the selector's kernels as CUDA source with a C header. Needs no GPU."""
    from concurrent.futures import ThreadPoolExecutor

    from convbench.analysis.text import named_shape
    from convbench.export.files import files_of, function_names
    from convbench.formats.text import write_text
    from convbench.library.selector import launched, select
    from convbench.plan.case import Case

    problems, device = shared.chosen_problems(files, patterns, directions), shared.chosen_device(device_name)
    table, cases = shared.chosen_table(table_path, device), [Case(problem, device) for problem in problems]
    select(problems[0], device, table)  # loads and indexes the tables, which each thread would else do for itself
    with ThreadPoolExecutor() as pool:  # a choice compiles
        candidates = list(pool.map(lambda case: launched(case, table).candidate, cases))
    names, texts = function_names(problems), dict[Path, str]()
    for name, case, candidate in zip(names, cases, candidates, strict=True):
        texts |= {folder / file: text for file, text in files_of(name, case, candidate).items()}
    if not force:
        for path, text in texts.items():
            check_replaceable(path, text)
    for path, text in texts.items():
        write_text(path, text)
    for name, problem in zip(names, problems, strict=True):
        click.echo(f"{folder / name}.cu  {named_shape(problem)}")
