"""The consoles that commands print on: `out` for results, `err` for progress and notes."""

from typing import Any

from rich.console import Console
from rich.text import Text

from convbench.analysis.text import plain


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
