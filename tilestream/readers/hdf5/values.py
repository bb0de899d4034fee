"""Small values beside the pixels. One that is absent, broken or of another kind is None."""

import math
from typing import Any

import h5py
import numpy as np

from tilestream.core.shapes import Array
from tilestream.readers.hdf5.access import Node

MAX_VALUES = 2**26
_UNREADABLE = (OSError, RuntimeError, KeyError, TypeError, ValueError)


def plain(value: Any) -> Any:
    """A number, a text or a list of these. An array of one is its element."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.ravel().tolist()
    if isinstance(value, list):
        return [plain(each) for each in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    usable = isinstance(value, str) or (isinstance(value, int | float) and math.isfinite(value))
    return value if usable else None


def attribute(node: Node | None, name: str) -> Any:
    try:
        return plain(node.item.attrs[name]) if node and _has(node, name) else None
    except _UNREADABLE:
        return None


def _has(node: Node, name: str) -> bool:
    return node.item is not None and bool(h5py.h5a.exists(node.item.id, name.encode()))


def array(node: Node | None, limit: int = MAX_VALUES) -> Array | None:
    if not node or not node.is_dataset or not 0 < (node.item.size or 0) <= limit:
        return None
    try:
        return np.asarray(node.item[()])
    except _UNREADABLE:
        return None


def scalar(node: Node | None) -> Any:
    return plain(array(node, limit=1))
