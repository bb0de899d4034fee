"""Frames in, frames out, on the device. The tables that they take are on the host."""

from typing import Any

import cupy
import numpy as np

from tilestream.core.shapes import Array, DType, Shape
from tilestream.kernels.cuda.launching import WARP, Kernel, resident

ROWS = 8

_zero_spans, _correct, _repair, _bin, _rescale = (
    Kernel("pixels", name) for name in ("zero_spans", "correct", "repair", "bin", "rescale")
)


def zero_spans(frames: Any, bounds: Array) -> None:
    spans = len(bounds) // 2
    threads = len(frames) * spans * WARP
    _zero_spans(("u1", "u1"), threads, frames, *frames.shape, resident(bounds), spans)


def correct_frames(data: Any, dark: Array, gain: Array, bad: Array, neighbours: Array) -> Any:
    out, types = cupy.empty(data.shape, dark.dtype), (data.dtype, dark.dtype)
    frames, width = len(data), dark.size
    threads = -(-frames // ROWS) * width
    _correct(types, threads, data, frames, width, resident(dark), resident(gain), out)
    tables = resident(bad), len(bad), resident(neighbours), neighbours.shape[1]
    _repair(types, frames * len(bad), out, frames, width, *tables)
    return out


def bin_frames(data: Any, factors: Shape, dtype: DType) -> Any:
    """For frames of one or two axes."""
    shape = [n // factor for n, factor in zip(data.shape[1:], factors, strict=True)]
    out = cupy.empty((len(data), *shape), dtype)
    _bin((data.dtype, dtype), out.size, data, out.size, shape[-1], *(1, *factors)[-2:], out)
    return out


def rescale_frames(data: Any, low: float, factor: float, dtype: DType) -> Any:
    out, info = cupy.empty(data.shape, dtype), np.iinfo(dtype)
    numbers = map(float, (low, factor, info.min, info.max))
    _rescale((data.dtype, dtype), out.size, data, out.size, *numbers, out)
    return out
