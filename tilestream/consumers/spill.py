"""The first half of an exchange: setting tiles aside, inside the readers."""

import os
import secrets
from dataclasses import dataclass, field

import numpy as np

from tilestream.consumers.base import Reduction
from tilestream.core.errors import JobError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, Box, Frames
from tilestream.core.tile import Tile
from tilestream.readers.files import Stamp
from tilestream.readers.staged import Piece


@dataclass
class _Stack:
    """Tiles with the same part of the frame, one after another."""

    sig: Box
    path: str | None
    offset: int
    frames: list[Frames] = field(default_factory=list)
    arrays: list[Array] = field(default_factory=list)


class Spill(Reduction[list[_Stack]]):
    """Appends tiles to a file for each partition in `folder`, or without one keeps them."""

    whole_frames = False

    def __init__(self, folder: str | None) -> None:
        self.folder = folder

    def zero(self, meta: Meta) -> list[_Stack]:
        return []

    def add(self, state: list[_Stack], tile: Tile) -> list[_Stack]:
        path, offset = None, 0
        if self.folder:
            # Each attempt has a new name, in case one that was given up for dead still writes.
            path = state[0].path if state else None
            path = path or os.path.join(self.folder, secrets.token_hex(8))
            offset = self._append(path, tile.data)
        if not state or state[-1].sig != tile.sig:
            state.append(_Stack(tile.sig, path, offset))
        state[-1].frames.append(tile.frames)
        if not self.folder:
            state[-1].arrays.append(tile.data)
        return state

    def merge(self, a: list[_Stack], b: list[_Stack]) -> list[_Stack]:
        a += b
        return a

    def finish(self, state: list[_Stack]) -> list[tuple[Frames, Piece]]:
        stamps = {path: Stamp.of(path) for path in {stack.path for stack in state} if path}
        pieces = []
        while state:
            stack = state.pop()
            store = stamps[stack.path] if stack.path else np.concatenate(stack.arrays)
            pieces.append((np.concatenate(stack.frames), Piece(stack.sig, store, stack.offset)))
        return pieces[::-1]

    def _append(self, path: str, data: Array) -> int:
        try:
            with open(path, "ab") as file:
                offset = file.tell()
                file.write(data.data)
        except OSError as error:
            raise JobError(
                f"Cannot write scratch files in {self.folder}: {error.strerror}. "
                "Free some space, or give Engine(scratch=...) another folder."
            ) from error
        return offset
