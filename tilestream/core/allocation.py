"""Arrays that start on a cache line, so that no vector load straddles two."""

import math

import numpy as np
from numpy.typing import DTypeLike

from tilestream.core.shapes import Array, Shape

_LINE = 64


def aligned(shape: Shape, dtype: DTypeLike = np.uint8) -> Array:
    memory: Array = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _LINE)
