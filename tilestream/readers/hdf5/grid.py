"""Which chunks hold which pixels."""

import math
from typing import NamedTuple

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, Frames, Shape, grid_shape

MAX_CHUNKS = 2**28
MAX_FRAMES = 2**30
"""For whatever needs an entry a frame: blanks, and the maps of virtual datasets."""


def check_count(name: str, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise SourceError(
            f"{name} has {count:,} {what}, past the limit of {limit:,}. Check that its shape is "
            "right, or split it into several datasets."
        )


def locate_frames(frames: Frames, nav_shape: Shape, nav_chunk: Shape) -> tuple[Array, Array]:
    """For each frame, the flat index of its chunk among the navigation axes, and in that chunk."""
    if len(nav_shape) == 1:
        return np.divmod(frames, nav_chunk[0])
    chunk, slot = np.zeros((2, len(frames)), np.int64)
    indices = np.unravel_index(frames, nav_shape) if nav_shape else ()
    for index, length, step in zip(indices, nav_shape, nav_chunk, strict=True):
        outer, inner = np.divmod(index, step)
        chunk, slot = chunk * -(-length // step) + outer, slot * step + inner
    return chunk, slot


def group(labels: Array) -> tuple[Array, Array]:
    """An order that brings equal labels together, and where in it each group starts or ends."""
    order = labels.argsort(kind="stable")
    ordered = labels[order]
    edge = np.ones(len(labels) + 1, np.bool_)
    edge[1:-1] = ordered[1:] != ordered[:-1]
    return order, edge.nonzero()[0]


class Cut(NamedTuple):
    """A box, cut at the edges of chunks. Each field has an array for each axis."""

    chunk: list[Array]
    start: list[Array]
    stop: list[Array]

    @classmethod
    def of(cls, box: Box, chunk: Shape) -> "Cut":
        cut = cls([], [], [])
        for part, step in zip(box, chunk, strict=True):
            index = np.arange(part.start // step, (part.stop - 1) // step + 1)
            cut.chunk.append(index)
            cut.start.append(np.maximum(index * step, part.start))
            cut.stop.append(np.minimum((index + 1) * step, part.stop))
        return cut


def unwritten_frames(name: str, written: Array, nav_shape: Shape, chunk: Shape) -> Array | None:
    """The frames that have no chunk at all, from a flag for each chunk of the grid."""
    nav_chunk = chunk[: len(nav_shape)]
    counts = grid_shape(nav_shape, nav_chunk)
    blank = ~np.asarray(written.reshape(math.prod(counts), -1).any(axis=1)).reshape(counts)
    if not blank.any():
        return None
    check_count(name, math.prod(nav_shape), MAX_FRAMES, "frames")
    for axis, (length, step) in enumerate(zip(nav_shape, nav_chunk, strict=True)):
        if step > 1:
            blank = blank.repeat(np.diff([*range(0, length, step), length]), axis)
    return blank.reshape(-1)
