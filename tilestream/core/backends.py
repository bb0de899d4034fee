"""The array types that a tile's data can have, each named after its module."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilestream.core.errors import TilestreamError, import_extra
from tilestream.core.shapes import DType, Shape

BACKENDS = ("numpy", "scipy.sparse", "sparse", "cupy")
CUDA_BLOCK_BYTES = 48 * 1024
"""The longest bitshuffle block that fits any GPU's shared memory. The filter's default is 8 KiB."""


def accepted_backends(backend: str | Sequence[str]) -> tuple[str, ...]:
    """Check a consumer's choice of one backend, or of several in order of preference."""
    names = (backend,) if isinstance(backend, str) else tuple(backend)
    if not names or not set(names) <= set(BACKENDS):
        raise TilestreamError(f"backend={backend!r} is unknown. Choose from {BACKENDS}.")
    return names


def backend_of(data: Any) -> str:
    if isinstance(data, np.ndarray):
        return "numpy"
    if on_gpu(data):
        return "cupy"
    return "scipy.sparse" if type(data).__module__.startswith("scipy") else "sparse"


def on_gpu(data: Any) -> bool:
    return type(data).__module__ == "cupy" and type(data).__name__ == "ndarray"


def has_cuda_kernels(dtype: DType) -> bool:
    """Whether the built-in views and reductions take such pixels on a GPU."""
    return dtype.char in "fd" or (dtype.kind in "iu" and dtype.itemsize <= 4)


def array_module(data: Any) -> Any:
    """NumPy or CuPy, whichever keeps dense `data` where it is."""
    return cupy_module() if on_gpu(data) else np


def cupy_module() -> Any:
    return import_extra("cupy", "gpu", 'backend="cupy"')


def to_host(data: Any) -> Any:
    return data.get() if on_gpu(data) else data


def convert(data: Any, shape: Shape, accepted: Sequence[str]) -> Any:
    """Leave frames of `shape` as they are if that is accepted, else give the first choice.

    They go to a GPU only if there is no other choice, since this process may have none.
    """
    if (current := backend_of(data)) in accepted:
        return data
    if current == "cupy":
        return convert(data.get(), shape, accepted)
    if (wanted := next((name for name in accepted if name != "cupy"), None)) is None:
        return cupy_module().asarray(convert(data, shape, ("numpy",)))
    if wanted == "numpy":
        return data.toarray().reshape(shape) if current == "scipy.sparse" else data.todense()
    if wanted == "scipy.sparse":
        from scipy.sparse import csr_array

        return csr_array(data.reshape(shape[0], -1))
    return import_extra("sparse", "sparse", 'backend="sparse"').COO(data).reshape(shape)
