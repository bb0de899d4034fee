"""The same pixels in the same order, divided into frames of another shape."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tilestream.core.backends import convert
from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, Frames, Shape, whole
from tilestream.readers.source import Chunks, Read, Source
from tilestream.readers.wrapper import Wrapper


@dataclass(frozen=True, kw_only=True, eq=False)
class Reframed(Wrapper):
    joined: int
    """How many inner frames make one frame."""
    divided: int
    """How many frames one inner frame makes."""

    def inner_pixels(self, frames: Frames, sig: Box) -> tuple[Frames, Box]:
        first = np.unique(frames // self.divided) * self.joined
        return np.add.outer(first, np.arange(self.joined)).ravel(), whole(self.inner.sig_shape)

    @contextmanager
    def reading(self) -> Iterator[Read]:
        with self.inner.reading() as read:

            def reframed_read(frames: Frames, sig: Box) -> Array:
                stored, box = self.inner_pixels(frames, sig)
                data = convert(read(stored, box), (len(stored), *self.inner.sig_shape), ("numpy",))
                data = data.reshape(-1, *self.sig_shape)[:, *sig]
                held = np.searchsorted(stored[:: self.joined], frames // self.divided * self.joined)
                order = held * self.divided + frames % self.divided
                in_order = np.array_equal(order, np.arange(len(data)))
                return np.ascontiguousarray(data if in_order else data[order])

            yield reframed_read


def reframe(source: Source, sig_dims: int | None, sig_shape: Shape | None) -> Source:
    """Give `source` the frames that the caller asked for, if it does not have them."""
    if sig_shape is None:
        if sig_dims is not None and not 1 <= sig_dims <= len(source.shape):
            raise SourceError(
                f"{source.name} has shape {source.shape}, so a frame cannot have {sig_dims} axes."
            )
        sig_shape = source.shape[-(sig_dims or source.sig_dims) :]
    elif sig_dims not in (None, len(sig_shape)):
        raise SourceError(f"sig_dims={sig_dims} contradicts sig_shape={sig_shape}. Give only one.")
    if sig_shape == source.sig_shape:
        return source

    pixels, stored_pixels = math.prod(sig_shape), math.prod(source.sig_shape)
    joined, divided = max(pixels // stored_pixels, 1), max(stored_pixels // pixels, 1)
    if pixels * divided != stored_pixels * joined or source.frame_count % joined:
        raise SourceError(
            f"{source.name} has {source.frame_count} frames of shape {source.sig_shape}, which "
            f"do not divide into frames of sig_shape={sig_shape}."
        )
    same_axes = source.shape[-len(sig_shape) :] == sig_shape
    if same_axes:
        nav_shape = source.shape[: -len(sig_shape)]
    elif pixels == stored_pixels:
        nav_shape = source.nav_shape
    else:
        nav_shape = (source.frame_count * divided // joined,)
    blank, mask = source.blank, source.detector_mask
    return Reframed.around(
        source,
        shape=nav_shape + sig_shape,
        sig_dims=len(sig_shape),
        chunks=_chunks(source, nav_shape, same_axes, joined, divided) + sig_shape,
        metadata={k: v for k, v in source.metadata.items() if same_axes or k != "axes"},
        scan_shape=source.scan_shape if pixels == stored_pixels else None,
        blank=None if blank is None else blank.reshape(-1, joined).any(axis=1).repeat(divided),
        detector_mask=None if mask is None else _mask(source, mask, sig_shape, joined, divided),
        joined=joined,
        divided=divided,
    )


def _chunks(source: Source, nav_shape: Shape, same_axes: bool, joined: int, divided: int) -> Chunks:
    """Along the new navigation axes, what is read together: inner chunks, and inner frames."""
    inner = (source.chunks or (1,) * len(source.shape))[: -source.sig_dims]
    if same_axes or joined == divided:
        return (inner + source.sig_shape)[: len(nav_shape)]
    frames_a_chunk = math.prod(np.max(lengths) for lengths in inner)
    return (max(int(frames_a_chunk) * divided // joined, 1),)


def _mask(source: Source, mask: Array, sig_shape: Shape, joined: int, divided: int) -> Array:
    if divided > 1:
        raise SourceError(
            f"{source.name} has a pixel mask for frames of shape {source.sig_shape}, which "
            f"cannot apply to smaller frames of shape {sig_shape}. Pass detector_mask=False."
        )
    return np.tile(mask.ravel(), joined).reshape(sig_shape)
