"""The sources behind `MemoryDataset`: a ramp of any size, and injected trouble."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, Frames, Shape, box_shape
from tilestream.readers.source import Read, Source
from tilestream.readers.wrapper import Wrapper

failed_attempts: ContextVar[int | None] = ContextVar("failed_attempts", default=None)
"""How often the partition being read has failed before. None outside a reader actor."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Ramp(Source):
    """Frame i holds i + 1, cast to the dtype."""

    def reading(self) -> AbstractContextManager[Read]:
        return nullcontext(self._read)

    def _read(self, frames: Frames, sig: Box) -> Array:
        values = (frames + 1).astype(self.dtype)
        return np.repeat(values, math.prod(box_shape(sig))).reshape(-1, *box_shape(sig))


@dataclass(frozen=True)
class Fault:
    """What goes wrong when a stored frame is read, on the first `times` attempts (None: all)."""

    kind: Literal["damage", "io", "exit", "hang"]
    """Damaged data, a passing I/O error, the death of the reader, or a read that never returns."""
    times: int | None = 1

    def __post_init__(self) -> None:
        if self.kind not in ("damage", "io", "exit", "hang"):
            raise SourceError(
                f'No fault is called {self.kind!r}. Use "damage", "io", "exit" or "hang".'
            )

    def strike(self, frame: int) -> None:
        failed = failed_attempts.get()
        if self.times is not None and (failed or 0) >= self.times:
            return
        if self.kind == "exit" and failed is not None:
            os._exit(1)
        while self.kind == "hang" and failed is not None:
            time.sleep(3600)
        cause = OSError("injected I/O error") if self.kind != "damage" else None
        raise SourceError(f"The memory dataset has an injected fault at frame {frame}.") from cause


@dataclass(frozen=True, kw_only=True, eq=False)
class Troubled(Wrapper):
    """Reads slowly, or fails, as told."""

    tile_shape: Shape | None
    delay: float
    jitter: float
    seed: int
    faults: Mapping[int, Fault]

    @contextmanager
    def reading(self) -> Iterator[Read]:
        with self.inner.reading() as read:

            def troubled_read(frames: Frames, sig: Box) -> Array:
                self._wait(frames, sig)
                for frame, fault in self.faults.items():
                    if frame in frames:
                        fault.strike(frame)
                data: Array = read(frames, sig)
                return data

            yield troubled_read

    def _wait(self, frames: Frames, sig: Box) -> None:
        shape = (len(frames), *box_shape(sig))
        tiles = math.prod(-(-a // b) for a, b in zip(shape, self.tile_shape or shape, strict=False))
        jitter = np.random.default_rng([self.seed, frames[0]]).uniform(0, self.jitter, tiles)
        time.sleep(tiles * self.delay + jitter.sum())
