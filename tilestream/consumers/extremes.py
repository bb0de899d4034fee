"""The least and greatest value of each pixel."""

import numpy as np

from tilestream.consumers.per_pixel import Patch, PerPixel
from tilestream.consumers.pixels import flat_pixels, kernel_dtype, require_real
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, DType, Shape
from tilestream.kernels import paired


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
        return np.full(
            shape, highest if self.choose is np.minimum else lowest, kernel_dtype(self.dtype)
        )

    def update(self, patch: Patch, data: Array) -> None:
        from tilestream.kernels.pixelwise import keep_extremes

        greatest, extremes = self.choose is np.maximum, patch.values.reshape(-1)
        paired(keep_extremes, data)(flat_pixels(data), greatest, extremes)

    def combine(self, a: Patch, b: Patch) -> Array:
        self.choose(a.values, b.values, out=a.values)
        return a.values

    def result(self, patch: Patch) -> Array:
        values = patch.values.astype(self.dtype)
        return values if np.all(patch.count) else np.where(patch.count, values, np.nan)


class Min(_Extreme):
    """The least value of each pixel, in the data's dtype. NaN wins, and stands for no frames."""

    choose = np.minimum
    cuda_kernels = reads_in_place = True


class Max(_Extreme):
    """The greatest value of each pixel, in the data's dtype. NaN wins, and stands for no frames."""

    choose = np.maximum
    cuda_kernels = reads_in_place = True
