"""Flat-field correction on the device."""

from typing import Any

import cupy
import numpy as np

from tilestream.core.shapes import Array
from tilestream.kernels.cuda.launching import Kernel, resident

_normalize = Kernel("normalize", "normalize")


def normalize_frames(
    data: Any, dark: Array, span: Array, low: float, high: float, minus_log: bool
) -> Any:
    out = cupy.empty(data.shape, np.float32)
    _normalize(
        (data.dtype, out.dtype), out.size,
        data, out.size, dark.size, resident(dark), resident(span), np.float32(low),
        np.float32(high), minus_log, out,
    )  # fmt: skip
    return out
