"""Turning tiles into whole chunks: in the readers where a tile holds them, else in the writer."""

import os
from collections.abc import Iterator
from io import BufferedRandom
from typing import NamedTuple

import numpy as np

from tilestream.consumers.writers.grid import Grid
from tilestream.core.shapes import Array, Frames
from tilestream.core.sizes import MiB

SLAB_BYTES = 16 * MiB


class Chunks(NamedTuple):
    numbers: Array
    """Each chunk's flat index in the grid."""
    pixels: Array
    """One chunk a row."""


class Loose(NamedTuple):
    """Frames, cut into pieces, whose chunks need frames from other tiles."""

    frames: Frames
    pieces: Array


def split(grid: Grid, frames: Frames, data: Array) -> tuple[Chunks | None, Loose | None]:
    """The chunks that these frames complete, and the frames that are left."""
    band, slot, size = grid.locate(frames)
    _, inverse, counts = np.unique(band, return_inverse=True, return_counts=True)
    complete = counts[inverse] == size
    if len(counts) * grid.pieces * grid.chunk_bytes > SLAB_BYTES + 2 * data.nbytes:
        complete &= size == grid.slots  # the others would be mostly fill
    pieces = grid.cut(data)
    chunks = loose = None
    if len(own := np.flatnonzero(complete)):
        bands, rank = np.unique(band[own], return_inverse=True)
        chunks = Chunks(
            (bands[:, None] * grid.pieces + np.arange(grid.pieces)).reshape(-1),
            grid.join(_take(pieces, own), rank * grid.slots + slot[own], len(bands)),
        )
    if len(rest := np.flatnonzero(~complete)):
        loose = Loose(frames[rest], _take(pieces, rest))
    return chunks, loose


def _take(rows: Array, index: Array) -> Array:
    """The rows at some increasing indices, without a copy if they are consecutive."""
    return rows[index[0] : index[-1] + 1] if index[-1] - index[0] < len(index) else rows[index]


class Assembler:
    """Collects loose frames in a scratch file, and gives back chunks once they are whole.

    Whatever the order and the chunk shape, it holds one *slab* in memory: as many of a band's
    chunks as fit `SLAB_BYTES`, or one. An open band has a region of the file, laid out as (slab,
    order of arrival, pieces of the slab), so that a slab is one read. Regions are reused.
    """

    def __init__(self, grid: Grid, scratch: BufferedRandom) -> None:
        self._grid, self._scratch = grid, scratch
        step = max(1, SLAB_BYTES // grid.chunk_bytes)
        self._slabs = [(p, min(p + step, grid.pieces)) for p in range(0, grid.pieces, step)]
        self._filled = np.zeros(grid.bands, np.int64)
        self._region = np.zeros(grid.bands, np.int64)
        self._slots = np.zeros((grid.bands, grid.slots), np.int32)
        self._free: list[int] = []
        self._retired = self._free
        """Freed regions that the last checkpoint may still need. Without one, they are free."""
        self._regions = 0

    def checkpoint(self) -> list[tuple[int, int, list[int]]]:
        """Sync, and give each open band with its region and slots. Store that before `add`."""
        self._scratch.flush()
        os.fsync(self._scratch.fileno())
        self._free, self._retired = sorted({*self._free, *self._retired}), []
        return [
            (band, int(self._region[band]), self._slots[band, : self._filled[band]].tolist())
            for band in np.flatnonzero(self._filled).tolist()
        ]

    def resume(self, bands: list[tuple[int, int, list[int]]]) -> None:
        for band, region, slots in bands:
            self._region[band], self._filled[band] = region, len(slots)
            self._slots[band, : len(slots)] = slots
        taken = {region for _, region, _ in bands}
        self._regions = max(taken, default=-1) + 1
        self._free, self._retired = sorted(set(range(self._regions)) - taken), []

    def add(self, loose: Loose) -> Iterator[Chunks]:
        band, slot, size = self._grid.locate(loose.frames)
        order = np.argsort(band, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(band[order])) + 1):
            current = int(band[rows[0]])
            self._store(current, slot[rows], _take(loose.pieces, rows))
            if self._filled[current] == size[rows[0]]:
                yield from self._release(current)

    def _store(self, band: int, slots: Array, pieces: Array) -> None:
        filled = int(self._filled[band])
        if not filled:
            self._region[band] = self._free.pop() if self._free else self._regions
            self._regions = max(self._regions, int(self._region[band]) + 1)
        for first, stop in self._slabs:
            part = np.ascontiguousarray(pieces[:, first:stop])
            self._scratch.seek(self._offset(band, first) + filled * part[0].nbytes)
            self._scratch.write(part.data)
        self._slots[band, filled : filled + len(slots)] = slots
        self._filled[band] += len(slots)

    def _release(self, band: int) -> Iterator[Chunks]:
        grid, filled = self._grid, int(self._filled[band])
        for first, stop in self._slabs:
            pieces = np.empty((filled, stop - first, grid.piece_size), grid.dtype)
            self._scratch.seek(self._offset(band, first))
            if self._scratch.readinto(pieces.data) != pieces.nbytes:
                raise OSError("the scratch file was cut short")
            numbers = band * grid.pieces + np.arange(first, stop)
            yield Chunks(numbers, grid.join(pieces, self._slots[band, :filled], 1))
        self._filled[band] = 0
        self._retired.append(int(self._region[band]))

    def _offset(self, band: int, piece: int) -> int:
        return (int(self._region[band]) * self._grid.pieces + piece) * self._grid.chunk_bytes
