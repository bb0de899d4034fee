"""The selections of a virtual dataset, as the indices that they take along each axis."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from h5py import h5s

from tilestream.core.shapes import Array, Box, Frames, Shape, c_strides, outer_sum
from tilestream.readers.hdf5.grid import MAX_FRAMES, check_count

Indices: TypeAlias = list[Array]
"""For each axis, ascending indices. Their product is selected, in C order."""


class Pattern(NamedTuple):
    """Along one axis, `count` blocks that start `stride` apart. One of the two may be unlimited."""

    start: int
    stride: int
    blocks: int
    block: int

    @property
    def unlimited(self) -> bool:
        return h5s.UNLIMITED in (self.blocks, self.block)

    def first(self, count: int) -> Array:
        check_count("A virtual dataset's mapping", count, MAX_FRAMES, "indices")
        if self.blocks == 1:
            return np.arange(self.start, self.start + count)
        blocks, within = np.divmod(np.arange(count), self.block)
        indices: Array = self.start + blocks * self.stride + within
        return indices

    def indices(self, length: int) -> Array:
        """All of them, or if there is no end to them, those below `length`."""
        if not self.unlimited:
            return self.first(self.blocks * self.block)
        span = max(0, length - self.start)
        if self.blocks == 1:
            return self.first(span)
        blocks, rest = divmod(span, self.stride)
        return self.first(blocks * self.block + min(rest, self.block))


class Selection:
    def __init__(self, space: Any) -> None:
        self._space, self._kind = space, space.get_select_type()
        self.patterns: list[Pattern] = []
        if self._kind == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
            self.patterns = list(map(Pattern, *space.get_regular_hyperslab()))
        self.unlimited_axis = next((a for a, p in enumerate(self.patterns) if p.unlimited), None)

    @property
    def is_all(self) -> bool:
        return bool(self._kind == h5s.SEL_ALL)

    @property
    def is_empty(self) -> bool:
        return bool(self._kind == h5s.SEL_NONE)

    def indices(self, shape: Shape) -> Indices | None:
        """What it takes from a dataset of this shape, or None if that is no product of axes."""
        if self.is_all:
            return [Pattern(0, 1, 1, length).indices(length) for length in shape]
        if self.patterns:
            return [each.indices(n) for each, n in zip(self.patterns, shape, strict=True)]
        if self._kind != h5s.SEL_HYPERSLABS:
            return None
        corners = self._space.get_select_hyper_blocklist().astype(np.int64)
        axes = [
            np.concatenate([np.arange(low, high + 1) for low, high in np.unique(spans, axis=0)])
            for spans in np.moveaxis(corners, 2, 0)
        ]
        axes = [np.unique(each) for each in axes]
        return axes if math.prod(map(len, axes)) == self._space.get_select_npoints() else None


def as_box(axes: Indices) -> Box | None:
    box = tuple(slice(int(each[0]), int(each[-1]) + 1) for each in axes)
    dense = all(p.stop - p.start == len(each) for p, each in zip(box, axes, strict=True))
    return box if dense else None


def as_frames(axes: Indices, nav_shape: Shape) -> Frames:
    """The flat index of each position that the leading axes select."""
    return outer_sum([each * step for each, step in zip(axes, c_strides(nav_shape), strict=False)])
