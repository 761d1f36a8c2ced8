"""A comparison as GitHub's Markdown, for a pull request or a job summary."""

import re
from collections.abc import Iterable, Iterator

from convbench.analysis import findings, text
from convbench.analysis.compare import Comparison
from convbench.analysis.rule import Rule

LONGEST_SPAN = 300  # characters: a failed build's note may hold a compiler's whole log


def comparison_markdown(comparison: Comparison, rule: Rule, *, everything: bool = False) -> str:
    blocks = [
        f"## {findings.headline(comparison)}",
        _code(findings.setups(comparison)),
        "\n".join(f"- {fact}" for fact in findings.facts(comparison, rule)),
    ]
    for listing in findings.listings(comparison, everything=everything):
        lines = _table(listing) if listing.headers else ("- " + ": ".join(map(_code, row)) for row in listing.rows)
        blocks += [f"### {listing.title}", "\n".join(lines)]
        if listing.left_out:
            blocks.append(findings.left_out(listing))
    return "\n\n".join(blocks) + "\n"


def _table(listing: findings.Listing) -> Iterator[str]:
    yield _row(listing.headers)
    yield _row("---" if index < listing.words else "--:" for index in range(len(listing.headers)))
    for problem, *rest in listing.rows:
        yield _row([_code(problem), *rest])


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _code(words: str) -> str:
    """A code span: unlike backslashes, it also keeps GitHub from making mentions, links and emoji of a name."""
    words = text.shortened(text.plain(words), LONGEST_SPAN)
    fence = "`" * (1 + max(map(len, re.findall("`+", words)), default=0))
    return f"{fence} {words} {fence}" if "`" in words else f"`{words}`"
