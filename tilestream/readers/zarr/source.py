"""Reading a Zarr array's chunks: directly where they are understood, else through zarr."""

import math
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, Frames, Shape, box_shape, whole
from tilestream.readers.blocks import Grid, Piece, assemble
from tilestream.readers.codecs import decoder
from tilestream.readers.codecs.blosc import Blosc
from tilestream.readers.files import Stamp, blaming
from tilestream.readers.source import Read, Source
from tilestream.readers.zarr.decode import ABSENT, Encoding, Sharding
from tilestream.readers.zarr.store import version

Load = Callable[[Piece, Array | None], Array]


@dataclass(frozen=True)
class Objects:
    """The files of an array's chunks, or of its shards, as they were at open."""

    folder: str
    prefix: str
    separator: str
    shape: Shape
    """The part of the array that each one holds."""
    versions: Array
    """0 for a file that was never written."""

    def path(self, index: Shape) -> str:
        return f"{self.folder}/{self.prefix}{self.separator.join(map(str, index))}"

    def check(self, index: Shape, status: os.stat_result) -> None:
        if version(status) != self.versions[index]:
            raise SourceError(
                f"{self.path(index)} has changed since it was opened. "
                "Open the array again once nothing writes to it."
            )

    def read(self, index: Shape, start: int = 0, size: int | None = None) -> bytes:
        """Bytes of one file, all by default. A negative `start` counts from its end."""
        descriptor = os.open(self.path(index), os.O_RDONLY | os.O_NONBLOCK)
        try:
            self.check(index, status := os.fstat(descriptor))
            start = max(0, start + status.st_size) if start < 0 else min(start, status.st_size)
            room = status.st_size - start
            with open(descriptor, "rb", closefd=False) as file:  # one `pread` stops at 2 GiB
                file.seek(start)
                return file.read(room if size is None else min(size, room))
        finally:
            os.close(descriptor)

    def table(self, sharding: Sharding, index: Shape) -> Array:
        size = sharding.table_bytes
        with blaming(self.path(index), "a Zarr shard"):
            return sharding.parse(self.read(index, -size if sharding.at_end else 0, size))


@contextmanager
def open_array(store: str, node: str, zarr_format: Any) -> Iterator[Any]:
    import zarr
    from zarr.storage import LocalStore, ZipStore

    with ExitStack() as stack:
        with blaming(store, "Zarr"):
            folder = os.path.isdir(store)
            opened = LocalStore(store, read_only=True) if folder else ZipStore(store, mode="r")
            array = zarr.open_array(opened, path=node, mode="r", zarr_format=zarr_format)
            stack.callback(array.store.close)
        yield array


@dataclass(frozen=True, kw_only=True, eq=False)
class ZarrSource(Source):
    store: str
    node: str
    zarr_format: int
    stamp: Stamp
    """Of the ZIP archive, or else of the array's metadata."""
    objects: Objects
    chunk: Shape
    fill: Any
    encoding: Encoding | None

    @contextmanager
    def reading(self) -> Iterator[Read]:
        self.stamp.check()
        chunk = self.chunk if self.encoding else self.objects.shape
        grid = Grid.regular(self.shape, chunk, self.sig_dims)
        if not self.encoding:
            with open_array(self.store, self.node, self.zarr_format) as array:
                yield partial(self._read_through, grid, array)
        elif self._zipped:
            with blaming(self.store, "ZIP"):
                archive = zipfile.ZipFile(self.store)
            with archive, ExitStack() as stack:
                load = self._direct(self.encoding, partial(self._member, archive), stack)
                yield partial(self._read, grid, load)
        else:
            with ExitStack() as stack:
                yield partial(
                    self._read, grid, self._direct(self.encoding, self.objects.read, stack)
                )
        self.stamp.check()

    @property
    def _zipped(self) -> bool:
        return self.stamp.path == self.store

    def _member(self, archive: zipfile.ZipFile, index: Shape, *_: object) -> bytes:
        with archive.open(self.objects.path(index)[len(self.store) + 1 :]) as member:
            return member.read(2 * math.prod(self.chunk) * self.dtype.itemsize + 4096)

    def _read(self, grid: Grid, load: Load, frames: Frames, sig: Box) -> Array:
        return assemble(grid.pieces(frames, sig), len(frames), sig, self.dtype, load)

    def _direct(self, encoding: Encoding, fetch: Callable[..., bytes], stack: ExitStack) -> Load:
        objects, sharding = self.objects, encoding.sharding
        table = lru_cache(maxsize=64)(objects.table)
        as_blosc = decoder.Encoding(self.chunk, self.dtype, (Blosc(bit_planes=True),), b"")
        bit_planes = cache(partial(decoder.Decoder, as_blosc, stack))

        def load(piece: Piece, target: Array | None) -> Array:
            index, start, size = piece.block, 0, None
            if sharding:
                index, inner = zip(*map(divmod, index, sharding.counts), strict=True)
                if objects.versions[index]:
                    start, size = table(sharding, index)[inner].tolist()
            if not objects.versions[index] or start == size == ABSENT:
                return np.broadcast_to(np.array(self.fill, self.dtype), piece.shape)
            padded = piece.shape != self.chunk
            out = np.empty(self.chunk, self.dtype) if target is None or padded else target
            try:
                encoding.decode(fetch(index, start, size), out, bit_planes)
            except Exception:
                with blaming(objects.path(index), "a Zarr chunk"):
                    raise
            return out[whole(piece.shape)] if padded else out

        return load

    def _read_through(self, grid: Grid, array: Any, frames: Frames, sig: Box) -> Array:
        """One call a file, for just the rows and columns of it that are wanted."""
        out = np.empty((len(frames), *box_shape(sig)), self.dtype)
        nav_dims = len(self.nav_shape)
        for piece in grid.pieces(frames, sig):
            origin = np.multiply(piece.block, self.objects.shape)
            if piece.positions is None:
                spans, picks = whole(piece.shape[:nav_dims]), (...,)
            else:
                spans = tuple(slice(along.min(), along.max() + 1) for along in piece.positions)
                picks = tuple(along - along.min() for along in piece.positions)
            box = zip(origin, (*spans, *piece.inside), strict=True)
            selection = tuple(slice(int(at + s.start), int(at + s.stop)) for at, s in box)
            path = self.objects.path(piece.block)
            with blaming(path, "a Zarr chunk"):
                block = array[selection]
                # zarr reads a chunk that has vanished as the fill value.
                if not self._zipped and self.objects.versions[piece.block]:
                    self.objects.check(piece.block, os.stat(path))
            out[piece.rows, *piece.outside] = block[picks].reshape(-1, *block.shape[nav_dims:])
        return out
