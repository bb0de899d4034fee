"""Fold the rows of `pixels`, which is (frames, pixels), into accumulators with one value a pixel.

Each pass takes several frames, so that the accumulators are touched less often. They come from
distant parts of the tile, which leaves the CPU a few long streams to prefetch.
"""

import numpy as np

from tilestream.core.shapes import Array
from tilestream.kernels.jit import kernel

ROWS = 4


@kernel
def add_frames(pixels: Array, sums: Array) -> None:
    frames, width = pixels.shape
    stride = frames // ROWS
    for frame in range(stride):
        for i in range(width):
            total = sums[i]
            for row in range(ROWS):
                total += sums.dtype.type(pixels[np.uintp(frame + row * stride), i])
            sums[i] = total
    for frame in range(stride * ROWS, frames):
        for i in range(width):
            sums[i] += sums.dtype.type(pixels[np.uintp(frame), i])


@kernel
def keep_extremes(pixels: Array, greatest: bool, extremes: Array) -> None:
    """A NaN, once seen, stays."""
    frames, width = pixels.shape
    stride = -(-frames // ROWS)
    for frame in range(stride):
        for i in range(width):
            best = extremes[i]
            for row in range(ROWS):  # past the end, the last frame again does no harm
                value = pixels[np.uintp(min(frame + row * stride, frames - 1)), i]
                better = (value > best if greatest else value < best) | (value != value)
                best = value if better else best
            extremes[i] = best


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


@kernel
def multiply_frames(pixels: Array, floors: Array, products: Array) -> None:
    """Multiply by `frame - floor + 1` for each frame."""
    frames, width = pixels.shape
    stride = frames // ROWS
    for frame in range(stride):
        for i in range(width):
            product = products[i]
            for row in range(ROWS):
                index = np.uintp(frame + row * stride)
                product *= np.float64(pixels[index, i]) - floors[index] + 1
            products[i] = product
    for frame in range(stride * ROWS, frames):
        floor = floors[frame]
        for i in range(width):
            products[i] *= np.float64(pixels[np.uintp(frame), i]) - floor + 1
