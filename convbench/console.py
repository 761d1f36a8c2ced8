"""The consoles that convbench prints on: `out` for results, `err` for progress and notes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from convbench.analysis.text import named_variant, plain
from convbench.problem import Problem


class PlainConsole(Console):
    """Shows a string as it is, in a table's cell too: markup, emoji codes and control characters have no effect.

    Style goes in `style=`, or in a `Text`. A `Text` is shown as given, so pass users' words through `plain` first.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, emoji=False, highlight=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str("\n".join(map(plain, text.split("\n"))), **options)


out = PlainConsole()
err = PlainConsole(stderr=True)


def note(message: str) -> None:
    """One line on stderr, never folded, so that a path or a command in it can be copied."""
    err.print(plain(message), soft_wrap=True)


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[Problem], int]]:
    """Shown only on a terminal. Gives the function to call with each problem that is done, which gives their count."""
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
        task = bar.add_task("starting", total=total)

        def advance(problem: Problem) -> int:
            bar.update(task, advance=1, description=plain(named_variant(problem)))
            return int(bar.tasks[0].completed)

        yield advance
