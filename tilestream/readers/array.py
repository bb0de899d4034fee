"""NumPy arrays in the caller's memory."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, Frames, relative, runs
from tilestream.readers.peeking import frame_addresses
from tilestream.readers.source import Read, Source, default_sig_dims


@dataclass(frozen=True, kw_only=True, eq=False)
class ArraySource(Source):
    array: Array

    def reading(self) -> AbstractContextManager[Read]:
        return nullcontext(self._read)

    def _read(self, frames: Frames, sig: Box) -> Array:
        if self.array.flags.c_contiguous or len(self.nav_shape) <= 1:
            stack = (
                self.array if len(self.nav_shape) == 1 else self.array.reshape(-1, *self.sig_shape)
            )
            picked = _pick(stack[:, *sig], frames)
        else:  # flattening the scan axes would copy the whole array
            key: tuple[Any, ...] = (*np.unravel_index(frames, self.nav_shape), *sig)
            picked = self.array[key]
        return np.require(picked, self.dtype, ["C", "A"])

    @property
    def shipped(self) -> bool:
        return True

    def addresses(self) -> Array | None:
        found = frame_addresses(self.array, self.sig_dims)
        return None if found is None else found.ravel()

    def part(self, frames: Frames, sig: Box) -> Source:
        return ArrayPart.of(self, frames, sig)


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayPart(Source):
    """The pixels of one partition, on their way to a reader."""

    data: Array
    frames: Frames
    sig: Box

    @classmethod
    def of(cls, source: Source, frames: Frames, sig: Box) -> "ArrayPart":
        stored = np.sort(frames)
        with source.reading() as read:
            return cls.like(source, data=read(stored, sig), frames=stored, sig=sig)

    def reading(self) -> AbstractContextManager[Read]:
        return nullcontext(self._read)

    def _read(self, frames: Frames, sig: Box) -> Array:
        held = self.data[:, *relative(sig, self.sig)]
        return np.ascontiguousarray(_pick(held, np.searchsorted(self.frames, frames)))


def _pick(stack: Array, indices: Frames) -> Array:
    """`stack[indices]`, as a read-only view where they are consecutive."""
    spans = runs(indices)
    if len(spans) > 1:
        return stack[indices]
    view = stack[slice(*spans[0])]
    view.flags.writeable = False
    return view


def open_source(array: Array, *, sig_dims: int | None = None) -> ArraySource:
    if np.ma.is_masked(array):
        raise SourceError(
            "The array has masked values, which would be counted as data. "
            "Pass array.filled(value), and use select() or correct(bad_pixels=...) instead."
        )
    mapped = array.filename if isinstance(array, np.memmap) else None
    return ArraySource(
        name="the NumPy array",
        shape=array.shape,
        sig_dims=default_sig_dims(array.shape) if sig_dims is None else sig_dims,
        dtype=array.dtype.newbyteorder("="),
        files=(os.path.abspath(mapped),) if mapped else (),
        storage={"format": "numpy"},
        array=np.asarray(array),
    )
