"""Frames out of an array that is stored as a grid of blocks."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilestream.core.shapes import Array, Box, DType, Frames, Shape, box_shape, relative


class Piece(NamedTuple):
    """What one block gives to a read."""

    block: Shape
    """The block's place in the grid."""
    shape: Shape
    """The block's shape, within the array."""
    rows: Array | slice
    """Which frames of the result it fills."""
    positions: tuple[Array, ...] | None
    """Where those frames are in the block. None for all of its frames, in order."""
    inside: Box
    outside: Box
    """The part of each frame, as the block and as the result count it."""

    def is_all_of(self, sig: Box) -> bool:
        """Whether the block is, as it stands, a run of the result's frames."""
        fits = box_shape(self.inside) == box_shape(sig) == self.shape[-len(sig) :]
        return fits and self.positions is None and isinstance(self.rows, slice)


class Grid:
    """Blocks between `edges`, which run from 0 to the length along each axis."""

    def __init__(self, edges: Sequence[Array], sig_dims: int) -> None:
        self._nav, self._sig = edges[:-sig_dims], edges[-sig_dims:]

    @classmethod
    def regular(cls, shape: Shape, chunk: Shape, sig_dims: int) -> "Grid":
        pairs = zip(shape, chunk, strict=True)
        return cls(
            [np.append(np.arange(0, length, step), length) for length, step in pairs], sig_dims
        )

    def pieces(self, frames: Frames, sig: Box) -> list[Piece]:
        """One for each block that holds any of these pixels."""
        crossings = []
        for parts in itertools.product(*map(_crossed, self._sig, sig)):
            index, block, shared = zip(*parts, strict=True)
            crossings.append(
                (index, box_shape(block), relative(shared, block), relative(shared, sig))
            )
        return [
            Piece(nav_index + index, nav_shape + shape, rows, positions, inside, outside)
            for nav_index, nav_shape, rows, positions in self._groups(frames)
            for index, shape, inside, outside in crossings
        ]

    def _groups(self, frames: Frames) -> list[tuple[Shape, Shape, Any, Any]]:
        if not self._nav:
            return [((), (), slice(0, 1), None)]
        coordinates = np.unravel_index(frames, [edges[-1] for edges in self._nav])
        columns = []
        for edges, along in zip(self._nav, coordinates, strict=True):
            block = np.searchsorted(edges, along, side="right") - 1
            columns.append((block, along - edges[block], edges[block + 1] - edges[block]))
        blocks, local, shapes = np.array(columns).transpose(1, 0, 2)
        numbers = np.ravel_multi_index(tuple(blocks), [len(edges) for edges in self._nav])
        order = np.argsort(numbers, kind="stable")
        starts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
        firsts = order[starts]
        groups = []
        for (start, stop), first, index, shape in zip(
            itertools.pairwise([*starts.tolist(), len(frames)]),
            firsts.tolist(),
            blocks[:, firsts].T.tolist(),
            shapes[:, firsts].T.tolist(),
            strict=True,
        ):
            count, picked = stop - start, order[start:stop]
            complete = count == math.prod(shape) and (count == 1 or _rises(frames[picked]))
            rows = slice(first, first + count) if picked[-1] - first == count - 1 else picked
            positions = None if complete else tuple(local[:, picked])
            groups.append((tuple(index), tuple(shape), rows, positions))
        return groups


def _rises(values: Array) -> bool:
    return bool((values[1:] > values[:-1]).all())


def _crossed(edges: Array, part: slice) -> list[tuple[int, slice, slice]]:
    """Along one axis, each block that meets `part`: its number, its span, and the shared span."""
    first, last = np.searchsorted(edges, [part.start, part.stop - 1], side="right") - 1
    spans = enumerate(itertools.pairwise(edges[first : last + 2].tolist()), int(first))
    return [
        (number, slice(start, stop), slice(max(start, part.start), min(stop, part.stop)))
        for number, (start, stop) in spans
        if start < stop
    ]


def assemble(
    pieces: Sequence[Piece],
    count: int,
    sig: Box,
    dtype: DType,
    load: Callable[[Piece, Array | None], Array],
) -> Array:
    """`count` frames, from blocks that are loaded one at a time and never change afterwards.

    `load(piece, target)` gives the block, in `piece.shape`. Where `target` is not None, it may
    fill and return that instead, which saves a copy.
    """
    shape = (count, *box_shape(sig))
    if len(pieces) == 1 and pieces[0].is_all_of(sig):
        view = np.require(load(pieces[0], None), dtype, ["C", "A"]).reshape(shape)
        view.flags.writeable = False
        return view
    out = np.empty(shape, dtype)
    for piece in pieces:
        target = out[piece.rows].reshape(piece.shape) if piece.is_all_of(sig) else None
        block = load(piece, target)
        if block is target:
            continue
        part = block[*(piece.positions or (...,)), *piece.inside]
        out[piece.rows, *piece.outside] = part.reshape(-1, *box_shape(piece.inside))
    return out
