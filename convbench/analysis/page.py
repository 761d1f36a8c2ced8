"""The report as one HTML page that needs no other file, script or network."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import jinja2
from markupsafe import Markup

from convbench.analysis import kinds, plots, plugins, text
from convbench.analysis.summary import Outcome, Totals, by_setup, totals
from convbench.device import known_device

MOST_BARS = 80  # with more problems, all go on a curve and only its two ends get bars
END_BARS = 20


@dataclass(frozen=True)
class Section:
    """What the page shows of one setup."""

    total: Totals
    marks: plots.Marks
    ranked: plots.Marks  # those with a speed-up, from the lowest
    algorithms: list[str]  # that win somewhere
    floor_share: float | None  # geometric mean
    directions: list[list[str]]  # the cells of the table by direction
    kinds: list[list[str]]  # the cells of the table by kind of layer
    plugins: list[plugins.Standing]
    speedup_plots: list[tuple[str, Markup]]  # each with its caption
    roofline: Markup | None


def report_page(outcomes: Iterable[Outcome], sources: Sequence[str]) -> str:
    """The page, with a section a setup and table rows in the order given."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("convbench.analysis", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else text.plain(str(value)),
    )
    sections = [_section(number, group) for number, group in enumerate(by_setup(outcomes).values())]
    template = environment.get_template("page.html.jinja")
    return template.render(
        sections=sections,
        sources=sources,
        text=text,
        colour=plots.colour,
        known_device=known_device,
        kind_headers=kinds.HEADERS,
        plugin_headers=plugins.HEADERS,
    )


def _section(number: int, outcomes: Sequence[Outcome]) -> Section:
    marks = {f"problem-{number}-{index}": outcome for index, outcome in enumerate(outcomes)}
    solved = {anchor: outcome for anchor, outcome in marks.items() if outcome.winner}
    ranked = sorted((item for item in marks.items() if item[1].speedup), key=lambda item: item[1].speedup or 0.0)
    shares = [outcome.floor_share for outcome in outcomes if outcome.floor_share]
    return Section(
        total=totals(outcomes)[0],
        marks=marks,
        ranked=dict(ranked),
        algorithms=sorted({outcome.winner.algorithm for outcome in outcomes if outcome.winner}),
        floor_share=geometric_mean(shares) if shares else None,
        directions=text.direction_rows(outcomes),
        kinds=kinds.kind_rows(outcomes),
        plugins=list(plugins.standings(outcomes)),
        speedup_plots=[(caption, Markup(svg)) for caption, svg in _speedup_plots(ranked)],
        roofline=Markup(plots.roofline(solved)) if solved else None,
    )


def _speedup_plots(ranked: Sequence[tuple[str, Outcome]]) -> list[tuple[str, str]]:
    if len(ranked) <= MOST_BARS:
        return [("", plots.speedup_bars(dict(ranked)))] if ranked else []
    ends = [*ranked[:END_BARS], *ranked[-END_BARS:]]
    return [
        (f"All {len(ranked):,} problems", plots.speedup_curve(dict(ranked))),
        (f"The {END_BARS} lowest and the {END_BARS} highest", plots.speedup_bars(dict(ends))),
    ]
