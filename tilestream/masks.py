"""Boolean masks in the shapes of the usual detectors. Distances are in pixels."""

import math
from collections.abc import Sequence

import numpy as np

from tilestream.core.errors import TilestreamError
from tilestream.core.shapes import Array

__all__ = ["disk", "distances", "ring"]

Point = Sequence[float]


def disk(shape: Sequence[int], r: float, center: Point | None = None) -> Array:
    """The pixels at a distance d <= `r` from `center`: (y, x), by default `shape // 2`."""
    if not r >= 0:
        raise TilestreamError(f"A disk needs a radius of 0 or more, not {r}.")
    return distances(shape, center) <= r


def ring(shape: Sequence[int], inner: float, outer: float, center: Point | None = None) -> Array:
    """The pixels with `inner` < d <= `outer`, so that rings with a common edge do not overlap."""
    if not inner < outer:
        raise TilestreamError(f"A ring needs inner < outer, but they are {inner} and {outer}.")
    d = distances(shape, center)
    return (inner < d) & (d <= outer)


def distances(shape: Sequence[int], center: Point | None = None) -> Array:
    """The distance of each pixel from `center`."""
    return lengths(offsets(shape, center))


def lengths(axes: Sequence[Array]) -> Array:
    """The length of each vector on the grid that the axes span."""
    return np.asarray(np.sqrt(sum(axis**2 for axis in np.ix_(*axes))))


def offsets(shape: Sequence[int], center: Point | None) -> list[Array]:
    """For each axis, its indices less the centre's."""
    if center is None:
        center = [length // 2 for length in shape]
    if np.shape(center) != (len(shape),) or not all(map(math.isfinite, center)):
        raise TilestreamError(
            f"center={center} does not fit frames of {tuple(shape)}. Give a number for each axis."
        )
    return [np.arange(length, dtype=float) - at for length, at in zip(shape, center, strict=True)]
