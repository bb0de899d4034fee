"""Cutting and joining tiles."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from tilestream.core.backends import array_module, backend_of, convert
from tilestream.core.errors import TilestreamError
from tilestream.core.shapes import Shape, relative
from tilestream.core.tile import Tile

PASS_FRAMES = 4
"""The kernels take this many frames a pass."""


def checked_tile_shape(tile_shape: Sequence[int], sig_shape: Shape) -> Shape:
    shape = tuple(tile_shape) if np.iterable(tile_shape) else ()
    if len(shape) != 1 + len(sig_shape) or not all(
        isinstance(length, int | np.integer) and length > 0 for length in shape
    ):
        raise TilestreamError(
            f"tile_shape={tile_shape!r} does not fit frames of shape {sig_shape}. "
            f"Give a frame count and then a length for each axis, such as {(16, *sig_shape)}."
        )
    return tuple(map(int, shape))


def rows(tile: Tile, start: int, stop: int) -> Tile:
    if start == 0 and stop >= len(tile):
        return tile
    return Tile(tile.data[start:stop], tile.frames[start:stop], tile.sig)


def join(tiles: Sequence[Tile]) -> Tile:
    """One tile from several that cover the same part of the frame."""
    if len(tiles) == 1:
        return tiles[0]
    parts = [tile.data for tile in tiles]
    if backend_of(parts[0]) in ("numpy", "cupy"):
        data = np.concatenate(parts)
    else:
        from scipy.sparse import vstack

        data = vstack(parts, format="csr")
    return Tile(data, np.concatenate([tile.frames for tile in tiles]), tiles[0].sig)


def tiles_of(block: Tile, tile_shape: Shape | None, backends: Sequence[str]) -> Iterator[Tile]:
    """A block as the read-only tiles that a consumer asked for."""
    for tile in _cut(block, tile_shape) if tile_shape else (block,):
        data = convert(tile.data, tile.shape, backends)
        if isinstance(data, np.ndarray):
            data = data.view()
            data.flags.writeable = False
        frames = tile.frames.view()
        frames.flags.writeable = False
        yield Tile(data, frames, tile.sig)


def _cut(block: Tile, tile_shape: Shape) -> Iterator[Tile]:
    count, *lengths = tile_shape
    spans = [
        [slice(at, min(at + length, part.stop)) for at in range(part.start, part.stop, length)]
        for part, length in zip(block.sig, lengths, strict=True)
    ]
    boxes = list(itertools.product(*spans))
    for start in range(0, len(block), count):
        tile = rows(block, start, start + count)
        if len(boxes) == 1:
            yield tile
            continue
        dense = convert(tile.data, tile.shape, ("numpy", "cupy"))
        for box in boxes:
            part = array_module(dense).ascontiguousarray(dense[:, *relative(box, tile.sig)])
            yield Tile(part, tile.frames, box)


class TileFeed:
    """Hands out a sequence of tiles by frame count."""

    def __init__(self, tiles: Iterator[Tile]) -> None:
        self._tiles = tiles
        self._rest: Tile | None = None

    def take(self, count: int) -> Iterator[Tile]:
        """The next `count` frames, as views."""
        while count:
            tile = next(self._tiles) if self._rest is None else self._rest
            self._rest = rows(tile, count, len(tile)) if len(tile) > count else None
            tile = rows(tile, 0, count)
            count -= len(tile)
            yield tile
