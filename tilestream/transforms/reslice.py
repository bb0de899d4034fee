"""A stack with another of its axes in front."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.geometry import Edges
from tilestream.core.region import Region, pieces
from tilestream.core.shapes import Array, Box, Frames, box_shape, runs
from tilestream.core.sizes import KiB, MiB
from tilestream.readers.source import Read, Source
from tilestream.transforms.pipeline import Pipeline

_STRETCH_BYTES, _SLAB_BYTES = 64 * KiB, 30 * MiB
"""Plain files are read in stretches this long, where that makes slabs no bigger than this."""
_FEWEST_SLABS = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class Resliced(Source):
    """Reads straight from `upstream`. Its chunks tell the planner when that would be wasteful."""

    upstream: Pipeline
    axis: int

    @classmethod
    def of(cls, upstream: Pipeline, axis: int) -> Self:
        source, geometry = upstream.source, upstream.geometry
        shape, order = upstream.scan.shape + upstream.sig_shape, [axis, 0, 3 - axis]
        rows, columns = geometry.sig_edges
        row_bytes = shape[2] * upstream.dtype.itemsize
        if source.chunks is None and isinstance(rows, range):
            slab = _SLAB_BYTES // (shape[0] * row_bytes)
            count = min(_STRETCH_BYTES // row_bytes, slab, shape[1] // _FEWEST_SLABS)
            rows = np.append(np.arange(0, shape[1], max(count, 1)), shape[1])
        if isinstance(columns, range):  # a column cannot be read without the rest of its rows
            columns = np.array([0, shape[2]])
        chunks = [_frame_chunks(upstream), _lengths(rows), _lengths(columns)]
        metadata = dict(upstream.metadata)
        if "axes" in metadata:
            metadata["axes"] = [metadata["axes"][index] for index in order]
        return cls(
            name=source.name,
            shape=tuple(shape[index] for index in order),
            sig_dims=2,
            dtype=upstream.dtype,
            chunks=tuple(chunks[index] for index in order),
            files=source.files,
            metadata=metadata,
            upstream=upstream,
            axis=axis,
        )

    @contextmanager
    def reading(self) -> Iterator[Read]:
        upstream = self.upstream
        with upstream.source.reading() as read:

            def resliced_read(frames: Frames, sig: Box) -> Array:
                data = np.empty((len(frames), *box_shape(sig)), self.dtype)
                for place in self._stretches(frames):
                    region, wanted = self._region(frames[place], sig), frames[place]
                    first = region.sig[self.axis - 1].start
                    consecutive = runs(wanted) == [(first, first + len(wanted))]
                    for block in upstream.blocks(read, region, upstream.block_length(region.sig)):
                        moved = np.moveaxis(np.asarray(block), self.axis, 0)
                        at = block.frames[0] - sig[0].start
                        data[place, at : at + len(block)] = (
                            moved if consecutive else moved[wanted - first]
                        )
                return data

            yield resliced_read

    @property
    def shipped(self) -> bool:
        return self.upstream.source.shipped

    @property
    def ships_pixels(self) -> bool:
        return self.upstream.source.ships_pixels

    @property
    def runs_user_code(self) -> bool:
        return self.upstream.runs_user_code

    def part(self, frames: Frames, sig: Box) -> Source:
        part = self.upstream.part([self._region(frames, sig)])
        return replace(self, upstream=replace(self.upstream, source=part))

    def _region(self, frames: Frames, sig: Box) -> Region:
        along = slice(int(frames.min()), int(frames.max()) + 1)
        return Region(
            range(sig[0].start, sig[0].stop), (along, sig[1]) if self.axis == 1 else (sig[1], along)
        )

    def _stretches(self, frames: Frames) -> list[slice]:
        """Parts of `frames` to read at once, so that chunks between selected ones are skipped."""
        assert self.chunks
        if (np.diff(frames) < 0).any():
            return [slice(None)]
        chunk_numbers = np.searchsorted(np.cumsum(self.chunks[0]), frames, "right")
        bounds = [0, *(np.flatnonzero(np.diff(chunk_numbers) > 1) + 1), len(frames)]
        return [*map(slice, bounds, bounds[1:])]


def reslice(upstream: Pipeline, axis: int) -> Source:
    scan = upstream.scan
    if len(scan.shape) != 1 or len(upstream.sig_shape) != 2:
        raise SourceError(
            f"reslice needs a 3-D stack with one navigation axis, but {upstream.source.name} has "
            f"nav_shape {scan.shape} and sig_shape {upstream.sig_shape}."
        )
    if scan.count != math.prod(scan.shape):
        raise SourceError(
            "reslice cannot follow select, or a scan with blank positions: they would become holes "
            "in every frame. Select afterwards, and give a nav_shape that the frames fill."
        )
    return Resliced.of(upstream, axis)


def _frame_chunks(upstream: Pipeline) -> int | tuple[int, ...]:
    """The runs of upstream frames that are read together, long enough to be worth a halo."""
    count, shortest = upstream.scan.count, max(4 * upstream.geometry.halo, 1)
    if (cuts := upstream.scan.cuts(range(count))) is None:
        return shortest
    return tuple(piece.stop - piece.start for piece in pieces(count, shortest, cuts, count))


def _lengths(edges: Edges) -> tuple[int, ...]:
    return tuple(np.diff(edges).tolist())
