"""A stand-in for the little of CuPy that tilestream calls, for tests only. It proves no hardware.

Kernels are the real CUDA sources, built by g++. Arrays are as strict as CuPy's: they do not mix
with NumPy's, and start as junk. Copies on a stream happen as late as its synchronisation allows.

A test sets the scene through the folder STANDIN_FOLDER, in which `scene.json` may give "cards",
"capacity" (bytes that can be had), "reported" (bytes said to be free) and "miscompile" (a
replacement to make in the sources).
"""

import numpy as np

from . import cuda
from .arrays import ndarray, wrapped
from .kernels import RawKernel

__all__ = ["RawKernel", "cuda", "ndarray"]


def empty(shape, dtype=float):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 0xA5
    return wrapped(array)


def zeros(shape, dtype=float):
    return wrapped(np.zeros(shape, dtype))


def asarray(a, dtype=None, order=None):
    if isinstance(a, ndarray):
        return a if dtype in (None, a.dtype) else a.astype(dtype)
    return wrapped(np.array(a, dtype, order=order or "K"))


def array(a, dtype=None, order="K"):
    return wrapped(np.array(a.get() if isinstance(a, ndarray) else a, dtype, order=order))


def ascontiguousarray(a):
    return a if a.flags.c_contiguous else a.copy()


class _Pool:
    def free_all_blocks(self):
        pass


get_default_memory_pool = _Pool
