"""Fold the rows of `pixels`, which is (frames, pixels), into accumulators with one value a pixel.

Each pass takes several frames, so that the accumulators are touched less often, and big frames
are taken a band at a time, so that those stay in cache.
"""

import numpy as np

from tilestream.core.shapes import Array
from tilestream.kernels import simd
from tilestream.kernels.jit import kernel

ROWS = 4
BAND = 2**16


@simd.taking_pixels
@kernel
def add_frames(pixels: Array, sums: Array) -> None:
    """In the order of the frames, so that no bit depends on where tiles end."""
    frames, pitch = len(pixels), simd.pitch(pixels)
    for start in range(0, len(sums), BAND):
        band = sums[start : start + BAND]
        for frame in range(0, frames, ROWS):
            for i in range(len(band)):
                total = band[i]
                for row in range(frame, frame + ROWS):
                    value = simd.element(pixels, min(row, frames - 1) * pitch + start + i)
                    total += sums.dtype.type(value) if row < frames else sums.dtype.type(0)
                band[i] = total


@simd.taking_pixels
@kernel
def keep_extremes(pixels: Array, greatest: bool, extremes: Array) -> None:
    """A NaN, once seen, stays."""
    frames, pitch = len(pixels), simd.pitch(pixels)
    for start in range(0, len(extremes), BAND):
        band = extremes[start : start + BAND]
        for frame in range(0, frames, ROWS):
            for i in range(len(band)):
                best = band[i]
                for row in range(ROWS):  # past the end, the last frame again does no harm
                    value = simd.element(pixels, min(frame + row, frames - 1) * pitch + start + i)
                    better = (value > best if greatest else value < best) | (value != value)
                    best = value if better else best
                band[i] = best


@kernel(fastmath={"contract"})
def add_moments(pixels: Array, count: int, means: Array, squares: Array) -> None:
    """Welford's update of the means of `count` frames, and of their summed squared deviations."""
    frames, width = pixels.shape
    stride = frames // ROWS
    for frame in range(stride):
        count += ROWS
        share = 1 / count
        for i in range(width):
            mean, first, second = means[i], -0.0, -0.0
            for row in range(ROWS):
                deviation = np.float64(pixels[np.uintp(frame + row * stride), i]) - mean
                first += deviation
                second += deviation * deviation
            means[i] = mean + first * share
            squares[i] += second - first * share * first
    for frame in range(stride * ROWS, frames):
        count += 1
        share = 1 / count
        for i in range(width):
            deviation = np.float64(pixels[np.uintp(frame), i]) - means[i]
            means[i] += deviation * share
            squares[i] += deviation * deviation * (1 - share)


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
