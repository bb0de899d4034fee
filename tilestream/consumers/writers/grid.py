"""The chunks of an output: choosing their shape, and finding each frame's place in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TypeAlias

import numpy as np

from tilestream.consumers.writers.base import fill_value
from tilestream.core.errors import JobError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, DType, Frames, Shape
from tilestream.core.sizes import GiB, MiB, format_size, parse_size

ChunkSpec: TypeAlias = str | int | Sequence[int] | None

MAX_CHUNK_BYTES = 1 * GiB
MAX_CHUNKS = 100_000_000
_TARGET_BYTES = 1 * MiB
_WHOLE_FRAME_BYTES = 64 * MiB
_ALIGN_BYTES = 16 * MiB


@dataclass(frozen=True, eq=False)
class Grid:
    """A regular grid of chunks over a dataset.

    A *band* is the frames that share chunks, each in its own *slot*. Every frame is cut into the
    same *pieces*, and chunk `band * pieces + piece`, in C order, holds that piece of that band.
    """

    shape: Shape
    chunk: Shape
    nav_dims: int
    dtype: DType
    absent: Array | None = None
    """For each band, how many of its positions are blank or unselected."""

    @cached_property
    def counts(self) -> Shape:
        """The number of chunks along each axis."""
        return tuple(-(-n // c) for n, c in zip(self.shape, self.chunk, strict=True))

    @cached_property
    def bands(self) -> int:
        return math.prod(self.counts[: self.nav_dims])

    @cached_property
    def slots(self) -> int:
        return math.prod(self.chunk[: self.nav_dims])

    @cached_property
    def pieces(self) -> int:
        return math.prod(self.counts[self.nav_dims :])

    @cached_property
    def piece_size(self) -> int:
        return math.prod(self.chunk[self.nav_dims :])

    @cached_property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk) * self.dtype.itemsize

    @property
    def align(self) -> int:
        """The shortest run of positions that holds only whole bands, or 1 if no tile could."""
        nav = self.shape[: self.nav_dims]
        axis = next((axis for axis in range(len(nav)) if self.chunk[axis] > 1), None)
        if axis is None:
            return 1
        regular = nav[axis] % self.chunk[axis] == 0 or math.prod(nav[:axis]) == 1
        run = (self.chunk[axis] if regular else nav[axis]) * math.prod(nav[axis + 1 :])
        run_bytes = run * math.prod(self.shape[self.nav_dims :]) * self.dtype.itemsize
        return run if run_bytes <= _ALIGN_BYTES else 1

    def locate(self, frames: Frames) -> tuple[Array, Array, Array]:
        """For each frame: its band, its slot, and how many frames that band will get."""
        band, slot, size = np.zeros_like(frames), np.zeros_like(frames), np.ones_like(frames)
        for axis in range(self.nav_dims):
            length, chunk = self.shape[axis], self.chunk[axis]
            stride = math.prod(self.shape[axis + 1 : self.nav_dims])
            cell, offset = np.divmod(frames // stride % length, chunk)
            band = band * self.counts[axis] + cell
            slot = slot * chunk + offset
            size *= np.minimum(chunk, length - cell * chunk)
        return band, slot, size if self.absent is None else size - self.absent[band]

    def cut(self, data: Array) -> Array:
        """Whole frames as (frames, pieces, piece size), padded at ragged edges."""
        counts, chunk = self.counts[self.nav_dims :], self.chunk[self.nav_dims :]
        padded_shape = (len(data), *(n * c for n, c in zip(counts, chunk, strict=True)))
        if padded_shape != data.shape:
            padded = np.full(padded_shape, fill_value(self.dtype), self.dtype)
            padded[tuple(map(slice, data.shape))] = data
            data = padded
        split = data.reshape(-1, *(n for pair in zip(counts, chunk, strict=True) for n in pair))
        order = (0, *range(1, split.ndim, 2), *range(2, split.ndim, 2))
        pieces = np.ascontiguousarray(split.transpose(order))
        return pieces.reshape(-1, self.pieces, self.piece_size)

    def join(self, pieces: Array, places: Array, bands: int) -> Array:
        """Some bands' chunks, one a row, from frames' pieces and their `band * slots + slot`."""
        rows = bands * self.slots
        if not np.array_equal(places, np.arange(rows)):
            placed = np.empty((rows, *pieces.shape[1:]), self.dtype)
            placed[places] = pieces
            placed[np.bincount(places, minlength=rows) == 0] = fill_value(self.dtype)
            pieces = placed
        chunks = pieces.reshape(bands, self.slots, -1, self.piece_size).swapaxes(1, 2)
        return np.ascontiguousarray(chunks).reshape(-1, self.slots * self.piece_size)

    def cells(self, chunks: Array) -> Array:
        """Each chunk's coordinates in the grid, one a row."""
        return np.stack(np.unravel_index(chunks, self.counts), axis=1)


