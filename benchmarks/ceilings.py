"""The least that a pass over a file could take: reading its bytes, or running its codec."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from benchmarks import machine
from benchmarks.cells import Entry, no_tool
from benchmarks.files import Input, Zarr
from benchmarks.hdf5_files import Hdf5
from benchmarks.scans import Scan

_SAMPLE_BYTES = 16 * 2**20


def _bit_planes(chunk: Any) -> Any:
    return imagecodecs.lz4_encode(imagecodecs.bitshuffle_encode(chunk))


def _byte_planes(chunk: Any) -> Any:
    return imagecodecs.deflate_encode(chunk.view("u1").reshape(-1, chunk.itemsize).T.copy(), 1)


_CODECS: dict[str, tuple[str, Callable[..., Any], Callable[..., Any]]] = {
    "bitshuffle": ("liblz4", _bit_planes, imagecodecs.lz4_decode),
    "LZ4": ("liblz4", imagecodecs.lz4_encode, imagecodecs.lz4_decode),
    "Blosc": ("liblz4", _bit_planes, imagecodecs.lz4_decode),
    "Zstd": ("libzstd", partial(imagecodecs.zstd_encode, level=1), imagecodecs.zstd_decode),
    "gzip": ("libdeflate", _byte_planes, imagecodecs.deflate_decode),
}


def ceiling(file: Input, target: float = 0) -> Entry:
    """`target` is for files that are not compressed."""
    codec = file.codec if isinstance(file, Hdf5) else "Blosc" if isinstance(file, Zarr) else ""
    if codec in _CODECS:
        return _decoding(codec, file.scan)
    return _reading(file.path, target)


@cache
def _reading(path: Path, target: float) -> Entry:
    return Entry("reading", no_tool, lambda _: machine.read_through(path), target=target)


@cache
def _decoding(codec: str, scan: Scan) -> Entry:
    """The library's entropy stage alone, from memory into one buffer, with no unshuffling."""
    name, encode, decode = _CODECS[codec]
    size = min(scan.frame_bytes, 2**17)

    @cache
    def chunks() -> list[bytes]:
        pixels = scan.pool.reshape(-1).view(np.uint8)[:_SAMPLE_BYTES]
        rows = pixels[: len(pixels) // size * size].reshape(-1, size).view(scan.dtype)
        return [bytes(encode(row)) for row in rows]

    def decode_share(share: range) -> None:
        stored, out = chunks(), bytearray(size)
        for index in share:
            decode(stored[index % len(stored)], out=out)

    def run(_: None) -> None:
        machine.on_all_cores(decode_share, math.ceil(scan.nbytes / size))

    return Entry(name, no_tool, run, target=0, before=chunks)
