"""Weighted sums over each row of `pixels`, added into `out`, which is (frames, masks).

Masks come as lists of the short blocks of pixels that they touch: `offsets` says where each block
starts, and each row of `segments` is (first block, end block, column of `out`). A kernel that
takes `rows` frames a pass needs a multiple of that many.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tilestream.core.shapes import Array
from tilestream.kernels import simd
from tilestream.kernels.jit import kernel

AHEAD = 1024
"""How many pixels ahead to prefetch."""
BATCH = 32
"""How many frames are read side by side. More would be too many streams to prefetch."""
LINK = 8
WEIGHTED_BAND = 6 * LINK * 16
"""The most pixels in a segment of weights. In float32 a lane adds up links of 8 products, and then
6 links. With one rounding of the weight and two folds, it is off by at most 16 * 2^-24 < 1e-6.
"""


@cache
def binary_sums(rows: int) -> Callable[..., None]:
    """For 0/1 masks, with one bit a pixel in blocks of 16. Sums have the type of `zero`."""

    @simd.specialised(rows)
    def binary_sums(
        pixels: Array, segments: Array, offsets: Array, bits: Array, zero: Any, out: Array
    ) -> None:
        stride = len(pixels) // rows
        gap = stride * simd.pitch(pixels)
        for frame in range(stride):
            origin = frame * simd.pitch(pixels)
            for segment in range(len(segments)):
                sums = simd.zeros(zero, rows, 8)
                for block in range(segments[segment, 0], segments[segment, 1]):
                    start = origin + offsets[np.uintp(block)]
                    for row in range(rows):
                        simd.prefetch(pixels, start + row * gap + AHEAD)
                    kept = simd.keep(simd.load(pixels, start, gap, rows, 16), bits[np.uintp(block)])
                    sums = simd.add(sums, kept)
                totals = simd.totals(sums)
                for row in range(rows):
                    out[frame + row * stride, segments[segment, 2]] += totals[row]

    return binary_sums


@cache
def weighted_sums(rows: int, group: int, lanes: int, guard: bool) -> Callable[..., None]:
    """For `weights` of shape (blocks, group, lanes): `group` masks share each block.

    `bands` has the first segment of each band, and then their number.
    With `guard`, a NaN or Inf under a zero weight does not count.
    """
    cells, size = rows * group, group * lanes

    @simd.specialised(rows, group, lanes, guard)
    def weighted_sums(
        pixels: Array, bands: Array, segments: Array, offsets: Array, weights: Array, out: Array
    ) -> None:
        frames, pitch = len(pixels), simd.pitch(pixels)
        # A band's weights stay in cache for a batch, and its pixels for all of its segments.
        count = len(bands) - 1
        for turn in range(-(-frames // BATCH) * count):
            top, band = turn // count * BATCH, turn % count
            for frame in range(top, min(top + BATCH, frames), rows):
                for segment in range(bands[band], bands[band + 1]):
                    end, column = segments[segment, 1], segments[segment, 2]
                    links = simd.zeros(weights, cells, lanes)
                    for link in range(segments[segment, 0], end, LINK):
                        sums = simd.zeros(weights, cells, lanes)
                        for block in range(link, min(link + LINK, end)):
                            start = frame * pitch + offsets[np.uintp(block)]
                            for row in range(rows):
                                simd.prefetch(pixels, start + row * pitch + WEIGHTED_BAND)
                            x = simd.cast(simd.load(pixels, start, pitch, rows, lanes), weights)
                            sums = simd.add_products(sums, x, weights, block * size, guard)
                        links = simd.add(links, sums)
                    totals = simd.totals(simd.cast(simd.fold(links, 4), out))
                    for row in range(rows):
                        for mask in range(group):
                            out[frame + row, column + mask] += totals[mask * rows + row]

    return weighted_sums


@kernel
def pack_weights(
    masks: Array, columns: Array, starts: Array, offsets: Array, scale: float, weights: Array
) -> None:
    """Fill the `weights` of `weighted_sums`. A block leaves the pixels before its start at zero."""
    for block in range(len(weights)):
        for row in range(weights.shape[1]):
            for lane in range(weights.shape[2]):
                mask, pixel = columns[block] + row, offsets[block] + lane
                counts = mask < len(masks) and pixel >= starts[block]
                weights[block, row, lane] = masks[mask, pixel] * scale if counts else 0


@cache
def scattered_sums(rows: int) -> Callable[..., None]:
    """For masks that touch few pixels of any block. Here a block is one pixel."""

    @simd.specialised(rows)
    def scattered_sums(
        pixels: Array, segments: Array, offsets: Array, weights: Array, out: Array
    ) -> None:
        frames, pitch = len(pixels), simd.pitch(pixels)
        for frame in range(0, frames, rows):
            for segment in range(len(segments)):
                sums = others = simd.zeros(out, rows, 1)
                for block in range(segments[segment, 0], segments[segment, 1]):
                    x = simd.load(pixels, frame * pitch + offsets[np.uintp(block)], pitch, rows, 1)
                    added = simd.add_products(sums, simd.cast(x, out), weights, block, False)
                    sums, others = others, added  # in turn, so that neither waits for the other
                totals = simd.totals(simd.add(sums, others))
                for row in range(rows):
                    out[frame + row, segments[segment, 2]] += totals[row]

    return scattered_sums


@cache
def labelled_sums(rows: int) -> Callable[..., None]:
    """For disjoint 0/1 masks: `labels` has each pixel's column, or the one past the last for none.

    Sums have the type of `zero`.
    """

    @simd.specialised(rows)
    def labelled_sums(pixels: Array, labels: Array, zero: Any, out: Array) -> None:
        (frames, width), pitch = pixels.shape, simd.pitch(pixels)
        body = width - width % 8
        for frame in range(0, frames, rows):
            sums = np.full((out.shape[1] + 1, rows), zero)
            for i in range(0, body, 8):
                x = simd.load(pixels, frame * pitch + i, pitch, rows, 8)
                simd.add_at(sums, labels, i, simd.transpose(x))
            for row in range(rows):
                for i in range(body, width):
                    sums[labels[i], row] += simd.element(pixels, (frame + row) * pitch + i)
                for column in range(out.shape[1]):
                    out[frame + row, column] = sums[column, row]

    return labelled_sums
