"""A figure of results, to save or to watch."""

import io
import itertools
import math
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tilestream.consumers.writers.output import Output, PathLike
from tilestream.core.errors import TilestreamError
from tilestream.dataset.views import Dataset
from tilestream.engine.job import Job
from tilestream.results.labelled import Results, Told, labelled
from tilestream.results.panels import panels
from tilestream.results.picture_files import picture_output

MAX_PANELS = 48
_PANEL_INCHES = (4.8, 3.8)
_DPI = 110


class Picture(Figure):
    """A figure that a notebook shows with no help from pyplot, and that needs no display."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def plot(
    results: Any,
    dataset: Dataset | None = None,
    path: PathLike | None = None,
    *,
    axes: Told = None,
    overwrite: bool = False,
) -> Figure:
    """A matplotlib figure of the results, with labelled, calibrated axes and robust limits.

    With `path`, it is also saved there as PNG, PDF, SVG or JPEG, completely or not at all. The
    other arguments are those of `save`.
    """
    results = labelled(results, dataset, axes)
    output = path and picture_output(path, overwrite, results.provenance.get("files", ()))
    figure = draw(results)
    if output:
        write(output, figure)
    return figure


def watch(
    job: Job, path: PathLike | None = None, *, interval: float = 0.5, overwrite: bool = False
) -> Any:
    """Show a job's images as they fill in, and return its result. The job is never held up.

    They appear in the notebook's cell, or in the file `path`, which is replaced at each update.
    Updates are at least `interval` seconds apart. An interrupt ends the watching, not the job.
    """
    if path is not None:
        picture_output(path, overwrite)
    elif not ((ipython := sys.modules.get("IPython")) and ipython.get_ipython()):
        raise TilestreamError('Outside a notebook, watch needs a file: ts.watch(job, "live.png").')
    handle = None
    for partial in job.partials():
        started, live = time.monotonic(), partial.frames < partial.total
        results = labelled(partial.result)
        figure = draw(results, f"{partial.frames:,} of {partial.total:,} frames", live=live)
        if path is not None:
            write(picture_output(path, True, results.provenance.get("files", ())), figure)
        elif handle is None:
            handle = sys.modules["IPython"].display.display(figure, display_id=True)
        else:
            handle.update(figure)
        # Drawing takes a core from the readers, so it gets at most a third of the time.
        with suppress(TimeoutError):
            job.result(max(interval, 2 * (time.monotonic() - started)))
    return job.result()


def draw(results: Results, note: str = "", *, live: bool = False) -> Picture:
    every = panels(results, live=live)
    shown = list(itertools.islice(every, MAX_PANELS))
    if not shown:
        raise TilestreamError(
            f"There is nothing to draw in {', '.join(results) or 'no results'}. "
            "Add an analysis that gives an array, such as Sum or FrameSum."
        )
    rows = math.ceil(len(shown) / (3 if len(shown) <= 9 else 4))
    columns = math.ceil(len(shown) / rows)
    size = (columns * _PANEL_INCHES[0], rows * _PANEL_INCHES[1] + 0.3)
    figure = Picture(figsize=size, dpi=_DPI)
    # Fixed margins, in inches: a layout engine would draw everything twice more.
    figure.subplots_adjust(
        0.8 / size[0], 0.55 / size[1], 1 - 1.0 / size[0], 1 - 0.75 / size[1], 0.62, 0.36
    )
    for index, panel in enumerate(shown, 1):
        ax = figure.add_subplot(rows, columns, index)
        ax.set_title(panel.title, parse_math=False)
        panel.draw(ax)
    files = results.provenance.get("files", ())
    source = Path(files[0] if len(files) == 1 else results.provenance.get("source", "")).name
    cut = f"the first {MAX_PANELS} pictures" if next(every, None) else ""
    parts = [note, cut, source, *results.provenance.get("views", ())]
    title = textwrap.shorten(" · ".join(filter(None, parts)), 50 * columns, placeholder=" ...")
    figure.suptitle(title, y=1 - 0.1 / size[1], parse_math=False, color="0.35")
    return figure


def write(output: Output, figure: Figure) -> None:
    with output.writing() as draft:
        figure.savefig(draft, format=output.path.suffix[1:].lower(), dpi=_DPI)
