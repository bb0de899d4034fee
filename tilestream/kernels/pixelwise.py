"""Fold the rows of `pixels`, which is (frames, pixels), into accumulators with one value a pixel.

Each pass takes several frames, so that the accumulators are touched less often, and big frames
are taken a band at a time, so that those stay in cache. Floats take the frames in order, so that no
bit depends on where tiles end. Integers take them from distant parts of the tile, which leaves the
CPU a few long streams to prefetch.
"""

import numpy as np

from tilestream.core.shapes import Array
from tilestream.kernels import simd
from tilestream.kernels.jit import kernel

ROWS = 4
"""`PASS_FRAMES`. The kernel cache would not notice a change there."""
BAND = 2**16
_MOMENTS_BAND = BAND // 4


@kernel(inline="always")
def _announce(pixels: Array, frame: int, start: int) -> None:
    """Prefetch the beginnings of a pass, which no CPU foresees."""
    for row in range(frame, frame + ROWS):
        for i in range(start, start + 512 // pixels.itemsize, 64 // pixels.itemsize):
            simd.prefetch(pixels, row * simd.pitch(pixels) + i)


@kernel(inline="always")
def _passes(frames: int, accumulators: Array) -> tuple[range, int]:
    """The first frame of each pass, and how far apart the frames of one are."""
    count = -(-frames // ROWS)
    step, gap = (ROWS, 1) if simd.is_float(accumulators) else (1, count)
    return range(0, count * step, step), gap


@simd.taking_pixels
@kernel
def add_frames(pixels: Array, sums: Array) -> None:
    frames, pitch = len(pixels), simd.pitch(pixels)
    firsts, gap = _passes(frames, sums)
    for start in range(0, len(sums), BAND):
        band = sums[start : start + BAND]
        for frame in firsts:
            if gap == 1:
                _announce(pixels, frame + ROWS, start)
            for i in range(len(band)):
                total = band[i]
                for turn in range(ROWS):
                    row = frame + turn * gap
                    value = simd.element(pixels, min(row, frames - 1) * pitch + start + i)
                    total += sums.dtype.type(value) if row < frames else sums.dtype.type(0)
                band[i] = total


@simd.taking_pixels
@kernel
def keep_extremes(pixels: Array, greatest: bool, extremes: Array) -> None:
    """A NaN, once seen, stays."""
    frames, pitch = len(pixels), simd.pitch(pixels)
    firsts, gap = _passes(frames, extremes)
    for start in range(0, len(extremes), BAND):
        band = extremes[start : start + BAND]
        for frame in firsts:
            if gap == 1:
                _announce(pixels, frame + ROWS, start)
            for i in range(len(band)):
                best = band[i]
                for turn in range(ROWS):  # past the end, the last frame again does no harm
                    row = min(frame + turn * gap, frames - 1)
                    value = simd.element(pixels, row * pitch + start + i)
                    better = (value > best if greatest else value < best) | (value != value)
                    best = value if better else best
                band[i] = best


@simd.taking_pixels
@kernel(fastmath={"contract"})
def add_moments(pixels: Array, count: int, means: Array, squares: Array) -> None:
    """Welford's update of the means of `count` frames, and of their summed squared deviations."""
    frames, pitch = len(pixels), simd.pitch(pixels)
    body = frames - frames % ROWS
    for start in range(0, len(means), _MOMENTS_BAND):
        own_means, own_squares = means[start : start + _MOMENTS_BAND], squares[start:]
        for frame in range(0, body, ROWS):
            _announce(pixels, frame + ROWS, start)
            share = 1 / (count + frame + ROWS)
            for i in range(len(own_means)):
                mean, first, second = own_means[i], -0.0, -0.0
                for row in range(frame, frame + ROWS):
                    deviation = np.float64(simd.element(pixels, row * pitch + start + i)) - mean
                    first += deviation
                    second += deviation * deviation
                own_means[i] = mean + first * share
                own_squares[i] += second - first * share * first
        for frame in range(body, frames):
            share = 1 / (count + frame + 1)
            for i in range(len(own_means)):
                value = np.float64(simd.element(pixels, frame * pitch + start + i))
                deviation = value - own_means[i]
                own_means[i] += deviation * share
                own_squares[i] += deviation * deviation * (1 - share)


@simd.taking_pixels
@kernel
def multiply_frames(pixels: Array, floors: Array, products: Array) -> None:
    """Multiply by `frame - floor + 1` for each frame, in their order."""
    frames, pitch = len(pixels), simd.pitch(pixels)
    body = frames - frames % ROWS
    for frame in range(0, body, ROWS):
        for i in range(len(products)):
            product = products[i]
            for row in range(frame, frame + ROWS):
                value = np.float64(simd.element(pixels, row * pitch + i))
                product *= value - floors[np.uintp(row)] + 1
            products[i] = product
    for frame in range(body, frames):
        floor = floors[frame]
        for i in range(len(products)):
            products[i] *= np.float64(simd.element(pixels, frame * pitch + i)) - floor + 1
