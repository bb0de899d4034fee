"""Arrays that start on a cache line, so that no vector load straddles two."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from tilestream.core.shapes import Array, Shape

_LINE = 64


def aligned(shape: Shape, dtype: DTypeLike = np.uint8) -> Array:
    memory: Array = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _LINE)


def copies(buffers: Sequence[Array]) -> list[Array]:
    """Of flat byte arrays, in one allocation: a big one takes huge pages, and so few faults."""
    starts = np.cumsum([0, *(len(each) + -len(each) % _LINE for each in buffers)]).tolist()
    memory = aligned((starts[-1],))
    made = [memory[at : at + len(each)] for at, each in zip(starts, buffers, strict=False)]
    for copy, each in zip(made, buffers, strict=True):
        copy[:] = each
    return made
