"""The one way in which CUDA kernels are compiled and launched."""

import weakref
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tilestream.core.shapes import Array, DType

WARP, THREADS = 32, 256

_C_TYPES = {
    "u1": "unsigned char",
    "i1": "signed char",
    "u2": "unsigned short",
    "i2": "short",
    "u4": "unsigned int",
    "i4": "int",
    "u8": "unsigned long long",
    "i8": "long long",
    "f4": "float",
    "f8": "double",
}


def source(file: str, pixel: DTypeLike, result: DTypeLike) -> str:
    """All that is compiled for one file and pair of types. It includes no header."""
    pixel_type, result_type = (_C_TYPES[np.dtype(each).str[1:]] for each in (pixel, result))
    texts = [(files(__package__) / f"{name}.cu").read_text() for name in ("common", file)]
    return "\n".join([f"using Pixel = {pixel_type};", f"using Result = {result_type};", *texts])


class Kernel:
    """It runs on the current stream, and is compiled on first use into CuPy's cache on disk."""

    def __init__(self, file: str, name: str, block: int = THREADS) -> None:
        self._file, self._name, self._block = file, name, block

    def __call__(
        self, types: tuple[DTypeLike, DTypeLike], threads: int, *arguments: Any, shared: int = 0
    ) -> None:
        """Start at least `threads` threads. `types` are its `Pixel` and `Result`."""
        if threads:
            compiled = _compiled(self._file, self._name, *(np.dtype(t) for t in types))
            grid = (-(-threads // self._block),)
            compiled(grid, (self._block,), tuple(map(_argument, arguments)), shared_mem=shared)


@cache
def _compiled(file: str, name: str, pixel: DType, result: DType) -> Any:
    import cupy

    return cupy.RawKernel(source(file, pixel, result), name)


def _argument(value: Any) -> Any:
    """CuPy passes on whatever it is given, unchecked."""
    if isinstance(value, int | np.integer):
        return np.int64(value)
    if isinstance(value, float | np.floating):
        return np.float64(value)
    assert value is None or value.flags.c_contiguous
    return value


_copies: dict[tuple[int, int], Any] = {}


def resident(table: Array) -> Any:
    """A copy on the device of an array that never changes, kept for as long as that lives."""
    import cupy

    key = id(table), cupy.cuda.runtime.getDevice()
    if key not in _copies:
        _copies[key] = cupy.asarray(table, order="C")
        weakref.finalize(table, _copies.pop, key)
    return _copies[key]
