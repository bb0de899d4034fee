"""Sparse frames, a CSR row each. They are never made dense."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, Frames, Shape, box_shape, whole
from tilestream.readers.files import blaming
from tilestream.readers.source import Read, Source, default_sig_dims


def open_source(
    array: Any, *, sig_dims: int | None = None, sig_shape: Shape | None = None
) -> Source:
    """A SciPy or pydata sparse array."""
    name, shape = "The sparse array", tuple(map(int, array.shape))
    if getattr(array, "fill_value", 0) != 0:
        raise SourceError(f"{name} has the fill value {array.fill_value}. Give one filled with 0.")
    if sig_shape and len(shape) == 2 and math.prod(sig_shape) == shape[1]:
        shape, sig_dims = (shape[0], *sig_shape), len(sig_shape)
    sig_dims = default_sig_dims(shape) if sig_dims is None else sig_dims
    flat = (math.prod(shape[:-sig_dims]), math.prod(shape[-sig_dims:]))
    with blaming(name, "CSR"):
        ready = issparse(array) and array.shape == flat
        rows = (array if ready else array.asformat("coo").reshape(flat)).tocsr()
    source = SparseSource(
        name=name,
        shape=shape,
        sig_dims=sig_dims,
        dtype=rows.dtype.newbyteorder("="),
        chunks=whole_frames(shape, sig_dims),
        storage={"format": "sparse"},
        indptr=rows.indptr,
        indices=rows.indices,
        values=rows.data,
    )
    check_rows(source, rows.indptr[:-1], rows.indptr[1:], min(len(rows.indices), len(rows.data)))
    _check_indices(source, rows.indices[: rows.indptr[-1]])
    return source


def whole_frames(shape: Shape, sig_dims: int) -> Shape:
    """As chunks: to read a part of a frame, one goes through all of its entries."""
    return (1,) * (len(shape) - sig_dims) + shape[-sig_dims:]


@dataclass(frozen=True, kw_only=True, eq=False)
class SparseSource(Source):
    indptr: Array
    indices: Array
    values: Array
    held: Frames | None = None
    """In a part, the frame that each row is, in rising order."""

    @property
    def shipped(self) -> bool:
        return True

    def part(self, frames: Frames, sig: Box) -> Source:
        held = np.sort(frames)
        rows = self._read(held, whole(self.sig_shape))
        return dataclasses.replace(
            self, indptr=rows.indptr, indices=rows.indices, values=rows.data, held=held
        )

    @contextmanager
    def reading(self) -> Iterator[Read]:
        yield self._read

    def _read(self, frames: Frames, sig: Box) -> Any:
        rows = frames if self.held is None else np.searchsorted(self.held, frames)
        starts, stops = self.indptr[rows], self.indptr[rows + 1]
        return take_rows(self, starts, stops, self.indices, self.values, sig)


def check_rows(source: Source, starts: Array, stops: Array, entries: int) -> None:
    if (starts > stops).any() or starts.min() < 0 or stops.max() > entries:
        raise SourceError(
            f"{source.name} has a damaged indptr: it must rise from 0 to at most the {entries} "
            "stored values. Write the data again."
        )


def _check_indices(source: Source, indices: Array) -> None:
    if len(indices) and (indices.min() < 0 or indices.max() >= math.prod(source.sig_shape)):
        raise SourceError(
            f"{source.name} has pixel indices from {indices.min()} to {indices.max()}, outside its "
            f"frames of shape {source.sig_shape}. Correct the shape or the indices."
        )


def take_rows(
    source: Source, starts: Array, stops: Array, indices: Array, values: Array, sig: Box
) -> Any:
    """A new CSR array, sorted and without duplicates, of a box of the rows `starts:stops`."""
    lengths = stops - starts
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    if np.array_equal(starts[1:], stops[:-1]):
        entries: Array | slice = slice(starts[0], stops[-1])
    else:
        entries = np.repeat(starts - indptr[:-1], lengths) + np.arange(indptr[-1])
    indices, values = indices[entries], values[entries]
    _check_indices(source, indices)
    if sig != whole(source.sig_shape):
        pixels = np.unravel_index(indices.astype(np.intp), source.sig_shape)
        local = np.array(pixels) - np.array([[part.start] for part in sig])
        kept = ((local >= 0) & (local < np.array(box_shape(sig))[:, None])).all(axis=0)
        indices, values = np.ravel_multi_index(tuple(local[:, kept]), box_shape(sig)), values[kept]
        indptr = np.concatenate([[0], np.cumsum(kept)])[indptr]
    shape = (len(starts), math.prod(box_shape(sig)))
    index_dtype = np.int32 if max(shape[1], indptr[-1]) < 2**31 else np.int64
    parts = values.astype(source.dtype), indices.astype(index_dtype), indptr.astype(index_dtype)
    rows = csr_array(parts, shape=shape)
    rows.sum_duplicates()
    return rows
