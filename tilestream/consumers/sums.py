"""Sums over all frames, pixel by pixel."""

from typing import Any

import numpy as np

from tilestream.consumers.per_pixel import Patch, Patches, PerPixel, box_index
from tilestream.consumers.pixels import (
    DENSE_OR_SPARSE,
    NARROW_TERMS,
    flat_pixels,
    float_dtype,
    narrow_dtype,
    require_real,
    wide_dtype,
)
from tilestream.core.backends import backend_of, on_gpu
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, DType, Shape
from tilestream.core.tiling import PASS_FRAMES
from tilestream.kernels import paired
from tilestream.transforms.correct import Correct
from tilestream.transforms.pipeline import BLOCK_BYTES


class Sum(PerPixel):
    """The sum of the frames: exact in int64 or uint64 for integers, else float64 or complex128."""

    backend = DENSE_OR_SPARSE
    cuda_kernels = reads_in_place = True
    correction: Correct | None = None

    def take_over(self, correction: Correct, raw: DType) -> None:
        self.correction, self.dtype = correction, raw

    def accumulator(self, frames: int) -> DType:
        narrow = self.dtype.itemsize <= 2 and frames <= NARROW_TERMS
        return narrow_dtype(self.dtype) if narrow else wide_dtype(self.dtype)

    def empty(self, shape: Shape, frames: int) -> Array:
        return np.zeros(shape, self.accumulator(frames))

    def update(self, patch: Patch, data: Any) -> None:
        dtype = self.accumulator(patch.count + data.shape[0])
        patch.values = patch.values.astype(dtype, copy=False)
        if backend_of(data) != "scipy.sparse":
            from tilestream.kernels.pixelwise import add_frames

            sums = patch.values.reshape(-1)
            if dtype.kind == "c":  # a complex number adds as two real ones
                data, sums = data.view(data.real.dtype), sums.view(np.float64)
            paired(add_frames, data)(flat_pixels(data), sums)
        else:
            np.add.at(patch.values.reshape(-1), data.indices, data.data.astype(dtype))

    def combine(self, a: Patch, b: Patch) -> Array:
        values = a.values.astype(self.accumulator(np.max(a.count) + b.count), copy=False)
        with np.errstate(invalid="ignore", over="ignore"):
            values += b.values
        return values

    def result(self, patch: Patch) -> Array:
        return patch.values.astype(wide_dtype(self.dtype))

    def finish(self, state: Patches) -> Array:
        result = super().finish(state)
        return self.correction.of_sum(result, self._terms(state)) if self.correction else result

    def _terms(self, state: Patches) -> Any:
        """How many times each pixel of the result holds the dark."""
        counts = np.zeros(self.sig_shape)
        for key, patch in state.items():
            counts[box_index(key)] += patch.count
        return counts


class Mean(Sum):
    """The mean frame, in float64 or complex128."""

    cuda_kernels = reads_in_place = True

    def accumulator(self, frames: int) -> DType:
        # 64-bit integers can wrap in a sum whose mean is in range.
        return float_dtype(self.dtype) if self.dtype.itemsize >= 8 else super().accumulator(frames)

    def result(self, patch: Patch) -> Array:
        return np.asarray(patch.values / patch.count)

    def _terms(self, state: Patches) -> Any:
        return 1


class Std(PerPixel):
    """The standard deviation of each pixel, in float64 with ddof 0, stable under any offset."""

    cuda_kernels = reads_in_place = True

    def empty(self, shape: Shape, frames: int) -> Array:
        """Means and summed squared deviations, of the real and any imaginary parts."""
        return np.zeros((2, 2 if self.dtype.kind == "c" else 1, *shape))

    def update(self, patch: Patch, data: Array) -> None:
        from tilestream.kernels.pixelwise import add_moments

        for index, part in enumerate((data.real, data.imag) if self.dtype.kind == "c" else (data,)):
            pixels = flat_pixels(part)
            means, squares = patch.values[:, index].reshape(2, -1)
            if not patch.count:
                means[:] = pixels[0]
            paired(add_moments, data)(pixels, patch.count, means, squares)

    def combine(self, a: Patch, b: Patch) -> Array:
        share = b.count / (a.count + b.count)
        with np.errstate(invalid="ignore", over="ignore"):
            step = b.values[0] - a.values[0]
            a.values[1] += b.values[1] + step * (a.count * share) * step
            a.values[0] += step * share
        return a.values

    def result(self, patch: Patch) -> Array:
        means, squares = patch.values
        variance = np.maximum(squares.sum(axis=0), 0) / patch.count
        return np.where(np.isfinite(means).all(axis=0), np.sqrt(variance), np.nan)


class LogSum(PerPixel):
    """The sum over frames of log(frame - frame.min() + 1), in float64."""

    whole_frames = True
    cuda_kernels = reads_in_place = True

    def setup(self, meta: Meta) -> None:
        require_real(self, meta)
        super().setup(meta)
        # Frames are multiplied, with one logarithm for as many as float64 can hold.
        bits = np.finfo(self.dtype).maxexp if self.dtype.kind == "f" else 8 * self.dtype.itemsize
        self.factors = max(1, 1023 // (bits + 1))

    def empty(self, shape: Shape, frames: int) -> Array:
        """The logarithms so far, and the product of the frames since."""
        return np.stack([np.zeros(shape), np.ones(shape)])

    def update(self, patch: Patch, data: Array) -> None:
        from tilestream.kernels.pixelwise import multiply_frames

        pixels = flat_pixels(data)
        logs, products = patch.values.reshape(2, -1)
        # Each frame is read twice, the second time from the cache.
        cached = max(BLOCK_BYTES // pixels[0].nbytes, PASS_FRAMES)
        done, most = 0, len(pixels) if on_gpu(pixels) else cached
        while done < len(pixels):
            pending = (patch.count + done) % self.factors
            if not pending and patch.count + done:
                logs += np.log(products, out=products)
                products[:] = 1
            some = pixels[done : done + min(self.factors - pending, most)]
            paired(multiply_frames, data)(some, _floors(some), products)
            done += len(some)

    def combine(self, a: Patch, b: Patch) -> Array:
        a.values[0] = self.result(a) + self.result(b)
        a.values[1] = 1
        return a.values

    def result(self, patch: Patch) -> Array:
        return np.asarray(patch.values[0] + np.log(patch.values[1]))


def _floors(pixels: Array) -> Array:
    if on_gpu(pixels) or pixels.dtype.kind == "f":
        floors: Array = pixels.min(axis=1).astype(np.float64)
        return floors
    from tilestream.kernels.framewise import least_integers

    least_integers(pixels, floors := np.empty(len(pixels)))  # NumPy is slow on swapped bytes
    return floors
