"""Pixels that an exchange has set aside in pieces, read back as whole frames."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tilestream.core.shapes import Array, Box, Frames, box_shape, overlap, relative, runs
from tilestream.readers.array import ArrayPart
from tilestream.readers.fetch import Fetcher
from tilestream.readers.files import Stamp
from tilestream.readers.source import Read, Source


@dataclass(frozen=True)
class Piece:
    """One part of some frames, in C order: in memory, or at `offset` in a scratch file."""

    sig: Box
    store: Array | Stamp
    offset: int = 0


@dataclass(eq=False)
class Shelves:
    """The pieces, by the frames that they hold. A frame is one row of each piece on a shelf."""

    pieces: list[list[Piece]] = field(default_factory=list)
    shelf_of: Frames = field(default_factory=lambda: np.empty(0, np.int64))
    row_of: Frames = field(default_factory=lambda: np.empty(0, np.int64))

    def stock(self, frame_count: int, pieces: Sequence[tuple[Frames, Piece]]) -> None:
        self.shelf_of, self.row_of = np.zeros((2, frame_count), np.int64)
        shelves: dict[bytes, list[Piece]] = {}
        for frames, piece in pieces:
            if (key := frames.tobytes()) not in shelves:
                self.shelf_of[frames], self.row_of[frames] = len(shelves), np.arange(len(frames))
            shelves.setdefault(key, []).append(piece)
        self.pieces = list(shelves.values())


@dataclass(frozen=True, kw_only=True, eq=False)
class Staged(Source):
    """It can be planned on while its shelves are empty, and read once they are stocked."""

    in_memory: bool
    shelves: Shelves = field(default_factory=Shelves)

    @contextmanager
    def reading(self) -> Iterator[Read]:
        with Fetcher() as fetcher:
            yield partial(self._read, fetcher)

    @property
    def shipped(self) -> bool:
        return self.in_memory

    def part(self, frames: Frames, sig: Box) -> Source:
        return ArrayPart.of(self, frames, sig)

    def _read(self, fetcher: Fetcher, frames: Frames, sig: Box) -> Array:
        data = np.empty((len(frames), *box_shape(sig)), self.dtype)
        shelf_of = self.shelves.shelf_of[frames]
        for shelf in np.unique(shelf_of):
            places = np.flatnonzero(shelf_of == shelf)
            rows = self.shelves.row_of[frames[places]]
            stretches = list(_stretches(places, rows))
            for piece in self.shelves.pieces[shelf]:
                if common := overlap(piece.sig, sig):
                    target, origin = relative(common, sig), relative(common, piece.sig)
                    for place, start, stop in stretches:
                        data[place, *target] = self._rows(fetcher, piece, start, stop)[:, *origin]
        return data

    def _rows(self, fetcher: Fetcher, piece: Piece, start: int, stop: int) -> Array:
        if not isinstance(piece.store, Stamp):
            return piece.store[start:stop]
        rows = np.empty((stop - start, *box_shape(piece.sig)), self.dtype)
        fetcher.fill(
            piece.store, piece.offset + start * rows[0].nbytes, rows.reshape(-1).view(np.uint8)
        )
        return rows


def _stretches(places: Frames, rows: Frames) -> Iterator[tuple[slice | Frames, int, int]]:
    """Each run of consecutive rows, with the places that it goes to."""
    done = 0
    for start, stop in runs(rows):
        target = places[done : done + stop - start]
        spans = runs(target)
        yield slice(*spans[0]) if len(spans) == 1 else target, start, stop
        done += stop - start
