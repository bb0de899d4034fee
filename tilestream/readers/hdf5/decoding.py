"""What the `gather` kernel needs besides the chunks: buffers, stages and a plan of the copies."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, DType, Shape
from tilestream.core.sizes import KiB, MiB
from tilestream.readers.codecs.base import Codec
from tilestream.readers.files import Stamp
from tilestream.readers.hdf5.grid import Cut, c_strides, grid_shape, outer_sum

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
        self.work = _aligned(4 * room)

    def window_for(self, chunks: Array) -> Array:
        """A buffer that holds the longest of these stored chunks."""
        if (longest := chunks[:, 1].max()) > len(self._window):
            self._window = np.empty(longest + longest // 8, np.uint8)
        return self._window

    def accepts(self, stored: bytes, skipped: int) -> bool:
        """Whether a chunk passes all checks, when it is open how long it is once decoded."""
        from tilestream.kernels.decode.gather import decoded_length

        src = np.frombuffer(bytearray(stored), np.uint8)
        return decoded_length(self.stages, skipped, src, self.decoded, self.work) > 0

    @classmethod
    @contextmanager
    def opened(cls, encoding: Encoding) -> Iterator["Decoder"]:
        with ExitStack() as stack:
            yield cls(encoding, stack)


def damaged_chunk(file: Stamp, key: str, origin: Shape, codec: str) -> SourceError:
    return SourceError(
        f"{file.path} is damaged: the chunk of {key} at {origin} fails the length or checksum "
        f"checks of {codec}. Restore the file, or leave the chunk's frames out with select()."
    )


def _aligned(size: int) -> Array:
    spare = np.empty(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size]


class Plan(NamedTuple):
    """How a box comes out of the chunks that it touches, in the terms of `gather`."""

    chunks_a_frame: int
    chunks: Array
    parts: Array
    strides: Array
    frame: int


@lru_cache(maxsize=128)
def plan_copies(
    sig_shape: Shape,
    chunk: Shape,
    corners: tuple[tuple[int, int, int], ...],
    out_shape: Shape,
    itemsize: int,
) -> Plan:
    """`corners` has the box's start and stop, and its start in the output, for each axis."""
    cut = Cut.of(tuple(slice(start, stop) for start, stop, _ in corners), chunk)
    counts = grid_shape(sig_shape, chunk)
    inside, outside = c_strides(chunk, itemsize), c_strides(out_shape, itemsize)
    axes = range(len(chunk))
    sources = outer_sum([cut.start[a] % chunk[a] * inside[a] for a in axes])
    targets = outer_sum([(cut.start[a] - corners[a][0] + corners[a][2]) * outside[a] for a in axes])
    lengths = np.meshgrid(*(cut.stop[a] - cut.start[a] for a in axes), indexing="ij")
    # Axes that are whole on both sides join into one row.
    row = len(chunk) - 1
    while row and chunk[row] == out_shape[row] == lengths[row].min():
        row -= 1
    outer = range(row - 1, -1, -1)
    extents = [lengths[a].ravel() for a in outer] or [np.ones_like(sources)]
    steps = [[inside[a] for a in outer] or [0], [outside[a] for a in outer] or [0]]
    return Plan(
        chunks_a_frame=math.prod(counts),
        chunks=outer_sum([c * step for c, step in zip(cut.chunk, c_strides(counts), strict=True)]),
        parts=np.stack([sources, targets, lengths[row].ravel() * inside[row], *extents], axis=1),
        strides=np.array(steps, np.int64),
        frame=math.prod(chunk) * itemsize,
    )
