"""A range of values spread over an integer dtype."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tilestream.core.backends import has_cuda_kernels
from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, DType, Shape
from tilestream.kernels import paired
from tilestream.transforms.step import Step


@dataclass(frozen=True, kw_only=True, eq=False)
class Rescale(Step):
    low: float
    high: float

    @classmethod
    def of(cls, sig_shape: Shape, source: DType, limits: Any, dtype: DType) -> Self:
        if source.kind == "c" or dtype.kind not in "iu" or dtype.itemsize > 4:
            raise SourceError(
                f"rescale takes real values to integers of up to 32 bits, not {source} to {dtype}."
            )
        try:
            is_stats = hasattr(limits, "nonfinite")
            low, high = map(float, (limits.min, limits.max) if is_stats else limits)
        except (TypeError, ValueError):
            low = high = math.nan
        if not (math.isfinite(high - low) and low <= high):
            raise SourceError(
                f"rescale needs the result of Stats, or a finite (low, high), but got {limits!r}."
            )
        return cls(sig_shape=sig_shape, dtype=dtype, low=low, high=high)

    def apply(self, data: Array, box: Box) -> Array:
        from tilestream.kernels.pixels import rescale_frames

        info = np.iinfo(self.dtype)
        factor = (info.max - info.min) / (self.high - self.low) if self.high > self.low else 0.0
        return paired(rescale_frames, data)(data, self.low, factor, self.dtype)

    def runs_on_gpu(self, dtype: DType) -> bool:
        return has_cuda_kernels(dtype)

    def __str__(self) -> str:
        return f"rescale(({self.low!r}, {self.high!r}), {self.dtype})"
