"""The least and greatest value of each pixel."""

import numpy as np

from tilestream.consumers.per_pixel import Patch, PerPixel
from tilestream.consumers.pixels import flat_pixels, require_real
from tilestream.core.backends import on_gpu
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, DType, Shape


def value_range(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


class _Extreme(PerPixel):
    choose: np.ufunc

    def setup(self, meta: Meta) -> None:
        require_real(self, meta)
        super().setup(meta)

    def empty(self, shape: Shape, frames: int) -> Array:
        lowest, highest = value_range(self.dtype)
        return np.full(shape, highest if self.choose is np.minimum else lowest, self.dtype)

    def update(self, patch: Patch, data: Array) -> None:
        if on_gpu(data):
            from tilestream.kernels.cuda.pixelwise import keep_extremes

            keep_extremes(flat_pixels(data), self.choose is np.maximum, patch.values)
            return
        # A reduction begins with a copy, which only pays over several frames.
        for frame in data if len(data) < 16 else [self.choose.reduce(data)]:
            self.choose(patch.values, frame, out=patch.values)

    def combine(self, a: Patch, b: Patch) -> Array:
        self.choose(a.values, b.values, out=a.values)
        return a.values

    def result(self, patch: Patch) -> Array:
        if np.all(patch.count):
            return patch.values.copy()
        return np.where(patch.count, patch.values, np.nan)


class Min(_Extreme):
    """The least value of each pixel, in the data's dtype. NaN wins, and stands for no frames."""

    choose = np.minimum
    cuda_kernels = True


class Max(_Extreme):
    """The greatest value of each pixel, in the data's dtype. NaN wins, and stands for no frames."""

    choose = np.maximum
    cuda_kernels = True
