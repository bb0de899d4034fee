"""`python -m benchmarks.page RUN.json...` puts runs' figures into docs/performance.md.

The page marks each place with a pair of comments. A place that no run fills keeps its text.
"""

import importlib
import inspect
import json
import re
from pathlib import Path

import click
import matplotlib
from matplotlib.figure import Figure

from benchmarks import tables
from benchmarks.races import LIBERTEM_FLOOR
from benchmarks.timing import Record

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
HEADLINE_SUITE = "matrix"


@click.command()
@click.argument("runs", nargs=-1, required=True, type=Path)
@click.option("--page", type=Path, default=PAGE)
def main(runs: tuple[Path, ...], page: Path) -> None:
    text = page.read_text()
    for path in runs:
        for name, section in _sections(json.loads(path.read_text()), page).items():
            place = re.search(f"<!-- {name} -->\n(.*)<!-- /{name} -->", text, re.DOTALL)
            if not place:
                raise click.ClickException(f"{page} has no <!-- {name} --> ... <!-- /{name} -->.")
            text = f"{text[: place.start(1)]}\n{section}\n\n{text[place.end(1) :]}"
    page.write_text(text)


def _sections(run: Record, page: Path) -> dict[str, str]:
    suites: dict[str, list[Record]] = {}
    for record in run["records"]:
        suites.setdefault(record["suite"], []).append(record)
    sections = {
        name: f"{inspect.getdoc(importlib.import_module(f'benchmarks.suites.{name}'))}\n\n"
        + tables.tables(records)
        for name, records in suites.items()
    }
    hardware = tables.hardware(run["machine"])
    if HEADLINE_SUITE not in suites:
        return {name: f"{text}\n\nMeasured on {hardware}" for name, text in sections.items()}
    chart = page.with_suffix(".svg")
    _draw(tables.ratios(suites[HEADLINE_SUITE], "LiberTEM"), chart)
    summary = tables.summary(suites[HEADLINE_SUITE], "LiberTEM")
    picture = f"![Speed against LiberTEM, cell by cell]({chart.name})"
    return sections | {"summary": f"{summary}\n\n{picture}\n\nMeasured on {hardware}"}


def _draw(ratios: dict[str, float], path: Path) -> None:
    names = sorted(ratios, key=ratios.__getitem__)
    figure = Figure(figsize=(8, 0.8 + 0.2 * len(names)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6f97" if ratios[name] >= LIBERTEM_FLOOR else "#c8553d" for name in names]
    bars = axes.barh(names, [ratios[name] for name in names], color=colours)
    axes.bar_label(bars, fmt="%.1fx", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Speed, as a multiple of LiberTEM's best executor")
    axes.margins(x=0.08, y=0.01)
    axes.tick_params(labelsize=8, left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilestream"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
