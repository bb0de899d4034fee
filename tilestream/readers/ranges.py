"""The one layout of regular files: frames at a fixed stride, in one file or many."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.region import compact
from tilestream.core.shapes import (
    Array,
    Box,
    BoxKey,
    DType,
    Frames,
    Shape,
    box_key,
    box_shape,
    c_strides,
    outer_sum,
    relative,
    whole,
)
from tilestream.core.sizes import KiB, MiB
from tilestream.readers.fetch import HUGE_PAGE, Fetcher
from tilestream.readers.files import Stamp
from tilestream.readers.source import Read, Source, View

MAX_GAP = 96 * KiB
"""Skipping fewer bytes than this costs more than fetching them."""
MAX_RANGE = 16 * MiB
MANY_RANGES = 128
"""From here, a system call for each costs more than mapping all that lies between them."""
SCATTER_FROM = 16 * KiB
"""Where mapping is slow, frames this long are read straight into place."""


class Extent(NamedTuple):
    """Consecutive frames in one file, the first one's header starting at byte `offset`."""

    file: Stamp
    offset: int
    frames: int


class Packing(Protocol):
    """How pixels are stored, where they are not a plain array. Equal packings compare equal."""

    def stored_bytes(self, sig_shape: Shape) -> int: ...

    def cover(self, sig_shape: Shape, sig: Box) -> tuple[Box, int, int]:
        """A contiguous box around `sig` that unpacks alone, and its start and stop bytes."""

    def unpack(self, raw: Array, offsets: Array, out: Array) -> None:
        """Fill each `out[i]` with such a box, stored from `raw[offsets[i]]` on."""


