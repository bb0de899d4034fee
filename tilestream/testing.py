"""Helpers for testing backpressure and recovery, to go with `MemoryDataset`."""

import time

import numpy as np

from tilestream.consumers.base import Consumer
from tilestream.core.meta import Meta
from tilestream.core.shapes import Frames
from tilestream.core.tile import Tile
from tilestream.readers.memory import Fault

__all__ = ["Fault", "SlowConsumer"]


class SlowConsumer(Consumer):
    """Sleeps `delay` seconds on each tile. Its result is the tiles' frames, in order of arrival."""

    def __init__(self, delay: float = 0.01, *, ordered: bool = False) -> None:
        self.delay = delay
        self.ordered = ordered

    def open(self, meta: Meta) -> None:
        self._frames = [np.empty(0, np.int64)]

    def consume(self, tile: Tile) -> None:
        time.sleep(self.delay)
        self._frames.append(tile.frames.copy())

    def close(self) -> Frames:
        return np.concatenate(self._frames)
