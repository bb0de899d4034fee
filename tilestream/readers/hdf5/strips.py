"""Some rows of every frame, from files that keep each frame in one chunk.

A bitshuffle chunk is a chain of blocks, mostly of 8 KiB, that decode on their own. Once a pass over
the chains has found where each block starts, a strip of rows costs only the blocks that hold it.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from typing import Self, TypeGuard

import numpy as np

from tilestream.core.shapes import Array, Box, Frames, whole
from tilestream.core.sizes import GiB
from tilestream.readers.codecs.bitshuffle import PLAIN, Bitshuffle
from tilestream.readers.fetch import Fetcher
from tilestream.readers.hdf5.direct import DirectSource
from tilestream.readers.hdf5.session import Session
from tilestream.readers.source import Read, Source

_BLOCKS_A_STRIP, _FEWEST_BLOCKS = 8, 3
"""A block across the edge of two strips is decoded for both, so strips are several blocks long."""


def has_chunk_a_frame(source: Source) -> TypeGuard[DirectSource]:
    return (
        isinstance(source, DirectSource)
        and source.located
        and len(source.holders) == 1
        and len(source.shape) == 3
        and source.encoding.chunk == (1, *source.sig_shape)
    )


@dataclass(frozen=True)
class _BareBlocks(Bitshuffle):
    """Some blocks of a chunk, without its header."""

    def stage(self, stack: ExitStack) -> list[int]:
        from tilestream.kernels.decode.bitshuffle import BARE

        stage = super().stage(stack)
        stage[3] = BARE
        return stage


@dataclass(frozen=True, kw_only=True, eq=False)
class BlockStarts(Source):
    """For each frame, where in its chunk each block starts. All 0 if the chain is not as usual."""

    direct: DirectSource
    block_bytes: int

    @classmethod
    def of(cls, direct: DirectSource) -> Self | None:
        """None unless the chunks are such chains."""
        (codec, *others), itemsize = direct.encoding.codecs, direct.dtype.itemsize
        stored = direct.table[(direct.table[:, 1] > 12) & (direct.table[:, 2] == 0)]
        if others or not isinstance(codec, Bitshuffle) or codec.compression == PLAIN:
            return None
        if codec.element_size != itemsize or not len(stored) or stored[:, 1].max() >= 2 * GiB:
            return None
        block = int.from_bytes(direct.holders[0].file.read(4, int(stored[0, 0]) + 8))
        if not 1024 <= block < direct.frame_bytes or block % (8 * itemsize):
            return None
        return cls(
            name=direct.name,
            shape=(direct.frame_count, direct.frame_bytes // block + 1),
            sig_dims=1,
            dtype=np.dtype(np.int32),
            files=direct.files,
            direct=direct,
            block_bytes=block,
        )

    def strip_rows(self, most: int) -> int | None:
        """How many rows to read at a time. None if `most` would waste too much decoding."""
        row, block = self.direct.frame_bytes // self.direct.shape[1], self.block_bytes
        rows = min(-(-_BLOCKS_A_STRIP * block // row), most)
        if rows >= (period := block // math.gcd(block, row)):  # no block lies across an edge
            return rows // period * period
        return rows if rows * row >= _FEWEST_BLOCKS * block else None

    @contextmanager
    def reading(self) -> Iterator[Read]:
        from tilestream.kernels.decode.bitshuffle import find_blocks

        file, size = self.direct.holders[0].file, self.direct.frame_bytes
        with Fetcher() as fetcher:

            def read(frames: Frames, sig: Box) -> Array:
                starts = np.zeros((len(frames), *self.sig_shape), self.dtype)
                entries = self.direct.table[frames].tolist()
                for row, (offset, length, skipped) in zip(starts, entries, strict=True):
                    if length and not skipped:
                        chunk = fetcher.stream(file, offset, offset + length)
                        find_blocks(chunk, size, self.block_bytes, row)
                return np.ascontiguousarray(starts[:, *sig])

            yield read


@dataclass(frozen=True, kw_only=True, eq=False)
class Strips(Source):
    """The frames of `blocks.direct`, as if they were chunked in strips of rows."""

    blocks: BlockStarts
    starts: Source
    """What was read from `blocks`."""

    @contextmanager
    def reading(self) -> Iterator[Read]:
        direct, block, width = self.blocks.direct, self.blocks.block_bytes, self.shape[2]
        pixels = block // self.dtype.itemsize
        with self.starts.reading() as read_starts, Session.opened() as session:
            starts = read_starts(np.arange(self.frame_count), whole(self.starts.sig_shape))
            stretch = lru_cache(1)(partial(self._stretch, starts))

            def read(frames: Frames, sig: Box) -> Array:
                if not starts[frames, 0].all():  # this reads it, or says what is wrong with it
                    return direct.read(session, frames, sig)
                start, stop = sig[0].start * width, sig[0].stop * width
                first = start // pixels
                inside = slice(start - first * pixels, stop - first * pixels)
                flat = stretch(first, -(-stop // pixels)).read(session, frames, (inside,))
                return np.ascontiguousarray(flat.reshape(len(frames), -1, width)[:, :, sig[1]])

            yield read

    def _stretch(self, starts: Array, first: int, stop: int) -> DirectSource:
        """Those blocks of each chunk, as flat chunks of their own."""
        direct, pixels = self.blocks.direct, self.blocks.block_bytes // self.dtype.itemsize
        length = min(stop * pixels, math.prod(self.sig_shape)) - first * pixels
        table = direct.table.astype(np.int64)
        ends = starts[:, stop] if stop < starts.shape[1] else table[:, 1]
        table[:, 1] = ends - starts[:, first]
        table[:, 0] += starts[:, first]
        (codec,) = direct.encoding.codecs
        assert isinstance(codec, Bitshuffle)
        bare = _BareBlocks(**asdict(codec) | {"block_elements": pixels})
        encoding = direct.encoding._replace(chunk=(1, length), codecs=(bare,))
        return replace(
            direct, shape=(len(table), length), sig_dims=1, encoding=encoding, table=table
        )