@dataclass(frozen=True, kw_only=True, eq=False)
class RangeSource(Source):
    """Uncompressed frames. Whole runs of plain ones are read as views of the page cache."""

    extents: tuple[Extent, ...]
    swapped: bool = False
    """Whether the stored byte order is not the native one."""
    frame_header: int = 0
    frame_footer: int = 0
    packing: Packing | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (stored := sum(extent.frames for extent in self.extents)) != self.frame_count:
            raise SourceError(f"{self.name} has {stored} frames, not those of shape {self.shape}.")
        stride = self.stride
        for file, offset, frames in self.extents:
            end = offset + frames * stride - self.frame_footer
            if offset < 0 or end > file.size:
                raise SourceError(
                    f"{file.path} is cut short or its header is damaged: {frames} frames of shape "
                    f"{self.sig_shape} from byte {offset} need {end} bytes, but it has "
                    f"{file.size}. Copy the file again."
                )

    @cached_property
    def stride(self) -> int:
        pixels = self.packing.stored_bytes(self.sig_shape) if self.packing else self.frame_bytes
        return self.frame_header + pixels + self.frame_footer

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        firsts = np.cumsum([0, *(extent.frames for extent in self.extents)], dtype=np.int64)
        origins = np.array([extent.offset for extent in self.extents], np.int64)
        return firsts, origins + self.frame_header

    @contextmanager
    def reading(self) -> Iterator[Read]:
        with Fetcher() as fetcher:
            if self.packing:
                yield partial(self._read_packed, self.packing, fetcher)
            else:
                yield partial(self._read_plain, fetcher)

    @contextmanager
    def viewing(self) -> Iterator[View]:
        with Fetcher() as fetcher:
            yield partial(self._view, fetcher)

    def _view(self, fetcher: Fetcher, frames: Frames, sig: Box) -> Array | None:
        dtype, (firsts, origins) = self.dtype, self._table
        start, rows, row_bytes = _rows(self.sig_shape, box_key(sig), dtype.itemsize)
        extent = firsts.searchsorted(frames[0], "right") - 1
        start += int(origins[extent] + (frames[0] - firsts[extent]) * self.stride)
        plain = not self.packing and dtype.kind in "iuf" and dtype != np.float16
        aligned = not (start | self.stride) % dtype.itemsize
        in_a_row = frames[-1] < firsts[extent + 1] and isinstance(compact(frames), range)
        if not (plain and aligned and in_a_row and len(rows) == 1):
            return None
        stop = start + (len(frames) - 1) * self.stride + row_bytes
        if (raw := fetcher.view(self.extents[extent].file, start, stop)) is None:
            return None
        shape, stored = box_shape(sig), dtype.newbyteorder() if self.swapped else dtype
        strides = self.stride, *c_strides(shape, dtype.itemsize)
        return np.ndarray((len(frames), *shape), stored, raw, strides=strides)

    def _ranges(self, frames: Frames, start: int, stop: int) -> tuple[list[list[int]], Array]:
        from tilestream.kernels.ranges import build_ranges

        frames = np.array(frames, np.int64)  # one layout, so one compilation
        ranges, offsets = np.empty((len(frames), 5), np.int64), np.empty_like(frames)
        count = build_ranges(
            frames, *self._table, self.stride, start, stop, MAX_GAP, MAX_RANGE, ranges, offsets
        )
        return ranges[:count].tolist(), offsets

    def _read_plain(self, fetcher: Fetcher, frames: Frames, sig: Box) -> Array:
        from tilestream.kernels.ranges import gather, gather_swapped, swap_in_place

        shape = (len(frames), *box_shape(sig))
        start, rows, row_bytes = _rows(self.sig_shape, box_key(sig), self.dtype.itemsize)
        ranges, offsets = self._ranges(frames, start, start + int(rows[-1]) + row_bytes)
        if len(rows) == len(ranges) == 1 and not self.swapped:
            extent, start, stop, _, _ = ranges[0]
            if stop - start == len(frames) * row_bytes and not start % self.dtype.alignment:
                data = fetcher.stream(self.extents[extent].file, start, stop)
                return data.view(self.dtype).reshape(shape)
        out = np.empty((len(frames), len(rows), row_bytes), np.uint8)
        word = self.dtype.itemsize // (2 if self.dtype.kind == "c" else 1)
        copy, target = (gather_swapped, out.view(f"u{word}")) if self.swapped else (gather, out)
        if len(ranges) >= MANY_RANGES and (found := self._cached(fetcher, ranges, offsets)):
            copy(*found, rows, target)
            return out.view(self.dtype).reshape(shape)
        for extent, start, stop, first, last in ranges:
            file = self.extents[extent].file
            span, wanted = slice(first, last), (last - first) * row_bytes
            dense = len(rows) == 1 and _is_dense(wanted, start, stop)
            as_stored = dense and stop - start == wanted
            in_one_pass = dense and (self.swapped or not as_stored)
            raw = fetcher.view(file, start, stop) if in_one_pass else None
            if raw is None and as_stored:
                fetcher.fill(file, start, out[span].reshape(-1))
            elif raw is None and dense and row_bytes >= SCATTER_FROM:
                fetcher.scatter(file, start, offsets[span], out[span, 0])
            else:
                fetch = fetcher.stream if dense else fetcher.fetch
                raw = fetch(file, start, stop) if raw is None else raw
                copy(raw, offsets[span], rows, target[span])
                continue
            if self.swapped:
                swap_in_place(target[span].reshape(-1))
        return out.view(self.dtype).reshape(shape)

    def _cached(
        self, fetcher: Fetcher, ranges: list[list[int]], offsets: Array
    ) -> tuple[Array, Array] | None:
        """One view of all the ranges, and each frame's place in it, where that is cheap."""
        extents, starts, stops, firsts, lasts = np.array(ranges).T
        start, stop = int(starts.min()), int(stops.max())
        if np.ptp(extents) or stop - start > len(ranges) * HUGE_PAGE // 4:
            return None
        raw = fetcher.cached(self.extents[extents[0]].file, start, stop)
        return None if raw is None else (raw, offsets + np.repeat(starts - start, lasts - firsts))

    def _read_packed(self, packing: Packing, fetcher: Fetcher, frames: Frames, sig: Box) -> Array:
        cover, start, stop = packing.cover(self.sig_shape, sig)
        ranges, offsets = self._ranges(frames, start, stop)
        out = np.empty((len(frames), *box_shape(sig)), self.dtype)
        step, size = max(1, MiB // math.prod(box_shape(cover))), stop - start
        for extent, start, stop, first, last in ranges:
            dense = _is_dense((last - first) * size, start, stop)
            fetch = fetcher.stream if dense else fetcher.fetch
            raw = fetch(self.extents[extent].file, start, stop)
            if cover == sig:
                packing.unpack(raw, offsets[first:last], out[first:last])
                continue
            for index in range(first, last, step):
                batch = slice(index, min(index + step, last))
                covers = np.empty((batch.stop - index, *box_shape(cover)), self.dtype)
                packing.unpack(raw, offsets[batch], covers)
                out[batch] = covers[:, *relative(sig, cover)]
        return out


def _is_dense(wanted: int, start: int, stop: int) -> bool:
    return stop - start < 1.25 * wanted


@lru_cache(maxsize=16)
def _rows(sig_shape: Shape, key: BoxKey, itemsize: int) -> tuple[int, Array, int]:
    """A box as contiguous rows: its first byte, each row's offset from that, and their size."""
    sig = tuple(slice(*bounds) for bounds in key)
    cut = [axis for axis, part in enumerate(whole(sig_shape)) if part != sig[axis]]
    inner = cut[-1] if cut else 0
    steps = c_strides(sig_shape, itemsize)
    lengths = box_shape(sig)
    rows = outer_sum([np.arange(lengths[axis]) * steps[axis] for axis in range(inner)])
    start = sum(part.start * step for part, step in zip(sig, steps, strict=True))
    return int(start), rows, int(lengths[inner] * steps[inner])


def range_source(extents: Sequence[Extent], dtype: DType, **fields: Any) -> RangeSource:
    """A source over `extents`, with `dtype` as stored. `name` and `files` default to theirs."""
    fields.setdefault("name", extents[0].file.path)
    fields.setdefault("files", tuple(dict.fromkeys(extent.file.path for extent in extents)))
    return RangeSource(
        extents=tuple(extents),
        dtype=dtype.newbyteorder("="),
        swapped=not dtype.isnative,
        **fields,
    )


def array_source(
    file: Stamp, offset: int, shape: Shape, dtype: DType, sig_dims: int, **fields: Any
) -> RangeSource:
    """A C-ordered array at byte `offset` of one file, with `dtype` as stored."""
    extent = Extent(file, int(offset), math.prod(shape[:-sig_dims]))
    return range_source([extent], dtype, shape=shape, sig_dims=sig_dims, **fields)


def fill_file(
    file: Stamp, offset: int, stride: int, *, partial: bool, declared: int | None = None
) -> Extent:
    """The `declared` frames from `offset` on, or all. Too few are refused unless `partial`."""
    if stride < 1 or offset < 0:
        raise SourceError(
            f"{file.path} has a damaged header: it gives its frames no size or place."
        )
    frames, rest = divmod(max(0, file.size - offset), stride)
    if declared is not None and 0 < declared <= frames:
        return Extent(file, offset, declared)
    if not frames or ((rest or declared) and not partial):
        raise SourceError(
            f"{file.path} is cut short, or not laid out as described: after byte {offset} it holds "
            f"{frames} frames of {stride} bytes and {rest} bytes more"
            + (f", but should hold {declared} frames." if declared else ".")
            + (" Pass partial=True to read the whole frames." if frames else " Check the file.")
        )
    return Extent(file, offset, frames)


def extents_at(file: Stamp, offsets: Array, size: int) -> tuple[list[Extent], int]:
    """Few extents for frames of `size` bytes that start at `offsets`, and their `frame_footer`."""
    steps = np.diff(offsets)
    stride = max(size, int(np.median(steps))) if len(steps) else size
    edges = [0, *(np.flatnonzero(steps != stride) + 1).tolist(), len(offsets)]
    extents = [Extent(file, int(offsets[a]), b - a) for a, b in itertools.pairwise(edges)]
    return extents, stride - size
