"""Keeping text as text in a spreadsheet: an apostrophe goes before whatever would be evaluated or converted."""

import re

MAX_CELL_CHARS = 32_000  # Excel holds 32,767

_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_AT_RISK = re.compile(
    rf"""'*+(?:
        [=+\-@\#\s].* | .*\s                                  # a formula, an error value, or space that is trimmed
      | (?=.*\d)(?:[\W\d]|{_MONTH}|[ap]m|(?<=\d)[et])++       # a number, date or time: 007, 1e5, 3/4, dec1
      | true | false | n/?a | <na> | nan | null | none | inf
    )""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def text_cell(text: str) -> str:
    """The cell that holds `text`."""
    if len(text) > MAX_CELL_CHARS:
        text = f"{text[: MAX_CELL_CHARS - 3]}..."
    return f"'{text}" if _AT_RISK.fullmatch(text) else text


def cell_text(cell: str) -> str:
    """The text that `cell` holds: the inverse of `text_cell`."""
    cell = cell.lstrip()
    return cell[1:] if cell.startswith("'") and _AT_RISK.fullmatch(cell, 1) else cell.rstrip()
