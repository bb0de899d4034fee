"""The pieces of a mosaic, and the chunks that they give it."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tilestream.core.shapes import Array, Box, Frames, Shape
from tilestream.readers.hdf5.grid import group
from tilestream.readers.source import Chunks, Source


class Absent(IntEnum):
    """Why a place has no source."""

    UNMAPPED = -1
    """It holds the fill value."""
    UNWRITTEN = -2
    """The same, but a frame with nothing else is blank."""
    LOST = -3
    """Its frame is blank, since the rest of that would pass for a whole one."""


class Piece(NamedTuple):
    """A box of some frames, which is the box at `origin` of as many frames of a source."""

    source: Source | Absent
    frames: Frames
    box: Box
    source_frames: Frames
    origin: Shape


def aligned_chunks(shape: Shape, sig_dims: int, pieces: Sequence[Piece]) -> Chunks | None:
    """The finest grid that cuts no chunk of any source."""
    by_source: dict[Source, list[Piece]] = {}
    for piece in pieces:
        if isinstance(piece.source, Source):
            by_source.setdefault(piece.source, []).append(piece)
    if all(source.chunks is None for source in by_source):
        return None
    nav_shape = shape[:-sig_dims]
    # For each axis and index, the last index that must stay with it.
    reach = [np.arange(length) for length in shape]
    cuts = set()
    for source, its in by_source.items():
        chunks = source.chunks or (1,) * len(source.nav_shape) + source.sig_shape
        if nav_shape and any(step != 1 for step in chunks[:-sig_dims]):
            ours = np.concatenate([piece.frames for piece in its])
            theirs = np.concatenate([piece.source_frames for piece in its])
            labels, places = np.zeros_like(ours), np.unravel_index(theirs, source.nav_shape)
            for index, step, length in zip(places, chunks, source.nav_shape, strict=False):
                labels = labels * length + _labels(index, step)
            for axis, index in enumerate(np.unravel_index(ours, nav_shape)):
                _join(reach[axis], index, labels)
        cuts |= {
            (axis, piece.box[axis].start, piece.box[axis].stop, piece.origin[axis], chunks[axis])
            for piece in its
            for axis in range(-sig_dims, 0)
        }
    for axis, start, stop, origin, step in cuts:
        index = np.arange(start, stop)
        _join(reach[axis], index, _labels(index - start + origin, step))
    return tuple(_lengths(each, axis >= len(nav_shape)) for axis, each in enumerate(reach))


def _labels(index: Array, chunk: int | Shape) -> Array:
    if isinstance(chunk, int):
        return index // chunk
    return np.cumsum(chunk).searchsorted(index, "right")


def _join(reach: Array, index: Array, labels: Array) -> None:
    order, edges = group(labels)
    first, last = (ends.reduceat(index[order], edges[:-1]) for ends in (np.minimum, np.maximum))
    np.maximum.at(reach, first, last)


def _lengths(reach: Array, absorb: bool) -> int | Shape:
    """With `absorb`, runs of single pixels, as in the gaps between modules, become one chunk."""
    stops = np.flatnonzero(np.maximum.accumulate(reach) == np.arange(len(reach))) + 1
    lengths = np.diff(stops, prepend=0)
    if absorb and lengths.max() > 1:
        inner = np.append((lengths[:-1] == 1) & (lengths[1:] == 1), False)
        lengths = np.diff(stops[~inner], prepend=0)
    regular = (lengths[:-1] == lengths[0]).all() and lengths[-1] <= lengths[0]
    return int(lengths[0]) if regular else tuple(lengths.tolist())
