"""Bitshuffle-LZ4 chunks. The CPU finds their blocks, and the GPU decodes them."""

from typing import Any, NamedTuple

import cupy
import numpy as np

from tilestream.core.backends import CUDA_BLOCK_BYTES
from tilestream.core.shapes import Array, DType
from tilestream.kernels.cuda.launching import WARP, Kernel
from tilestream.kernels.jit import kernel

HEADER_BYTES = 12

_decode_blocks = Kernel("bitshuffle", "decode_blocks", WARP)


class Layout(NamedTuple):
    """What the chunks of one launch share."""

    header: bytes
    dtype: DType
    chunk_pixels: int
    block_pixels: int

    @classmethod
    def of(cls, header: bytes, dtype: DType, chunk_pixels: int) -> "Layout | None":
        """From the start of one chunk. None if it is not one that the GPU takes."""
        size = dtype.itemsize
        total, block = (
            int.from_bytes(header[:8]),
            int.from_bytes(header[8:]) // size or 8192 // size,
        )
        if len(header) != HEADER_BYTES or total != chunk_pixels * size or block % 8:
            return None
        block = min(block, chunk_pixels & -8)
        fits = 0 < block * size <= CUDA_BLOCK_BYTES
        return cls(header, dtype, chunk_pixels, block) if fits else None

    @property
    def blocks(self) -> int:
        return -(-(self.chunk_pixels & -8) // self.block_pixels)

    def find_blocks(self, stored: Array, origin: int, chunks: Array, starts: Array) -> bool:
        """Fill rows of the `starts` that `decode` takes, or say that a chunk does not fit.

        `stored` will lie at `origin` of the device's bytes. Each of `chunks` is a start and a size
        in those, and a row. Lengths form a chain, which is quick to follow only while in cache.
        """
        header = np.frombuffer(self.header, np.uint8)
        tail = self.chunk_pixels % 8 * self.dtype.itemsize
        return _follow_lengths(stored, origin, chunks, header, tail, starts)

    def decode(self, stored: Any, starts: Array) -> Any | None:
        """A row of pixels for each row of `starts`, or None if any block is damaged."""
        out = cupy.empty((len(starts), self.chunk_pixels), self.dtype)
        refused = cupy.zeros(1, np.int32)
        unsigned = f"u{self.dtype.itemsize}"
        _decode_blocks(
            (unsigned, unsigned), len(starts) * self.blocks * WARP,
            stored, stored.size, cupy.asarray(starts), self.blocks, self.block_pixels,
            self.chunk_pixels, out, refused, shared=self.block_pixels * self.dtype.itemsize,
        )  # fmt: skip
        return None if refused.get()[0] else out


@kernel
def _follow_lengths(
    stored: Array, origin: int, chunks: Array, header: Array, tail: int, starts: Array
) -> bool:
    blocks = starts.shape[1] - 1
    for chunk in range(len(chunks)):
        at, row = chunks[chunk, 0] - origin, chunks[chunk, 2]
        end = at + chunks[chunk, 1]
        if at < 0 or at + HEADER_BYTES > end or end > len(stored):
            return False
        for i in range(HEADER_BYTES):
            if stored[at + i] != header[i]:
                return False
        at += HEADER_BYTES
        for block in range(blocks):
            if at + 4 > end:
                return False
            starts[row, block] = origin + at
            length = np.int64(0)
            for i in range(4):
                length = length * 256 + np.int64(stored[at + i])
            at += 4 + length
        if at + tail > end:
            return False
        starts[row, blocks] = origin + at
    return True
