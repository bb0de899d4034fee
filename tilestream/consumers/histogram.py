"""How often each value occurs in a dataset."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tilestream.consumers.base import Reduction
from tilestream.consumers.pixels import flat_pixels, require_real
from tilestream.consumers.stats import Tally, tally
from tilestream.core.errors import JobError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array
from tilestream.core.tile import Tile
from tilestream.kernels import paired

MAX_BINS = 2**24
_BY_VALUE = 2**16
"""Integers that span no more than this are counted value by value, and then binned."""


@dataclass(frozen=True, eq=False)
class HistogramResult:
    """`counts[i]` values lie in [edges[i], edges[i + 1]). The last bin has its upper edge too."""

    counts: Array
    edges: Array


class Binned(NamedTuple):
    counts: Array
    seen: Tally
    """Its extremes fix the bins, when there is no range."""


class Histogram(Reduction[Binned]):
    """Counts of the finite values, as a `HistogramResult`.

    `bins` and `range` are those of `numpy.histogram`. With a number of bins and no range, there
    are at most that many: the narrowest that hold all values, of those whose width is a power of
    two and whose edges are multiples of it. For integers the width is at least 1.
    """

    whole_frames = False
    quick = True
    cuda_kernels = True

    def __init__(self, bins: int | ArrayLike = 256, range: tuple[float, float] | None = None):
        self.bins, self.range = np.asarray(bins), range

    def setup(self, meta: Meta) -> None:
        require_real(self, meta)
        self.integers = meta.dtype.kind != "f"
        self.edges: Array | None = None
        try:
            if self.bins.ndim == 0 and self.bins.dtype.kind not in "iu":
                raise ValueError("bins is neither a whole number nor an array of edges")
            if (self.bins.size if self.bins.ndim else self.bins) > MAX_BINS:
                raise ValueError(f"the limit is {MAX_BINS:,} bins")
            if self.bins.ndim or self.range is not None:
                like = np.empty(0, np.float32 if meta.dtype == np.float32 else np.float64)
                self.edges = np.histogram_bin_edges(like, self.bins, self.range).astype(np.float64)
                if len(self.edges) < 2 or np.isnan(self.edges).any():
                    raise ValueError("it needs two or more edges, none of them NaN")
            elif self.bins < 2:
                raise ValueError("without a range it needs two or more bins")
        except (ValueError, TypeError) as error:
            raise JobError(f"Histogram cannot use these bins and this range: {error}.") from error

    def zero(self, meta: Meta) -> Binned:
        return Binned(np.zeros(0 if self.edges is None else len(self.edges) - 1, np.int64), Tally())

    def add(self, state: Binned, tile: Tile) -> Binned:
        values = flat_pixels(tile.data).reshape(-1)
        seen = tally(values) if self.integers or self.edges is None else Tally()
        if self.edges is None and not seen.finite:
            return state
        return self.merge(state, Binned(_count(values, seen, self._edges(seen)), seen))

    def merge(self, a: Binned, b: Binned) -> Binned:
        seen = a.seen.joined(b.seen)
        if self.edges is not None or not seen.finite:
            return Binned(a.counts + b.counts, seen)
        exponent, first, count = self._grid(seen)
        counts = np.zeros(count, np.int64)
        for part in (a, b):
            if part.seen.finite:  # its bins nest in the new ones
                finer, start, _ = self._grid(part.seen)
                bins = np.arange(start, start + len(part.counts)) >> min(exponent - finer, 63)
                np.add.at(counts, bins - first, part.counts)
        return Binned(counts, seen)

    def finish(self, state: Binned) -> HistogramResult:
        if self.edges is None and not state.seen.finite:
            return HistogramResult(np.zeros(1, np.int64), np.array([0.0, 1.0]))
        return HistogramResult(state.counts, self._edges(state.seen))

    def _edges(self, seen: Tally) -> Array:
        if self.edges is not None:
            return self.edges
        exponent, first, count = self._grid(seen)
        with np.errstate(over="ignore"):
            return np.asarray(np.ldexp(first + np.arange(count + 1), exponent))

    def _grid(self, seen: Tally) -> tuple[int, int, int]:
        """The power of two that bins are wide, the multiple of it that they start at, how many."""
        low, high, bins = float(seen.low), float(seen.high), int(self.bins)
        exponent = max(
            0 if self.integers else -1074,
            math.frexp(math.ulp(max(-low, high)))[1] - 1,  # so that float64 holds each edge
            math.frexp((high / 2 - low / 2) / bins or 5e-324)[1] - 1,
        )
        while True:
            first, last = (Fraction(value) // Fraction(2) ** exponent for value in (low, high))
            if last - first < bins:
                return exponent, first, last - first + 1
            exponent += 1


def _count(values: Array, seen: Tally, edges: Array) -> Array:
    from tilestream.kernels.values import count_bins, count_values

    if values.dtype.kind == "f" or seen.high - seen.low >= _BY_VALUE:
        tables = np.zeros((4, len(edges) - 1), np.int64)
        paired(count_bins, values)(values, edges, tables)
        return np.asarray(tables.sum(axis=0))
    low = values.dtype.type(seen.low)
    distinct = np.arange(seen.high - seen.low + 1).astype(values.dtype) + low
    tables = np.zeros((8 if len(distinct) <= 2**12 else 2, len(distinct)), np.int64)
    paired(count_values, values)(values, low, tables)
    bounds = np.searchsorted(distinct, edges)
    bounds[-1] = np.searchsorted(distinct, edges[-1], "right")
    return np.diff(np.cumulative_sum(tables.sum(axis=0), include_initial=True)[bounds])
