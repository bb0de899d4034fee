import gc
import weakref

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from . import cuda, scene


def wrapped(value):
    """What NumPy made, as an array on the device. New memory counts against its capacity."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    owner = value = np.asarray(value)
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    if id(owner) not in _sizes:
        if not _fits(owner.nbytes):
            gc.collect()  # as CuPy's pool does before it gives up
        if not _fits(owner.nbytes):
            raise cuda.memory.OutOfMemoryError(f"Out of memory allocating {owner.nbytes} bytes")
        _sizes[id(owner)] = owner.nbytes
        weakref.finalize(owner, _sizes.pop, id(owner))
    return ndarray(value)


_sizes = {}


def _fits(size):
    return size <= 4096 or sum(_sizes.copy().values()) + size <= scene.setting("capacity", 2**40)


def _bare(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(map(_bare, value))
    return value.host if isinstance(value, ndarray) else value


def _forwarded(name):
    def method(self, *args, **options):
        return wrapped(getattr(self.host, name)(*_bare(args), **options))

    return method


class ndarray(NDArrayOperatorsMixin):
    __module__ = "cupy"

    def __init__(self, host):
        self.host = host

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "size", "ndim", "nbytes", "itemsize", "flags"):
            raise AttributeError(name)
        return getattr(self.host, name)

    astype, copy, max, min, reshape, sum, view, __getitem__, __setitem__ = map(
        _forwarded,
        ["astype", "copy", "max", "min", "reshape", "sum", "view", "__getitem__", "__setitem__"],
    )

    def __len__(self):
        return len(self.host)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        options = {name: _bare(value) for name, value in options.items()}
        return wrapped(getattr(ufunc, method)(*_bare(inputs), **options))

    def __array_function__(self, function, types, args, options):
        if function not in (np.concatenate, np.flatnonzero):
            return NotImplemented
        return wrapped(function(*_bare(args), **options))

    def __reduce__(self):
        return wrapped, (self.get(),)

    def get(self):
        scene.log(downloaded=self.nbytes)
        return self.host.copy()

    def set(self, arr, stream):
        assert (arr.dtype, arr.shape) == (self.dtype, self.shape)
        assert self.flags.c_contiguous
        scene.log(uploaded=self.nbytes, card=cuda.runtime.getDevice())
        stream.queue.append(lambda: np.copyto(self.host, arr))
