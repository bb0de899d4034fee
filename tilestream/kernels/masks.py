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

CHAIN = 14
"""How many products a lane adds up before it is flushed to float64.

With one rounding of the weight and one fold, float32 is then off by at most 16 * 2^-24 < 1e-6.
"""


@cache
def binary_sums(rows: int, ahead: int = 64) -> Callable[..., None]:
    """For 0/1 masks, with one bit a pixel in blocks of 16. Sums have the type of `zero`."""

    @simd.specialised(rows, ahead)
    def binary_sums(
        pixels: Array, segments: Array, offsets: Array, bits: Array, zero: Any, out: Array
    ) -> None:
        stride = len(pixels) // rows
        gap = stride * pixels.shape[1]
        for frame in range(stride):
            origin = frame * pixels.shape[1]
            for segment in range(len(segments)):
                sums = simd.zeros(zero, rows, 8)
                for block in range(segments[segment, 0], segments[segment, 1]):
                    start = origin + offsets[np.uintp(block)]
                    if ahead:
                        for row in range(rows):
                            simd.prefetch(pixels, start + row * gap + ahead * 16)
                    kept = simd.keep(simd.load(pixels, start, gap, rows, 16), bits[np.uintp(block)])
                    sums = simd.add(sums, simd.fold(simd.cast(kept, zero), 8))
                totals = simd.totals(sums)
                for row in range(rows):
                    out[frame + row * stride, segments[segment, 2]] += totals[row]

    return binary_sums


@cache
def weighted_sums(rows: int, group: int, lanes: int, guard: bool) -> Callable[..., None]:
    """For `weights` of shape (blocks, group, lanes): `group` masks share each block.

    With `guard`, a NaN or Inf under a zero weight does not count.
    """
    cells, size = rows * group, group * lanes

    @simd.specialised(rows, group, lanes, guard)
    def weighted_sums(
        pixels: Array, segments: Array, offsets: Array, weights: Array, out: Array
    ) -> None:
        frames, width = pixels.shape
        for segment in range(len(segments)):
            first, end, column = segments[segment, 0], segments[segment, 1], segments[segment, 2]
            for frame in range(0, frames, rows):
                wide = simd.zeros(out, cells, 4)
                for link in range(first, end, CHAIN):
                    sums = simd.zeros(weights, cells, lanes)
                    for block in range(link, min(link + CHAIN, end)):
                        start = frame * width + offsets[np.uintp(block)]
                        for row in range(rows):
                            simd.prefetch(pixels, start + (rows + row) * width)
                        x = simd.cast(simd.load(pixels, start, width, rows, lanes), weights)
                        w = simd.load(weights, block * size, lanes, group, lanes)
                        sums = simd.add(sums, simd.outer(x, w, guard))
                    wide = simd.add(wide, simd.cast(simd.fold(sums, 4), out))
                totals = simd.totals(wide)
                for row in range(rows):
                    for mask in range(group):
                        out[frame + row, column + mask] += totals[row * group + mask]

    return weighted_sums


@cache
def scattered_sums(rows: int) -> Callable[..., None]:
    """For masks that touch few pixels of any block. Here a block is one pixel."""

    @simd.specialised(rows)
    def scattered_sums(
        pixels: Array, segments: Array, offsets: Array, weights: Array, out: Array
    ) -> None:
        frames, width = pixels.shape
        for frame in range(0, frames, rows):
            for segment in range(len(segments)):
                sums = simd.zeros(out, rows, 1)
                for block in range(segments[segment, 0], segments[segment, 1]):
                    start = frame * width + offsets[np.uintp(block)]
                    x = simd.cast(simd.load(pixels, start, width, rows, 1), out)
                    sums = simd.add(sums, simd.outer(x, simd.load(weights, block, 0, 1, 1), False))
                totals = simd.totals(sums)
                for row in range(rows):
                    out[frame + row, segments[segment, 2]] += totals[row]

    return scattered_sums
