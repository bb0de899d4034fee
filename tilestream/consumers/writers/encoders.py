"""Compressing chunks, on one thread. Each encoder takes a 2-D array with one chunk a row."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from tilestream.core.shapes import Array

Packed: TypeAlias = tuple[Array, Array]
"""The chunks' bytes in one array, which crosses the queue cheaply, and where each one ends."""
Encoder: TypeAlias = Callable[[Array], Packed]

LEVEL = 1
"""For Zstandard and deflate. On detector counts, higher levels cost much and gain little."""


def plain(chunks: Array) -> Packed:
    return chunks.view(np.uint8).reshape(-1), np.arange(1, len(chunks) + 1) * chunks[0].nbytes


def bitshuffle(chunks: Array) -> Packed:
    from tilestream.kernels.encode import bitshuffle_lz4

    return bitshuffle_lz4(chunks, blosc=False)


def blosc(chunks: Array) -> Packed:
    from tilestream.kernels.encode import bitshuffle_lz4

    return bitshuffle_lz4(chunks, blosc=True)


def zstd(chunks: Iterable[Array]) -> Packed:
    return _each("zstd_encode", chunks)


def gzip(chunks: Iterable[Array]) -> Packed:
    return _each("gzip_encode", chunks)


def shuffled_zstd(chunks: Array) -> Packed:
    return zstd(map(_byte_planes, chunks))


def shuffled_zlib(chunks: Array) -> Packed:
    return _each("deflate_encode", map(_byte_planes, chunks))


def _byte_planes(chunk: Array) -> Array:
    return np.ascontiguousarray(chunk.view(np.uint8).reshape(-1, chunk.itemsize).T)


def _each(function: str, chunks: Iterable[Array]) -> Packed:
    import imagecodecs

    encode = getattr(imagecodecs, function)
    parts = [encode(chunk.view(np.uint8).reshape(-1), level=LEVEL) for chunk in chunks]
    return np.frombuffer(b"".join(parts), np.uint8), np.cumsum([len(part) for part in parts])
