"""A comparison in words and cells, for the terminal and Markdown to lay out."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from convbench.analysis import text
from convbench.analysis.compare import BEST, Comparison, Judgement, Overall
from convbench.analysis.rule import Rule, Verdict
from convbench.analysis.summary import Outcome

MOST_ROWS = 25  # of a listing: GitHub takes 65,536 characters in a comment


@dataclass(frozen=True)
class Listing:
    title: str
    rows: list[list[str]]
    left_out: int
    headers: Sequence[str] = ()  # with none, a row is a problem and a remark on it
    words: int = 0  # how many columns hold words; figures follow


def headline(comparison: Comparison) -> str:
    slower = {judgement.problem for judgement in comparison.judged(Verdict.SLOWER)}
    noisy = len(comparison.judged(Verdict.NOISY))
    if comparison.passed:
        return "Passed: no regression" + (
            f" found, but {text.counted(noisy, 'time')} too noisy to say" if noisy else ""
        )
    findings = (
        (f"{text.counted(len(slower), 'problem')} slower", slower),
        ("slower overall", comparison.slower_overall),
        *((f"{direction} slower overall", not comparison.slower_overall) for direction in comparison.slower_directions),
        (f"{text.counted(len(comparison.failed), 'candidate')} failed", comparison.failed),
        (f"{text.counted(len(comparison.missing), 'problem')} missing", comparison.missing),
        (
            f"only {comparison.judged_problems:,} of {text.counted(comparison.comparable_problems, 'problem')} "
            "could be judged",
            comparison.inconclusive,
        ),
    )
    return "Failed: " + ", ".join(words for words, found in findings if found)


def setups(comparison: Comparison) -> str:
    base, new = comparison.base_setup, comparison.new_setup
    return str(base) if base == new else f"{base} -> {new}"


def facts(comparison: Comparison, rule: Rule) -> list[str]:
    """The counts, the overall verdict and the controls. No text of the user's is among them."""
    best = [each for each in comparison.judgements if each.subject == BEST]
    others = [each for each in comparison.judgements if each.subject != BEST]
    lines = [
        f"{title}: {_counts(group)}" for title, group in (("Best times", best), ("Other algorithms", others)) if group
    ]
    if comparison.carried_over:
        lines.append(f"Not measured again since the base: {text.counted(comparison.carried_over, 'problem')}")
    lines.append(f"Overall: {_overall(comparison.overall, rule)}")
    directions = comparison.overall_by_direction
    lines += [f"Overall, {name}: {_overall(overall, rule)}" for name, overall in directions.items() if overall]
    if comparison.overall and (unjudged := [name for name, overall in directions.items() if not overall]):
        lines.append(f"Too few problems for an overall verdict of their own: {', '.join(unjudged)}")
    return [*lines, f"Machine drift taken out: {_drift(comparison, best, rule)}"] if best else lines


def _overall(overall: Overall | None, rule: Rule) -> str:
    if not overall:
        return f"not judged, needs {rule.least_overall} undisturbed problems from {rule.large_us:g} us up"
    return (
        f"{overall.verdict}, median {overall.change:+.1%} on {overall.problems:,} problems "
        f"from {rule.large_us:g} us up (margin {overall.margin:.1%})"
    )


def _counts(judgements: Sequence[Judgement]) -> str:
    counts = {verdict: sum(each.verdict is verdict for each in judgements) for verdict in Verdict}
    return ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items() if count)


def _drift(comparison: Comparison, best: Sequence[Judgement], rule: Rule) -> str:
    if comparison.base_setup != comparison.new_setup:
        return "none, as the setups differ"
    launch = f"{median(each.drift.shift_us for each in best):+.2f} us a launch"
    if scales := [
        each.drift.scale(rule.race_weight) for each in best if each.drift.controlled or each.drift.disturbed_scale
    ]:
        return f"{launch}, {median(scales) - 1:+z.1%} by cuDNN (medians)"
    return f"{launch}; cuDNN is no control, as " + (
        "its version differs" if comparison.cudnn_changed else "it has no usable time"
    )


def listings(comparison: Comparison, *, everything: bool) -> list[Listing]:
    """Findings first. Unless `everything` is asked for, unchanged times are left out and long listings are cut."""
    most = None if everything else MOST_ROWS

    def remarks(title: str, rows: list[list[str]]) -> Listing:
        return Listing(title, rows[:most], len(rows) - len(rows[:most]))

    def times(verdict: Verdict) -> Listing:
        found = sorted(comparison.judged(verdict), key=lambda each: (each.subject != BEST, -abs(each.change)))
        words = ["problem", "time of", *["why"] * (verdict is Verdict.NOISY)]
        headers = [*words, "base us", "new us", "change", "margin"]
        rows = [_cells(each) for each in found[:most]]
        return Listing(verdict.capitalize(), rows, len(found) - len(rows), headers, len(words))

    failed = [[text.label(row.problem), text.mishap(row)] for row in comparison.failed]
    missing = [
        [text.label(problem), f"no winner: {text.why_no_winner(now)}" if now else "not in the new run"]
        for problem, now in comparison.missing
    ]
    aside = [
        *([str(setup), "in only one of the files"] for setup in comparison.lone_setups),
        *([text.label(row.problem), text.mishap(row)] for row in comparison.cudnn_failed),
        *([text.label(now.problem), _why_dropped(now, algorithm)] for now, algorithm in comparison.dropped),
        *(
            [text.label(now.problem), "no time in the base" if now.winner else f"no winner: {text.why_no_winner(now)}"]
            for now in comparison.unmatched
        ),
    ]
    found = [
        remarks("Failed candidates", failed),
        remarks("Missing problems", missing),
        *(times(verdict) for verdict in Verdict if everything or verdict is not Verdict.SAME),
        remarks("Not compared", aside),
    ]
    return [listing for listing in found if listing.rows]


def left_out(listing: Listing) -> str:
    return f"and {listing.left_out:,} more, which --all lists"


def _why_dropped(outcome: Outcome, algorithm: str) -> str:
    rows = (row for row in (*outcome.failed, *outcome.skipped) if row.algorithm == algorithm)
    return next(map(text.mishap, rows), f"{algorithm} is not in the new run")


def _cells(judgement: Judgement) -> list[str]:
    return [
        text.label(judgement.problem),
        f"{BEST}: {judgement.algorithm}" if judgement.subject == BEST else judgement.algorithm,
        *filter(None, [judgement.reason]),
        text.figure(judgement.base_us),
        text.figure(judgement.new_us),
        f"{judgement.change:+.1%}",
        f"{judgement.margin:.1%}",
    ]
