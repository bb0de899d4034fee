"""The array types that a tile's data can have, each named after its module."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilestream.core.errors import TilestreamError, import_extra
from tilestream.core.shapes import Shape

BACKENDS = ("numpy", "scipy.sparse", "sparse")


def accepted_backends(backend: str | Sequence[str]) -> tuple[str, ...]:
    """Check a consumer's choice of one backend, or of several in order of preference."""
    names = (backend,) if isinstance(backend, str) else tuple(backend)
    if not names or not set(names) <= set(BACKENDS):
        raise TilestreamError(f"backend={backend!r} is unknown. Choose from {BACKENDS}.")
    return names


def backend_of(data: Any) -> str:
    if isinstance(data, np.ndarray):
        return "numpy"
    return "scipy.sparse" if type(data).__module__.startswith("scipy") else "sparse"


def convert(data: Any, shape: Shape, accepted: Sequence[str]) -> Any:
    """Leave frames of `shape` as they are if that is accepted, else give the first choice."""
    current, wanted = backend_of(data), accepted[0]
    if current in accepted:
        return data
    if wanted == "numpy":
        return data.toarray().reshape(shape) if current == "scipy.sparse" else data.todense()
    if wanted == "scipy.sparse":
        from scipy.sparse import csr_array

        return csr_array(data.reshape(shape[0], -1))
    return import_extra("sparse", "sparse", 'backend="sparse"').COO(data).reshape(shape)
