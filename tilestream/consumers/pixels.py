"""What the built-ins share: tiles as kernels take them, and the types that hold their sums."""

from collections.abc import Callable

import numpy as np

from tilestream.core.backends import on_gpu
from tilestream.core.errors import JobError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, DType

DENSE_OR_SPARSE = ("numpy", "scipy.sparse")


def kernel_dtype(dtype: DType) -> DType:
    """The dtype in which kernels see pixels. They know no bool, float16 or complex."""
    return np.dtype({"?": "B", "e": "f", "F": "f", "D": "d"}.get(dtype.char, dtype.char))


def flat_pixels(data: Array) -> Array:
    """Frames as the rows of a read-only array, so that each dtype compiles a kernel once.

    Frames that lie apart, or in the other byte order, stay so.
    """
    if on_gpu(data):
        return data.reshape(len(data), -1)
    dtype = kernel_dtype(data.dtype)
    as_stored = dtype.char == data.dtype.char and data.flags.aligned and data[:1].flags.c_contiguous
    pixels = (data if as_stored else np.ascontiguousarray(data, dtype)).reshape(len(data), -1)
    pixels.flags.writeable = False
    return pixels


def by_parts(linear: Callable[[Array], Array], data: Array) -> Array:
    """Apply a linear function of real, flat pixels to frames that may be complex."""
    if data.dtype.kind != "c":
        return linear(flat_pixels(data))
    parts = [linear(flat_pixels(part)) for part in (data.real, data.imag)]
    return np.stack(parts, axis=-1).view(np.complex128)[..., 0]


def wide_dtype(dtype: DType) -> DType:
    """The widest type of the same kind: int64, uint64, float64 or complex128."""
    return np.dtype({"b": "u8", "u": "u8", "i": "i8", "f": "f8", "c": "c16"}[dtype.kind])


def float_dtype(*dtypes: DType) -> DType:
    return np.dtype(np.complex128 if any(dtype.kind == "c" for dtype in dtypes) else np.float64)


NARROW_TERMS = 2**16
"""How many values `narrow_dtype` can add up."""


def narrow_dtype(dtype: DType) -> DType:
    """The cheapest type in which `NARROW_TERMS` values add up as well as they do in float64."""
    if dtype.kind in "biu" and dtype.itemsize <= 4:
        return np.dtype(f"{wide_dtype(dtype).kind}{8 if dtype.itemsize == 4 else 4}")
    return float_dtype(dtype)


def require_real(consumer: object, meta: Meta) -> None:
    if meta.dtype.kind == "c":
        raise JobError(
            f"{type(consumer).__name__} needs real pixels, but these are {meta.dtype}. "
            "Take their magnitude first, with dataset.map(numpy.abs)."
        )
