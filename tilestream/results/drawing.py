"""Each kind of picture, on one matplotlib axes. Names and units are never read as markup."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, SymLogNorm, hsv_to_rgb, to_rgb
from matplotlib.ticker import MaxNLocator

from tilestream.core.shapes import Array
from tilestream.results.dims import Dim, Dims

BLANK = "#c9d3df"
"""The colour of NaN, which no colour map here has."""
PERCENTILES = (0.5, 99.5)
MAX_PIXELS = 1024
"""Along an axis. More are averaged, as the screen would have to."""
_GAP_RATIO = 1000
_WIDE_RANGE = 30
"""Values that reach this many times their median get a logarithmic scale."""


def limits(values: Array) -> tuple[float, float]:
    """A range that hot pixels, module gaps, NaN and Inf do not stretch."""
    finite = values[np.isfinite(values)].astype(np.float64)
    if not finite.size:
        return 0.0, 1.0
    low, high = np.percentile(finite, PERCENTILES, method="nearest")
    if len(rest := finite[finite < high / 2]) > len(finite) / 2:
        # Detectors fill the gaps between modules with a huge value, and gaps are not few pixels.
        usual = np.percentile(rest, PERCENTILES[1], method="nearest")
        high = usual if low < usual < high / _GAP_RATIO and usual > 0 else high
    if low == high:  # all that there is to see lies in a few pixels
        low, high = finite.min(), finite.max()
    margin = max(abs(low) / 100, 0.5) if low == high else 0
    return float(low - margin), float(high + margin)


def image(values: Array, dims: Dims, ax: Axes, *, signed: bool = False) -> None:
    values = values.astype(np.float64)
    low, high = limits(values)
    norm = Normalize(low, high)
    if signed:
        norm = Normalize(-max(-low, high), max(-low, high))
    elif dims[0].space == "sig" and low >= 0 and (floor := _log_floor(values, high)):
        norm = SymLogNorm(floor, 0.3, vmin=low, vmax=high)
    name = "RdBu_r" if signed else "magma" if dims[0].space == "sig" else "gray"
    shown = _show(np.clip(values, norm.vmin, norm.vmax), dims, ax, norm=norm, cmap=_colours(name))
    clipped = (values < norm.vmin).any() + 2 * (values > norm.vmax).any()
    arrows: Any = ("neither", "min", "max", "both")[clipped]
    ax.figure.colorbar(shown, cax=ax.inset_axes((1.03, 0, 0.04, 1)), extend=arrows)


def vector_field(vectors: Array, dims: Dims, ax: Axes) -> None:
    """Hue is direction and brightness is length, as the wheel beside it shows."""
    lengths = np.hypot(vectors[..., 0], vectors[..., 1])
    longest = min(limits(lengths)[1], lengths[np.isfinite(lengths)].max(initial=0)) or 1.0
    _show(_hues(vectors / longest), dims, ax)
    y, x = np.mgrid[-1:1:129j, -1:1:129j]
    wheel = ax.inset_axes((1.03, 0, 0.24, 1), anchor="S")
    wheel.imshow(np.dstack([_hues(np.dstack([y, x])), np.hypot(y, x) <= 1]))
    wheel.set_title(f"rim:\n{longest:.2g} px", fontsize="small")
    wheel.set_axis_off()


def lines(values: Array, dim: Dim, ax: Axes, *, labels: Sequence[str] = ()) -> None:
    drawn = ax.plot(dim.coordinates, values, linewidth=1.2, marker="." if dim.size < 50 else "")
    _label(ax.xaxis, dim)
    ax.grid(alpha=0.3)
    if labels:
        ax.legend(drawn, labels)
    finite = values[np.isfinite(values)]
    if finite.size and finite.min() >= 0 and (floor := _log_floor(finite, finite.max())):
        ax.set_yscale("symlog", linthresh=max(finite.min(), floor / 100), linscale=0.3)
        ax.set_ylim(bottom=0.8 * finite.min())


def histogram(counts: Array, edges: Array, ax: Axes) -> None:
    ax.stairs(counts, edges, fill=True)
    ax.set(xlabel="value", ylabel="pixels", yscale="log" if counts.any() else "linear")
    ax.set_ylim(bottom=0.5 * counts.any())


def figures(numbers: Mapping[str, Any], ax: Axes) -> None:
    rows = (
        f"{name:<11}{value:{',' if isinstance(value, int) else '.7g'}}"
        for name, value in numbers.items()
    )
    ax.text(0.05, 0.92, "\n".join(rows), family="monospace", va="top", linespacing=1.8)
    ax.set(xticks=[], yticks=[])


def _show(values: Array, dims: Dims, ax: Axes, **style: Any) -> Any:
    rows, columns = dims
    (top, bottom), (left, right) = (
        (dim.offset - dim.scale / 2, dim.offset + dim.scale * (dim.size - 0.5)) for dim in dims
    )
    alike = rows.space is not None and (rows.space, rows.units) == (columns.space, columns.units)
    height, width = abs(bottom - top), abs(right - left)
    _label(ax.yaxis, rows)
    _label(ax.xaxis, columns)
    return ax.imshow(
        _shrunk(values),
        extent=(left, right, bottom, top),
        origin="upper",
        aspect="equal" if alike and max(height, width) <= 5 * min(height, width) else "auto",
        **style,
    )


def _shrunk(values: Array) -> Array:
    for axis in (0, 1):
        if (size := values.shape[axis]) > MAX_PIXELS:
            starts = np.arange(MAX_PIXELS) * size // MAX_PIXELS
            sums = np.add.reduceat(values, starts, axis)
            counts = np.diff(starts, append=size).reshape(-1, *[1] * (values.ndim - axis - 1))
            values = sums / counts
    return values


def _label(axis: Any, dim: Dim) -> None:
    axis.set_label_text(f"{dim.name} ({dim.units})" if dim.units else dim.name, parse_math=False)
    axis.set_major_locator(
        MaxNLocator(5, steps=[1, 2, 5, 10], integer=not dim.calibrated, min_n_ticks=1)
    )


def _log_floor(values: Array, high: float) -> float | None:
    """Where a logarithmic scale turns linear, or None if a linear one shows it all."""
    positive = values[(values > 0) & (values <= high)]
    if not positive.size or high < _WIDE_RANGE * np.median(positive):
        return None
    return float(10 ** np.ceil(np.log10(np.percentile(positive, 5))))


def _colours(name: str) -> Any:
    return colormaps[name].with_extremes(bad=BLANK)


def _hues(vectors: Array) -> Array:
    known = np.isfinite(vectors).all(axis=-1, keepdims=True)
    y, x = np.moveaxis(np.where(known, vectors, 0), -1, 0)
    hsv = np.dstack(
        [np.arctan2(y, x) / (2 * np.pi) % 1, np.ones_like(y), np.hypot(y, x).clip(0, 1)]
    )
    return np.where(known, hsv_to_rgb(hsv), to_rgb(BLANK))
