"""Writes docs/figures.md, and the README's headline figures, from the committed results. Needs no GPU.

Run as `python benchmarks/figures.py`. The words are in figures.md.jinja and headline.md.jinja, beside this file.
"""

from pathlib import Path

import jinja2
from committed import ROOT, Layers, mean_speedup, read_layers, read_models, read_stock

from convbench.analysis import text

START, END = "<!-- benchmarks/figures.py writes from here -->\n", "<!-- to here -->\n"


def ratio(speedup: float) -> str:
    """A narrow loss gets a third decimal, so that it does not read as 1.00x."""
    return f"{min(speedup, 0.999):.3f}x" if 0.995 <= speedup < 1 else text.ratio(speedup)


def pages() -> dict[Path, str]:
    """What each page should hold."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(ratio=ratio, percent=text.percent, counted=text.counted, mean_speedup=mean_speedup)
    stock = read_stock(ROOT / "results/h100")
    figures = {
        "stock": stock,
        "everything": Layers(layer for group in vars(stock).values() for layer in group),
        "no_pdl": read_stock(ROOT / "results/h100-no-dependent-launch"),
        "assorted": read_layers([ROOT / "benchmarks/assorted/h100.csv"]),
        "assorted_gradients": read_layers([ROOT / "benchmarks/assorted/h100_gradients.csv"]),
        "models": read_models(ROOT / "benchmarks/models.csv"),
    }
    before, rest = (ROOT / "README.md").read_text().split(START)
    _, after = rest.split(END)
    return {
        ROOT / "docs/figures.md": templates.get_template("figures.md.jinja").render(figures),
        ROOT / "README.md": before + START + templates.get_template("headline.md.jinja").render(figures) + END + after,
    }


if __name__ == "__main__":
    for path, page in pages().items():
        path.write_text(page)
