"""Which positions a dataset has, and which of its pixels are decoded together."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilestream.core.region import Indices, as_array, cuts_between
from tilestream.core.shapes import Frames, Shape

Edges: TypeAlias = Indices
"""Where the chunks of one axis begin, and then the axis's length."""


def edges_of(length: int, chunks: int | tuple[int, ...]) -> Edges:
    if isinstance(chunks, tuple):
        return np.unique(np.cumsum((0, *chunks)))
    return range(length + 1) if chunks == 1 else np.append(np.arange(0, length, chunks), length)


def longest_chunk(edges: Edges) -> int:
    return 1 if isinstance(edges, range) else int(np.diff(edges).max())


@dataclass(frozen=True, eq=False)
class Scan:
    """How positions map to stored frames, and which of them count."""

    shape: Shape
    offset: int
    """Position p shows stored frame p + offset."""
    span: range
    """The positions that have a stored frame."""
    mask: NDArray[np.bool_] | None
    """For each position, flat, whether it is neither blank nor unselected. None: all of `span`."""
    stored_edges: tuple[Edges, ...]
    """The chunks along each stored navigation axis."""

    @cached_property
    def count(self) -> int:
        return len(self.span) if self.mask is None else int(np.count_nonzero(self.mask))

    def positions(self) -> Indices:
        return self.span if self.mask is None else np.flatnonzero(self.mask)

    def missing(self) -> NDArray[np.bool_] | None:
        positions = math.prod(self.shape)
        return None if self.count == positions else ~self.holds(np.arange(positions))

    def holds(self, positions: Frames) -> NDArray[np.bool_]:
        if self.mask is not None:
            return self.mask[positions]
        return (positions >= self.span.start) & (positions < self.span.stop)

    @cached_property
    def frames_a_chunk(self) -> int:
        return int(np.prod([longest_chunk(edges) for edges in self.stored_edges]))

    def chunk_numbers(self, positions: Indices) -> Frames:
        """For each position, a number that it shares with those that lie in the same chunks."""
        stored_shape = [edges[-1] for edges in self.stored_edges]
        indices = np.unravel_index(as_array(positions) + self.offset, stored_shape)
        numbers = np.zeros(len(positions), np.int64)
        for edges, index in zip(self.stored_edges, indices, strict=True):
            numbers *= len(edges) - 1
            numbers += index if isinstance(edges, range) else edges.searchsorted(index, "right") - 1
        return numbers

    def cuts(self, positions: Indices) -> Frames | None:
        """Where these positions can be cut without splitting a chunk. None: anywhere."""
        return None if self.frames_a_chunk == 1 else cuts_between(self.chunk_numbers(positions))


@dataclass(frozen=True, eq=False)
class Geometry:
    """All that planning needs to know of a dataset."""

    scan: Scan
    sig_edges: tuple[Edges, ...]
    """The chunks along each signal axis, as they lie after the views."""
    frame_bytes: int
    widest_frame_bytes: int
    """The size of a frame at its largest, on the way from the source through the views."""
    chunk_bytes: int
    halo: int
    ships_pixels: bool

    @property
    def sig_shape(self) -> Shape:
        return tuple(int(edges[-1]) for edges in self.sig_edges)

    def reading_order(self, positions: Indices) -> Indices:
        """Ascending positions, rearranged so that those in the same chunks come together."""
        if self.halo or self.scan.frames_a_chunk == 1:
            return positions
        return as_array(positions)[np.argsort(self.scan.chunk_numbers(positions), kind="stable")]


@dataclass(frozen=True)
class Forced:
    """The choices that a `MemoryDataset` takes from the planner."""

    tile_shape: Shape | None = None
    partitions: int | None = None
    trickle: bool = False
    """Send each tile as soon as it is read, since reading is slow on purpose."""
