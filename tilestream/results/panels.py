"""Which pictures show each kind of result."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from tilestream.consumers.center_of_mass import CenterOfMassResult
from tilestream.consumers.histogram import HistogramResult
from tilestream.consumers.stats import StatsResult
from tilestream.core.shapes import Array
from tilestream.results import drawing
from tilestream.results.dims import Dims
from tilestream.results.labelled import Results, is_table, leaves, members

MAX_LAYERS = 8
"""Of a stack of images, or of lines in one panel."""


class Panel(NamedTuple):
    title: str
    draw: Callable[[Axes], None]


def panels(results: Results, *, live: bool = False) -> Iterator[Panel]:
    """`live` leaves out what is too slow to compute again for each update."""
    for name, result in results.items():
        if isinstance(result, CenterOfMassResult):
            yield from _center_of_mass(name, result, results.dims[f"{name}/shift"], live)
        elif isinstance(result, HistogramResult):
            yield Panel(name, partial(drawing.histogram, result.counts, result.edges))
        elif isinstance(result, StatsResult):
            yield Panel(name, partial(drawing.figures, members(result) or {}))
        else:
            for path, value in leaves(name, result):
                yield from _leaf(path, value, results.dims.get(path, ()), results.missing)


def _leaf(title: str, value: Any, dims: Dims, missing: Array | None) -> Iterator[Panel]:
    if is_table(value) and dims and "frame" in value.column_names:
        shape = [dim.size for dim in dims]
        rows = np.bincount(value["frame"].to_numpy(), minlength=math.prod(shape))
        if missing is not None and missing.shape == rows.shape:
            rows = np.where(missing, np.nan, rows)
        yield from _array(f"{title}: rows at each position", rows.reshape(shape), dims)
    elif isinstance(value, np.ndarray) and value.ndim and value.size:
        if value.dtype.kind == "c":
            yield from _array(f"{title}: modulus", np.abs(value), dims)
            yield from _array(f"{title}: argument", np.angle(value), dims, signed=True)
        elif value.dtype.kind in "biuf":
            yield from _array(title, value, dims)


def _array(title: str, values: Array, dims: Dims, *, signed: bool = False) -> Iterator[Panel]:
    shared = sum(dim.space is not None for dim in dims)
    if shared and len(dims) == shared + 1 and dims[-1].calibrated:  # a profile at each position
        profile = _mean(values, tuple(range(shared)))
        yield Panel(f"{title}: mean", partial(drawing.lines, profile, dims[-1]))
        if shared == 1 and dims[0].size > 1:
            yield Panel(title, partial(drawing.image, values, dims))
        return
    # Axes of length 1 say nothing, unless nothing else is left.
    kept = [i for i, dim in enumerate(dims) if dim.size > 1] or [len(dims) - 1]
    dims = tuple(dims[i] for i in kept)
    values = values.reshape([dim.size for dim in dims])
    shared = sum(dim.space is not None for dim in dims) or len(dims)
    if shared > 2:
        title += f", mean over {', '.join(dim.name for dim in dims[: shared - 2])}"
        values, dims, shared = _mean(values, tuple(range(shared - 2))), dims[shared - 2 :], 2
    own = values.shape[shared:]
    layers = values.reshape(*values.shape[:shared], -1)
    if shared == 1 and len(dims) == 2 and own[0] > MAX_LAYERS:
        yield Panel(title, partial(drawing.image, values, dims, signed=signed))
        return
    count = min(layers.shape[-1], MAX_LAYERS)
    labels = [", ".join(map(str, np.unravel_index(i, own))) for i in range(count)] if own else []
    of = f" (of {layers.shape[-1]})" if count < layers.shape[-1] else ""
    if shared == 1:
        yield Panel(title + of, partial(drawing.lines, layers[:, :count], dims[0], labels=labels))
        return
    for index in range(count):
        label = f"{title} [{labels[index]}]{of}" if own else title
        yield Panel(label, partial(drawing.image, layers[..., index], dims[:2], signed=signed))


def _center_of_mass(name: str, com: CenterOfMassResult, dims: Dims, live: bool) -> Iterator[Panel]:
    scan = dims[:-1]
    if len(scan) == 2:
        yield Panel(f"{name}: shift", partial(drawing.vector_field, com.shift, scan))
    elif len(scan) == 1:
        draw = partial(drawing.lines, com.shift, scan[0], labels=["y", "x"])
        yield Panel(f"{name}: shift (pixels)", draw)
    yield from _array(f"{name}: magnitude (pixels)", com.magnitude, scan)
    for part in ("divergence", "curl", *([] if live else ["phase"])):
        if (values := getattr(com, part)) is not None:
            yield from _array(f"{name}: {part}", values, scan, signed=part != "phase")


def _mean(values: Array, axes: tuple[int, ...]) -> Array:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all blank: NaN
        return np.asarray(np.nanmean(values, axis=axes))
