"""Reduce each row of `pixels`, which is (frames, pixels), to a few numbers."""

from typing import Any

import numpy as np

from tilestream.core.shapes import Array
from tilestream.kernels import simd
from tilestream.kernels.jit import kernel

LANES = 32


@kernel
def frame_sums(pixels: Array, zero: Any, terms: int, out: Array) -> None:
    """Partial sums have the type of `zero`, and take at most `terms` pixels."""
    frames, width = pixels.shape
    body = width - width % LANES
    for frame in range(frames):
        for first in range(0, body, terms):
            sums = simd.zeros(zero, 1, 16)
            for i in range(first, min(first + terms, body), LANES):
                x = simd.load(pixels, frame * width + i, 0, 1, LANES)
                sums = simd.add(sums, simd.fold(simd.cast(x, zero), 16))
            out[frame] += simd.totals(sums)[0]
        for i in range(body, width):
            out[frame] += np.float64(pixels[frame, i])


@kernel
def moments(pixels: Array, lines: Array, starts: Array, bits: Array, xs: Array, out: Array) -> None:
    """Write each frame's sum, and its sums times y and times x, over the pixels whose bit is set.

    Each of `lines` is (offset in the frame, y, first block, end block). In any line, block b holds
    the 16 pixels from `starts[b]` on, which lie at `xs[b]`; `bits` is (lines, blocks).
    """
    frames, width = pixels.shape
    for frame in range(frames):
        total = by_y = simd.zeros(out, 1, 4)
        by_x = simd.zeros(out, 1, 16)
        for line in range(len(lines)):
            origin = frame * width + lines[line, 0]
            sums = simd.zeros(out, 1, 4)
            for block in range(np.uintp(lines[line, 2]), np.uintp(lines[line, 3])):
                kept = simd.keep(
                    simd.load(pixels, origin + starts[block], 0, 1, 16), bits[line, block]
                )
                values = simd.cast(kept, out)
                sums = simd.add(sums, simd.fold(values, 4))
                x = simd.load(xs, np.intp(block) * 16, 0, 1, 16)
                by_x = simd.add(by_x, simd.outer(values, x, False))
            total = simd.add(total, sums)
            by_y = simd.add(by_y, simd.scale(sums, np.float64(lines[line, 1])))
        out[frame, 0] = simd.totals(total)[0]
        out[frame, 1] = simd.totals(by_y)[0]
        out[frame, 2] = simd.totals(by_x)[0]