def choose_grid(meta: Meta, chunks: ChunkSpec, axis: int | None, writer: str) -> Grid:
    """The grid for a byte target, a number of frames (or of slices along `axis`), or a shape."""
    shape, nav_dims = meta.shape, len(meta.nav_shape)
    if axis is not None and not (isinstance(axis, Integral) and -len(shape) <= axis < len(shape)):
        raise JobError(f"{writer}: chunk_axis={axis!r} is not one of the axes of shape {shape}.")
    if chunks is None or isinstance(chunks, str):
        elements = _target_bytes(meta, chunks, axis) // meta.dtype.itemsize
        if axis is None:
            chunk = _fit(shape, elements, evenly=True)
        else:
            chunk = _slab(shape, axis, elements * shape[axis] // math.prod(shape))
    elif _is_length(chunks) and isinstance(chunks, Integral):
        if axis is None:
            chunk = _fit(meta.nav_shape, int(chunks), evenly=False) + meta.sig_shape
        else:
            chunk = _slab(shape, axis, int(chunks))
    elif (
        axis is None
        and isinstance(chunks, Sequence)
        and len(chunks) == len(shape)
        and all(c == -1 or _is_length(c) for c in chunks)
    ):
        lengths = np.minimum(shape, np.asarray(chunks))
        chunk = tuple(np.where(lengths == -1, shape, lengths))
    else:
        raise JobError(
            f'{writer}: chunks={chunks!r} does not fit shape {shape}. Give a size such as "4MiB", '
            f"a positive number of frames or, without chunk_axis, {len(shape)} positive lengths."
        )
    grid = Grid(shape, tuple(map(int, chunk)), nav_dims, meta.dtype)
    if grid.chunk_bytes > MAX_CHUNK_BYTES or grid.bands * grid.pieces > MAX_CHUNKS:
        raise JobError(
            f"{writer}: shape {shape} would have {grid.bands * grid.pieces:,} chunks of "
            f"{format_size(grid.chunk_bytes)}, but the limits are {MAX_CHUNKS:,} chunks and "
            f"{format_size(MAX_CHUNK_BYTES)} a chunk. Choose other chunks."
        )
    if meta.missing is None:
        return grid
    absent = np.bincount(grid.locate(np.flatnonzero(meta.missing))[0], minlength=grid.bands)
    return replace(grid, absent=absent.astype(np.int32))


def _is_length(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def _target_bytes(meta: Meta, size: str | None, axis: int | None) -> int:
    if size is not None:
        return parse_size(size, "chunks")
    if axis is not None:
        return _TARGET_BYTES
    return max(_TARGET_BYTES, min(meta.frame_bytes, _WHOLE_FRAME_BYTES))


def _slab(shape: Shape, axis: int, thickness: int) -> Shape:
    chunk = list(shape)
    chunk[axis] = max(1, min(thickness, shape[axis]))
    return tuple(chunk)


def _fit(shape: Shape, elements: int, *, evenly: bool) -> Shape:
    """A box of up to that many elements that is contiguous in C order."""
    chunk = [1] * len(shape)
    for axis in reversed(range(len(shape))):
        length, room = shape[axis], max(1, elements)
        if room < length:
            chunk[axis] = _even_step(length, room) if evenly else room
            break
        chunk[axis], elements = length, elements // length
    return tuple(chunk)


def _even_step(length: int, most: int) -> int:
    """A step of at least half of `most` that divides `length`, or else nearly does."""
    fewest = -(-length // most)
    parts = next((n for n in range(fewest, 2 * fewest + 1) if length % n == 0), fewest)
    return -(-length // parts)
