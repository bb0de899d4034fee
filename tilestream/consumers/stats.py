"""A summary of all the values in a dataset."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from tilestream.consumers.base import Reduction
from tilestream.consumers.pixels import NARROW_TERMS, flat_pixels, narrow_dtype, require_real
from tilestream.core.backends import on_gpu
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array
from tilestream.core.tile import Tile


@dataclass(frozen=True)
class StatsResult:
    """Of the finite values. For integers `min`, `max` and `sum` are exact Python ints."""

    min: float
    max: float
    sum: float
    mean: float
    count: int
    nonfinite: int
    """How many values were NaN or Inf."""


class Tally(NamedTuple):
    low: float = math.inf
    high: float = -math.inf
    total: float = 0
    finite: int = 0
    seen: int = 0

    def joined(self, other: "Tally") -> "Tally":
        return Tally(
            min(self.low, other.low),
            max(self.high, other.high),
            self.total + other.total,
            self.finite + other.finite,
            self.seen + other.seen,
        )


class Stats(Reduction[Tally]):
    """The min, max, sum, mean and count of the finite values, and how many others there are."""

    whole_frames = False
    quick = True
    cuda_kernels = True

    def setup(self, meta: Meta) -> None:
        require_real(self, meta)

    def zero(self, meta: Meta) -> Tally:
        return Tally(total=0.0 if meta.dtype.kind == "f" else 0)

    def add(self, state: Tally, tile: Tile) -> Tally:
        return state.joined(tally(flat_pixels(tile.data).reshape(-1)))

    def merge(self, a: Tally, b: Tally) -> Tally:
        return a.joined(b)

    def finish(self, state: Tally) -> StatsResult:
        low, high, total, finite, seen = state
        if not finite:
            return StatsResult(math.nan, math.nan, total, math.nan, 0, seen)
        return StatsResult(low, high, total, total / finite, finite, seen - finite)


def tally(values: Array) -> Tally:
    """Summarise a flat array."""
    if on_gpu(values):
        from tilestream.kernels.cuda.values import summarise

        return Tally(*summarise(values), len(values))
    if values.dtype.kind == "f":
        return _floats(values)
    body = len(values) - len(values) % NARROW_TERMS
    parts = values[:body].reshape(-1, NARROW_TERMS), values[None, body:]
    return reduce(Tally.joined, [_integers(rows) for rows in parts if rows.size])


def _integers(rows: Array) -> Tally:
    from tilestream.kernels.values import integer_stats

    if rows.itemsize == 8:  # the halves of each value cannot overflow
        upper, lower = (rows >> 32).sum(axis=1), (rows & 0xFFFFFFFF).sum(axis=1)
        total = (sum(upper.tolist()) << 32) + sum(lower.tolist())
        return Tally(int(rows.min()), int(rows.max()), total, rows.size, rows.size)
    low, high = np.empty((2, len(rows)), rows.dtype)
    sums = np.zeros(len(rows), narrow_dtype(rows.dtype))
    integer_stats(rows, low, high, sums)
    return Tally(min(low.tolist()), max(high.tolist()), sum(sums.tolist()), rows.size, rows.size)


def _floats(values: Array) -> Tally:
    from tilestream.kernels.values import float_stats

    low, high = np.full(16, np.inf, values.dtype), np.full(16, -np.inf, values.dtype)
    total, finite = float_stats(values, low, high)
    return Tally(min(low.tolist()), max(high.tolist()), total, finite, len(values))
