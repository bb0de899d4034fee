"""Where frames lie in their files, and copying them out."""

from typing import Any

import numpy as np
from numba.extending import intrinsic

from tilestream.core.shapes import Array
from tilestream.kernels.jit import kernel


@intrinsic  # type: ignore[untyped-decorator]
def byteswap(_context: Any, word: Any) -> Any:
    """An integer with its bytes reversed, at its own width."""
    return word(word), lambda _context, builder, _signature, args: builder.bswap(args[0])


@kernel
def build_ranges(
    frames: Array,
    firsts: Array,
    origins: Array,
    stride: int,
    start: int,
    stop: int,
    max_gap: int,
    max_size: int,
    ranges: Array,
    offsets: Array,
) -> int:
    """Cover bytes `start:stop` of each frame with few ranges, and return how many.

    Extent e holds frames `firsts[e]:firsts[e + 1]`, `stride` bytes apart from byte `origins[e]`.
    A row of `ranges` is (extent, start byte, stop byte, start index, stop index), the indices
    being into `frames`. `offsets` gets each frame's place in its range. Adjacent bytes always
    merge; a gap of up to `max_gap` is bridged while the range stays within `max_size`.
    """
    count = extent = 0
    for index in range(len(frames)):
        frame = frames[index]
        if not firsts[0] <= frame < firsts[-1]:
            raise IndexError("a frame is outside the source")
        if not firsts[extent] <= frame < firsts[extent + 1]:
            extent, above = 0, len(firsts) - 1
            while above - extent > 1:
                middle = (extent + above) // 2
                extent, above = (middle, above) if firsts[middle] <= frame else (extent, middle)
        base = origins[extent] + (frame - firsts[extent]) * stride
        merges = False
        if count and ranges[count - 1, 0] == extent:
            gap = base + start - ranges[count - 1, 2]
            fits = base + stop - ranges[count - 1, 1] <= max_size
            merges = gap == 0 or (0 < gap <= max_gap and fits)
        if not merges:
            ranges[count, 0], ranges[count, 1], ranges[count, 3] = extent, base + start, index
            count += 1
        ranges[count - 1, 2], ranges[count - 1, 4] = base + stop, index + 1
        offsets[index] = base + start - ranges[count - 1, 1]
    return count


@kernel
def gather(raw: Array, offsets: Array, rows: Array, out: Array) -> None:
    """`out[i, j]` gets the bytes of `raw` from `offsets[i] + rows[j]` on."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            start = np.uint64(offsets[i] + rows[j])
            for k in range(out.shape[2]):
                out[i, j, k] = raw[start + np.uint64(k)]


@kernel
def scatter_planes(planes: Array, columns: Array, pixels: Array, out: Array) -> None:
    """`out[i, pixels[p]] = planes[p, columns[i]]`, a few frames at a time to stay in cache."""
    for top in range(0, len(columns), 8):
        for p in range(len(pixels)):
            pixel = np.uint64(pixels[p])
            for i in range(top, min(top + 8, len(columns))):
                out[np.uint64(i), pixel] = planes[p, np.uint64(columns[np.uint64(i)])]


@kernel
def swap_in_place(words: Array) -> None:
    for k in range(len(words)):
        words[k] = byteswap(words[k])


@kernel
def gather_swapped(raw: Array, offsets: Array, rows: Array, out: Array) -> None:
    """As `gather`, into unsigned words whose bytes are reversed."""
    size = out.shape[2] * out.itemsize
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            start = offsets[i] + rows[j]
            words = raw[start : start + size].view(out.dtype)
            for k in range(out.shape[2]):
                out[i, j, k] = byteswap(words[k])
