"""Tiles as an iterator, in the caller's process or in the user's own actors and tasks."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Self

from tilestream.actors.inbox import Address, Inbox
from tilestream.actors.record import Holder
from tilestream.actors.runtime import Lost
from tilestream.core.errors import JobError
from tilestream.core.shapes import Shape
from tilestream.core.tile import Tile
from tilestream.core.tiling import tiles_of
from tilestream.planner.report import Report


class TileStream(Iterator[Tile]):
    """An iterator of tiles that are read only as fast as they are taken.

    A stream that is closed or dropped hands the tiles that it has not given to the other streams
    of its `split`. When the last one goes, the job is cancelled. A stream pickles until it starts.
    """

    def __init__(
        self,
        address: Address,
        number: int,
        tile_shape: Shape | None,
        backends: tuple[str, ...],
        report: Callable[[bool], Report] | None = None,
        on_leave: Callable[[], None] | None = None,
    ) -> None:
        self._recipe = (address, number, tile_shape, backends)
        self._report, self._on_leave = report, on_leave
        self._inbox: Inbox | None = None
        self._blocks: list[Tile] = []
        """Those of the message in hand, of whose tiles the first `_given` have been given."""
        self._given = 0
        self._tiles: Iterator[Tile] | None = None
        self._over = False
        self._closed = False
        self._sole = report is not None
        """Whether no other copy of it can exist, so that dropping it unstarted ends it."""

    def __next__(self) -> Tile:
        address, number, *_ = self._recipe
        while (tile := self._next_in_hand()) is None:
            if self._over or self._closed:
                raise StopIteration
            if self._inbox is None:
                self._inbox = Inbox(address, holder=Holder(number, address.runtime.put(None)))
            if (received := self._inbox.next()) is None:
                self._over = True
                continue
            self._blocks, self._given = received.items, received.skip
        self._given += 1
        return tile

    def _next_in_hand(self) -> Tile | None:
        """An error or an interrupt ends a generator, so the call after one makes another."""
        *_, tile_shape, backends = self._recipe
        tiles, self._tiles = self._tiles, None
        if tiles is None:
            every = (t for block in self._blocks for t in tiles_of(block, tile_shape, backends))
            tiles = itertools.islice(every, self._given, None)
        if (tile := next(tiles, None)) is None:
            self._blocks = []
        else:
            self._tiles = tiles
        return tile

    @property
    def report(self) -> Report:
        """The job's figures so far. Only the process that made the stream has them."""
        if self._report is None:
            raise JobError("This is a copy of a stream. Ask the original for the report.")
        return self._report(self._over and self._sole)

    def close(self) -> None:
        if self._closed:
            return
        with contextlib.suppress(Exception):  # a tile that cannot be made here is handed back too
            self._next_in_hand()
        skip = self._given if self._blocks else None
        self._closed, self._blocks, self._tiles = True, [], None
        if self._on_leave and self._sole and not self._over:
            self._on_leave()
        with contextlib.suppress(Lost):
            (self._inbox or Inbox(self._recipe[0])).leave(self._recipe[1], skip)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._inbox or self._sole:
            with contextlib.suppress(Exception):  # the interpreter may be half gone
                self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._recipe[0].runtime.in_process:
            raise JobError('A stream of Engine("inline") cannot leave its process. Use threads.')
        if self._inbox:
            raise JobError("A stream cannot be sent elsewhere once tiles have been taken from it.")
        self._sole = False
        return TileStream, self._recipe
