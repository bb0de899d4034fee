"""A chain of codecs, with the buffers that the kernels need to run it."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from tilestream.core.allocation import aligned
from tilestream.core.shapes import Array, DType, Shape
from tilestream.core.sizes import KiB, MiB
from tilestream.readers.codecs.base import Codec

BATCH_BYTES = 128 * KiB
"""Small chunks are decoded this much at a time before their pixels are put in place."""


class Encoding(NamedTuple):
    """How a chunk's bytes become pixels. The files of one scan share it."""

    chunk: Shape
    dtype: DType
    codecs: tuple[Codec, ...]
    """In the order in which they were applied."""
    fill_value: bytes

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk) * self.dtype.itemsize


class Decoder:
    """One thread's buffers. Pages that a codec does not use are never touched, and cost nothing."""

    def __init__(self, encoding: Encoding, stack: ExitStack) -> None:
        from tilestream.kernels.decode.gather import READ_BYTES
        from tilestream.kernels.decode.stage import GRANULE, SLACK

        stages = [codec.stage(stack) for codec in encoding.codecs]
        self.stages = np.zeros((len(stages), max(map(len, stages), default=1)), np.int64)
        for row, stage in zip(self.stages, stages, strict=True):
            row[: len(stage)] = stage
        size = encoding.chunk_bytes
        self._window = np.empty(READ_BYTES, np.uint8)
        self.decoded = np.empty(size * max(1, BATCH_BYTES // size), np.uint8)
        self.empty = np.zeros(size, np.uint8)
        if any(encoding.fill_value):
            self.empty.reshape(-1, encoding.dtype.itemsize)[:] = list(encoding.fill_value)
        self.wanted = np.empty(-(-size // GRANULE), np.uint8)
        # Between two stages, a chunk may be bigger than it is decoded.
        room = (size + max(size // 4, min(size, 64 * MiB)) + 4 * SLACK) // 64 * 64
        self.work = aligned((4 * room,))

    def window_for(self, chunks: Array) -> Array:
        """A buffer that holds the longest of these stored chunks."""
        if (longest := chunks[:, 1].max()) > len(self._window):
            self._window = np.empty(longest + longest // 8, np.uint8)
        return self._window

    def accepts(self, stored: bytes, skipped: int) -> bool:
        """Whether a chunk passes all checks, when it is open how long it is once decoded."""
        return self.decode(stored, self.decoded, skipped) > 0

    def decode(self, stored: bytes, out: Array, skipped: int = 0) -> int:
        """Decode one chunk into the bytes `out`. Gives its length, or -1 if it is damaged."""
        from tilestream.kernels.decode.gather import decoded_length

        src = np.frombuffer(bytearray(stored), np.uint8)
        return decoded_length(self.stages, skipped, src, out, self.work)

    @classmethod
    @contextmanager
    def opened(cls, encoding: Encoding) -> Iterator["Decoder"]:
        with ExitStack() as stack:
            yield cls(encoding, stack)
