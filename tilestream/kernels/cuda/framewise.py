"""Sums over each row of `pixels`. They are few, and come back to the host."""

from functools import lru_cache
from typing import Any

import cupy
import numpy as np

from tilestream.core.shapes import Array
from tilestream.kernels.cuda.launching import WARP, Kernel, resident

ROWS = 8
SEGMENT = 2048
"""The most pixels that one warp sums: so few that 16-bit ones cannot overflow an int32."""

_sum_segments = Kernel("framewise", "sum_segments")
_join_segments = Kernel("framewise", "join_segments")


class ListedSums:
    """Takes pixels of (frames, pixels) to float64 sums of (frames, masks).

    Mask m has the entries from `edges[m]` to `edges[m + 1]` of `indices` and `weights`.
    """

    def __init__(self, edges: Array, indices: Array | None, weights: Array | None) -> None:
        edges = edges.astype(np.int64)
        counts = -(-np.diff(edges) // SEGMENT)
        self._firsts = np.cumulative_sum(counts, include_initial=True)
        within = np.arange(self._firsts[-1]) - self._firsts[:-1].repeat(counts)
        self._bounds = np.append(edges[:-1].repeat(counts) + within * SEGMENT, edges[-1])
        self._indices = None if indices is None else cupy.asarray(indices, np.uint32)
        self._weights = None if weights is None else cupy.asarray(weights, np.float64)

    @classmethod
    def of(cls, matrix: Any) -> "ListedSums":
        """For a SciPy array of (masks, pixels), with no stored zeros."""
        rows = matrix.tocsr()
        return cls(rows.indptr, rows.indices, None if (rows.data == 1).all() else rows.data)

    @classmethod
    def moments(cls, kept: Array, top: int, left: int) -> "ListedSums":
        """For the masks `kept`, `kept * y` and `kept * x`, on a box that starts at (top, left)."""
        indices = np.flatnonzero(kept)
        y, x = np.divmod(indices, kept.shape[1])
        weights = np.concatenate([np.ones(len(indices)), y + top, x + left])
        return cls(np.arange(4) * len(indices), np.tile(indices, 3), weights)

    def __call__(self, pixels: Any) -> Array:
        frames, segments, masks = len(pixels), len(self._bounds) - 1, len(self._firsts) - 1
        exact = self._weights is None and pixels.dtype.kind != "f"
        types = pixels.dtype, ("i4" if pixels.dtype.itemsize <= 2 else "i8") if exact else "f8"
        partials, sums = cupy.empty((frames, segments)), cupy.empty((frames, masks))
        _sum_segments(
            types, -(-frames // ROWS) * segments * WARP,
            pixels, *pixels.shape, self._indices, self._weights, resident(self._bounds), segments,
            partials,
        )  # fmt: skip
        _join_segments(
            types, sums.size, partials, frames, segments, resident(self._firsts), masks, sums
        )
        return np.asarray(sums.get())


@lru_cache(maxsize=8)
def _whole(width: int) -> ListedSums:
    return ListedSums(np.array([0, width]), None, None)


def frame_sums(pixels: Any, zero: Any, terms: int, out: Array) -> None:
    out += _whole(pixels.shape[1])(pixels)[:, 0]
