"""Chunked datasets, read and decoded without HDF5."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, DType, Frames, Shape
from tilestream.core.sizes import KiB
from tilestream.readers.codecs import Codec
from tilestream.readers.files import Stamp, blaming
from tilestream.readers.hdf5.grid import Cut, c_strides, grid_shape, group, locate_frames, outer_sum
from tilestream.readers.hdf5.library import open_dataset
from tilestream.readers.hdf5.session import FillingSource, Session, Target

BATCH_BYTES = 128 * KiB
"""Small chunks are decoded this much at a time before their pixels are put in place."""
UNLOCATED = 1
"""The size in the table of a chunk that exists, but that only HDF5 can find."""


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


class _Decoder:
    """One thread's buffers. Pages that a codec does not use are never touched, and cost nothing."""

    def __init__(self, encoding: Encoding, stack: ExitStack) -> None:
        from tilestream.kernels.decode.gather import READ_BYTES
        from tilestream.kernels.decode.stage import GRANULE, SLACK

        stages = [codec.stage(stack) for codec in encoding.codecs]
        self.stages = np.zeros((len(stages), max(map(len, stages), default=1)), np.int64)
        for row, stage in zip(self.stages, stages, strict=True):
            row[: len(stage)] = stage
        size = encoding.chunk_bytes
        self.window = np.empty(READ_BYTES, np.uint8)
        self.decoded = np.empty(size * max(1, BATCH_BYTES // size), np.uint8)
        self.empty = np.zeros(size, np.uint8)
        if any(encoding.fill_value):
            self.empty.reshape(-1, encoding.dtype.itemsize)[:] = list(encoding.fill_value)
        self.wanted = np.empty(-(-size // GRANULE), np.uint8)
        # Between two stages, a chunk may be bigger than it is decoded.
        room = (size + size // 4 + 4 * SLACK) // 64 * 64
        self.work = aligned(4 * room)

    @classmethod
    @contextmanager
    def opened(cls, encoding: Encoding) -> Iterator["_Decoder"]:
        with ExitStack() as stack:
            yield cls(encoding, stack)


def aligned(size: int) -> Array:
    spare = np.empty(size + 64, np.uint8)
    return spare[-spare.ctypes.data % 64 :][:size]


@contextmanager
def _descriptor(file: Stamp) -> Iterator[int]:
    descriptor = file.open()
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@dataclass(frozen=True, kw_only=True, eq=False)
class DirectSource(FillingSource):
    file: Stamp
    key: str
    encoding: Encoding
    table: Array
    """For each chunk, in C order: file offset, stored size (0 if unwritten), skipped codecs."""
    located: bool = True
    """Whether the table has offsets. If not, HDF5 fetches each chunk, still encoded."""
    frames_last: bool = False

    def fill(self, session: Session, frames: Frames, sig: Box, target: Target) -> None:
        from tilestream.kernels.decode.gather import gather

        chunk, out, rows = self.encoding.chunk, target.out, target.rows
        nav_chunk, sig_chunk = chunk[: -self.sig_dims], chunk[-self.sig_dims :]
        corners = tuple((a.start, a.stop, b.start) for a, b in zip(sig, target.box, strict=True))
        plan = _plan(self.sig_shape, sig_chunk, corners, out.shape[1:], out.itemsize)
        if math.prod(nav_chunk) == 1:
            ids, sources, groups = frames, np.zeros_like(rows), np.arange(len(frames) + 1)
        else:
            ids, slots = locate_frames(frames, self.nav_shape, nav_chunk)
            order, groups = group(ids)
            ids, sources, rows = ids[order[groups[:-1]]], slots[order] * plan.frame, rows[order]
        if plan.chunks_a_frame > 1:
            ids = (ids[:, None] * plan.chunks_a_frame + plan.chunks).ravel()
        chunks = self.table.take(ids, axis=0).astype(np.int64, copy=False)

        decoder = session.use(self.encoding, partial(_Decoder.opened, self.encoding))
        if self.located:
            descriptor = session.use(self.file, partial(_descriptor, self.file))
            if (largest := chunks[:, 1].max()) > len(decoder.window):
                decoder.window = np.empty(largest + largest // 8, np.uint8)
            window = decoder.window
        else:
            descriptor, window = -1, self._fetch(session, ids, chunks)
        failed = gather(
            descriptor, chunks, decoder.stages, groups, sources, rows * (out.nbytes // len(out)),
            plan.parts, plan.strides, plan.frame, out.reshape(-1).view(np.uint8),
            window, decoder.decoded, decoder.empty, decoder.wanted, decoder.work,
        )  # fmt: skip
        self.file.check(descriptor if self.located else None)
        if failed:
            origin = self._origin(ids[abs(failed) - 1])
            if failed < 0:  # Read it again here, to learn why.
                offset, size, _ = chunks[-failed - 1].tolist()
                with blaming(self.file.path):
                    os.pread(descriptor, size, offset)
                raise SourceError(
                    f"{self.file.path} could not be read at byte {offset}. Check its storage."
                ) from OSError("a read failed, and then succeeded")
            raise SourceError(
                f"{self.file.path} is damaged: the chunk of {self.key} at {origin} fails the length "
                f"or checksum checks of {self.storage['codec']}. Restore the file, or leave the "
                "chunk's frames out with select()."
            )

    def _origin(self, index: int) -> Shape:
        """The first element of a chunk, as HDF5 counts."""
        chunk = self.encoding.chunk
        place = np.unravel_index(index, grid_shape(self.shape, chunk))
        origin = tuple(int(index) * step for index, step in zip(place, chunk, strict=True))
        return (*origin[1:], origin[0]) if self.frames_last else origin

    def _fetch(self, session: Session, ids: Array, chunks: Array) -> Array:
        """The chunks' bytes, to which their entries then refer."""
        dataset = session.use((self.file, self.key), partial(open_dataset, self.file, self.key))
        # Bit 0 stands for the first filter, which follows the byte swap if there is one.
        shift = len(self.encoding.codecs) - dataset.id.get_create_plist().get_nfilters()
        window = bytearray()
        with blaming(self.file.path, "HDF5"):
            for entry, index in zip(chunks, ids, strict=True):
                if entry[1]:
                    skipped, data = dataset.id.read_direct_chunk(self._origin(index))
                    entry[:] = len(window), len(data), entry[2] | skipped << shift
                    window += data
        return np.frombuffer(window, np.uint8)


class _Plan(NamedTuple):
    """How a box comes out of the chunks that it touches, in the terms of `gather`."""

    chunks_a_frame: int
    chunks: Array
    parts: Array
    strides: Array
    frame: int


@lru_cache(maxsize=128)
def _plan(
    sig_shape: Shape,
    chunk: Shape,
    corners: tuple[tuple[int, int, int], ...],
    out_shape: Shape,
    itemsize: int,
) -> _Plan:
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
    return _Plan(
        chunks_a_frame=math.prod(counts),
        chunks=outer_sum([c * step for c, step in zip(cut.chunk, c_strides(counts), strict=True)]),
        parts=np.stack([sources, targets, lengths[row].ravel() * inside[row], *extents], axis=1),
        strides=np.array(steps, np.int64),
        frame=math.prod(chunk) * itemsize,
    )
