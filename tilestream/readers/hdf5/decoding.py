"""How the `gather` kernel copies pixels out of chunks, and the error for a damaged one."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Shape, c_strides, grid_shape, outer_sum
from tilestream.readers.files import Stamp
from tilestream.readers.hdf5.grid import Cut


def damaged_chunk(file: Stamp, key: str, origin: Shape, codec: str) -> SourceError:
    return SourceError(
        f"{file.path} is damaged: the chunk of {key} at {origin} fails the length or checksum "
        f"checks of {codec}. Restore the file, or leave the chunk's frames out with select()."
    )


class Plan(NamedTuple):
    """How a box comes out of the chunks that it touches, in the terms of `gather`."""

    chunks_a_frame: int
    chunks: Array
    parts: Array
    strides: Array
    frame: int


@lru_cache(maxsize=128)
def plan_copies(
    sig_shape: Shape,
    chunk: Shape,
    corners: tuple[tuple[int, int, int], ...],
    out_shape: Shape,
    itemsize: int,
) -> Plan:
    """`corners` has the box's start and stop, and its start in the output, for each axis."""
    cut = Cut.of(tuple(slice(start, stop) for start, stop, _ in corners), chunk)
    counts = grid_shape(sig_shape, chunk)
    inside, outside = c_strides(chunk, itemsize), c_strides(out_shape, itemsize)
    axes = range(len(chunk))
    sources = outer_sum([cut.start[a] % chunk[a] * inside[a] for a in axes])
    targets = outer_sum([(cut.start[a] - corners[a][0] + corners[a][2]) * outside[a] for a in axes])
    lengths = np.meshgrid(*(cut.stop[a] - cut.start[a] for a in axes), indexing="ij")
    # Axes that are whole on both sides join into one row.
    row = len(chunk) - 1
    while row and chunk[row] == out_shape[row] == lengths[row].min():
        row -= 1
    outer = range(row - 1, -1, -1)
    extents = [lengths[a].ravel() for a in outer] or [np.ones_like(sources)]
    steps = [[inside[a] for a in outer] or [0], [outside[a] for a in outer] or [0]]
    return Plan(
        chunks_a_frame=math.prod(counts),
        chunks=outer_sum([c * step for c, step in zip(cut.chunk, c_strides(counts), strict=True)]),
        parts=np.stack([sources, targets, lengths[row].ravel() * inside[row], *extents], axis=1),
        strides=np.array(steps, np.int64),
        frame=math.prod(chunk) * itemsize,
    )
