"""Sums over neighbouring pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tilestream.core.backends import has_cuda_kernels
from tilestream.core.errors import SourceError
from tilestream.core.geometry import Edges
from tilestream.core.meta import Axis, axis
from tilestream.core.shapes import Array, Box, DType, Shape
from tilestream.kernels import paired
from tilestream.transforms.step import Step, moved_edges


@dataclass(frozen=True, kw_only=True, eq=False)
class Bin(Step):
    factors: Shape

    @classmethod
    def of(cls, sig_shape: Shape, dtype: DType, n: int | Sequence[int]) -> Self:
        factors = np.array(n if np.iterable(n) else [n] * len(sig_shape))
        if (
            factors.shape != (len(sig_shape),)
            or factors.dtype.kind not in "iu"
            or not ((factors >= 1) & (factors <= sig_shape)).all()
        ):
            raise SourceError(
                f"bin({n!r}) does not fit frames of shape {sig_shape}. Give a whole number from 1 "
                "to the frame's length, or one for each signal axis."
            )
        return cls(
            sig_shape=tuple((sig_shape // factors.astype(int)).tolist()),
            dtype=_sum_dtype(dtype, int(factors.prod())),
            factors=tuple(factors.tolist()),
        )

    def apply(self, data: Array, box: Box) -> Array:
        from tilestream.kernels.pixels import bin_frames

        binned = paired(bin_frames, data)(data, self.factors, self.dtype)
        if data.dtype.kind in "iu" and math.prod(self.factors) * _largest(data) >= 2**63:
            # No wider integer exists, so compare with sums that cannot wrap.
            unwrapped = bin_frames(data, self.factors, np.dtype(float))
            if not np.allclose(binned, unwrapped, atol=2**62):
                raise SourceError(f"{self} overflows {self.dtype}. Use astype(float) before it.")
        return binned

    def runs_on_gpu(self, dtype: DType) -> bool:
        return has_cuda_kernels(dtype) and len(self.factors) <= 2

    def input_box(self, box: Box) -> Box:
        return tuple(slice(s.start * n, s.stop * n) for s, n in zip(box, self.factors, strict=True))

    def edges(self, edges: tuple[Edges, ...]) -> tuple[Edges, ...]:
        return tuple(
            moved_edges(old, 0, factor, length)
            for old, factor, length in zip(edges, self.factors, self.sig_shape, strict=True)
        )

    def axes(self, axes: list[Axis]) -> list[Axis]:
        return [
            axis(a["name"], a["scale"] * n, a["offset"] + a["scale"] * (n - 1) / 2, a["units"])
            for a, n in zip(axes, self.factors, strict=True)
        ]

    def __str__(self) -> str:
        return f"bin({', '.join(map(str, self.factors))})"


def _sum_dtype(dtype: DType, terms: int) -> DType:
    if dtype.kind in "fc":
        return np.result_type(dtype, np.float32)
    bits = (1 if dtype.kind == "b" else 8 * dtype.itemsize) + (terms - 1).bit_length()
    size = next((size for size in (1, 2, 4) if 8 * size >= bits), 8)
    return np.dtype(f"{'i' if dtype.kind == 'i' else 'u'}{size}")


def _largest(data: Array) -> int:
    """A bound on the pixels' magnitude, looked up only where the dtype gives no useful one."""
    return max(int(data.max()), -int(data.min())) if data.itemsize == 8 else 2**32
