"""Reduce each row of `pixels`, which is (frames, pixels), to a few numbers."""

from typing import Any

import numpy as np

from tilestream.core.shapes import Array
from tilestream.kernels import simd
from tilestream.kernels.jit import kernel

LANES = 32
AHEAD = 1024


@simd.taking_pixels
@kernel
def frame_sums(pixels: Array, zero: Any, terms: int, out: Array) -> None:
    """Partial sums have the type of `zero`, and take at most `terms` pixels."""
    frames, width = pixels.shape
    body = width - width % LANES
    for frame in range(frames):
        origin = frame * simd.pitch(pixels)
        for first in range(0, body, terms):
            sums = simd.zeros(zero, 1, 16)
            for i in range(first, min(first + terms, body), LANES):
                simd.prefetch(pixels, origin + i + AHEAD)
                x = simd.load(pixels, origin + i, 0, 1, LANES)
                sums = simd.add(sums, x)
            out[frame] += simd.totals(sums)[0]
        for i in range(body, width):
            out[frame] += np.float64(simd.element(pixels, origin + i))


@simd.taking_pixels
@kernel
def least_integers(pixels: Array, out: Array) -> None:
    for frame in range(len(pixels)):
        origin = frame * simd.pitch(pixels)
        least = simd.element(pixels, origin)
        for i in range(pixels.shape[1]):
            least = min(least, simd.element(pixels, origin + i))
        out[frame] = least


@simd.taking_pixels
@kernel
def moments(
    pixels: Array, lines: Array, starts: Array, bits: Array, xs: Array, zero: Any, out: Array
) -> None:
    """Write each frame's sum, and its sums times y and times x, over the pixels whose bit is set.

    Each of `lines` is (offset in the frame, y, first block, end block). In any line, block b holds
    the 16 pixels from `starts[b]` on, which lie at `xs[b]`; `bits` is (lines, blocks). The sum of
    one line or column has the type of `zero`.
    """
    frames, pitch = len(pixels), simd.pitch(pixels)
    columns = np.full(xs.size, zero)
    for frame in range(frames):
        total = by_y = simd.zeros(out, 1, 4)
        by_x = simd.zeros(out, 1, 16)
        for line in range(len(lines)):
            origin = frame * pitch + lines[line, 0]
            sums = simd.zeros(zero, 1, 8)
            for block in range(lines[line, 2], lines[line, 3]):
                start = origin + starts[np.uintp(block)]
                simd.prefetch(pixels, start + AHEAD)
                kept = simd.keep(simd.load(pixels, start, 0, 1, 16), bits[line, np.uintp(block)])
                values = simd.cast(kept, zero)
                sums = simd.add(sums, values)
                column = simd.load(columns, block * 16, 0, 1, 16)
                simd.store(columns, block * 16, simd.add(column, values))
            line_sum = simd.cast(simd.fold(sums, 4), out)
            total = simd.add(total, line_sum)
            by_y = simd.add(by_y, simd.scale(line_sum, np.float64(lines[line, 1])))
        for i in range(0, len(columns), 16):
            wide = simd.cast(simd.load(columns, i, 0, 1, 16), out)
            by_x = simd.add_products(by_x, wide, xs, i, False)
            simd.store(columns, i, simd.zeros(zero, 1, 16))
        out[frame, 0] = simd.totals(total)[0]
        out[frame, 1] = simd.totals(by_y)[0]
        out[frame, 2] = simd.totals(by_x)[0]
