"""Projections as transmission, or as attenuation."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tilestream.core.backends import has_cuda_kernels
from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, DType
from tilestream.kernels import paired
from tilestream.transforms.correct import Tabled

EPSILON = 1e-7
"""The least that flat - dark counts as, and the least transmission whose logarithm is taken."""
_FLOAT = np.finfo(np.float32)


@dataclass(frozen=True, kw_only=True, eq=False)
class Normalize(Tabled):
    dark: Array
    span: Array
    minus_log: bool
    clip: tuple[float, float] | None

    @classmethod
    def of(
        cls,
        source: DType,
        dark: Array,
        flat: Array | None,
        minus_log: bool,
        clip: tuple[float, float] | None,
    ) -> Self:
        """From the mean frames. Without a flat, it only subtracts the dark."""
        if np.result_type(source, dark, 0 if flat is None else flat).kind == "c":
            raise SourceError("normalize takes intensities, not complex values.")
        with np.errstate(all="ignore"):  # the kernel deals with what is not finite
            dark = dark.astype(np.float32)
            span = np.ones_like(dark) if flat is None else flat.astype(np.float32) - dark
        if not (span > 0).any():
            raise SourceError(
                "No pixel is brighter in the flats than in the darks, so they are empty or "
                "swapped. Give the right ones to tomo.open, as flats= and darks=."
            )
        return cls(
            sig_shape=dark.shape,
            dtype=np.dtype(np.float32),
            dark=dark,
            span=np.maximum(span, np.float32(EPSILON)),
            minus_log=bool(minus_log),
            clip=None if clip is None else _checked(clip, minus_log),
        )

    def make_tables(self, box: Box) -> tuple[Array, Array]:
        return self.dark[box].flatten(), self.span[box].flatten()

    def apply(self, data: Array, box: Box) -> Array:
        from tilestream.kernels.normalize import normalize_frames

        limits = self.clip or (EPSILON if self.minus_log else -np.inf, np.inf)
        low, high = np.clip(limits, _FLOAT.min, _FLOAT.max)
        dark, span = self.tables(box)
        return paired(normalize_frames, data)(data, dark, span, low, high, self.minus_log)

    def runs_on_gpu(self, dtype: DType) -> bool:
        return has_cuda_kernels(dtype)

    def __str__(self) -> str:
        return f"normalize(minus_log={self.minus_log}{f', clip={self.clip}' if self.clip else ''})"


def _checked(clip: tuple[float, float], minus_log: bool) -> tuple[float, float]:
    try:
        low, high = map(float, clip)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high or (minus_log and low < _FLOAT.tiny):
        raise SourceError(
            f"clip={clip!r} must be the lowest and the highest transmission, such as (0.001, 2). "
            "With minus_log, both are above 0."
        )
    return low, high
