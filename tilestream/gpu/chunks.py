"""Frames that cross the bus as bitshuffle-LZ4, and are decoded on the device."""

import itertools
import math
from functools import partial
from typing import Any

import cupy
import numpy as np

from tilestream.core.shapes import Array, Frames
from tilestream.core.sizes import MiB
from tilestream.gpu.uploading import PIECE_BYTES, Piece
from tilestream.kernels.cuda.bitshuffle import HEADER_BYTES, Layout
from tilestream.readers.fetch import Fetcher
from tilestream.readers.files import Stamp
from tilestream.readers.source import Source

GAP_BYTES = 8192
"""Reading through this much, such as a node of the chunk index, is cheaper than another call."""
MAX_CHUNK_BYTES = 64 * MiB
"""A compressed chunk must fit one pinned buffer."""
MAX_WASTE = 4
"""Where chunks hold more times the frames that are wanted, the CPU is left to pick those out."""


class Declined(Exception):
    """These frames are for the CPU, which either decodes them or says what is wrong with them."""


class Chunks:
    """The chunks of one read: the `pieces` to upload, and then how to `decode` those."""

    def __init__(self, source: Source, frames: Frames) -> None:
        files, places = source.packed(frames)
        is_new = np.append(True, (places[1:, :2] != places[:-1, :2]).any(axis=1))
        chunks, length = places[is_new], source.packed_frames
        wasteful = (len(chunks) - 2) * length > MAX_WASTE * len(frames)
        if wasteful or not 0 < chunks[:, 2].min() <= chunks[:, 2].max() <= MAX_CHUNK_BYTES:
            raise Declined
        header = files[chunks[0, 0]].read(HEADER_BYTES, int(chunks[0, 1]))
        if not (layout := Layout.of(header, source.dtype, length * math.prod(source.sig_shape))):
            raise Declined
        self._layout, self._sig_shape = layout, source.sig_shape
        self._rows = (is_new.cumsum() - 1) * length + places[:, 3]
        self._starts = np.empty((len(chunks), layout.blocks + 1), np.int64)
        self.pieces = self._cut(files, chunks)

    def decode(self, stored: Any) -> Any:
        if (decoded := self._layout.decode(stored, self._starts)) is None:
            raise Declined
        frames, rows = decoded.reshape(-1, *self._sig_shape), self._rows
        if (np.diff(rows) == 1).all():
            return frames[int(rows[0]) : int(rows[-1]) + 1]
        return frames[cupy.asarray(rows)]

    def _cut(self, files: list[Stamp], chunks: Array) -> list[Piece]:
        """Chunks are read in file order, neighbours together. A piece has one file."""
        order = np.lexsort((chunks[:, 1], chunks[:, 0]))
        owners, offsets, sizes, _ = chunks[order].T
        gaps = np.append(-1, offsets[1:] - offsets[:-1] - sizes[:-1])
        new_file = np.diff(owners, prepend=-1) != 0
        new_read = new_file | (gaps < 0) | (gaps > GAP_BYTES)
        stops = np.cumsum(sizes + np.where(new_read, 0, gaps))
        starts = stops - sizes
        new_piece = new_file | (np.diff(starts // PIECE_BYTES, prepend=-1) != 0)
        table = np.stack([starts, sizes, order, offsets, new_read | new_piece], axis=1)
        return [
            Piece(
                int(starts[a]), int(stops[b - 1]), partial(self._fill, files[owners[a]], table[a:b])
            )
            for a, b in itertools.pairwise([*np.flatnonzero(new_piece), len(order)])
        ]

    def _fill(self, file: Stamp, table: Array, buffer: Array) -> None:
        origin, reads = int(table[0, 0]), table[table[:, 4] != 0]
        bounds = itertools.pairwise([*(reads[:, 0] - origin).tolist(), len(buffer)])
        with Fetcher() as fetcher:
            for (start, stop), offset in zip(bounds, reads[:, 3].tolist(), strict=True):
                fetcher.fill(file, offset, buffer[start:stop])
        if not self._layout.find_blocks(buffer, origin, table, self._starts):
            raise Declined
