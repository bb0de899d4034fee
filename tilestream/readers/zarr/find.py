"""Which array in a Zarr store holds the frames, and what the store says about its axes."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from posixpath import dirname
from typing import Any

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Shape
from tilestream.readers.hyperspy import describe_signal
from tilestream.readers.zarr.store import Store

_NUMERIC = re.compile(r"[<>|=][buifc]\d+|bool|(u?int|float|complex)\d+")
_HYPERSPY = re.compile(r"(.*/)?Experiments/[^/]+/data")


def find_array(store: Store, key: str | None) -> tuple[str, list[str]]:
    """The array's path in the store, and the other arrays, if they had to be listed."""
    root = (key or "").strip("/")
    if ".." in root.split("/"):
        raise SourceError(f"{store.path}: key={key!r} leads out of the store. Open that path.")
    if store.metadata_name(root):
        return root, []
    arrays = {node: stored for node, stored in store.arrays().items() if _is_numeric(stored)}
    listed = {node: f"/{node} {tuple(stored['shape'])}" for node, stored in arrays.items()}
    inside = [node for node in arrays if node.startswith(f"{root}/") or not root]
    stacks = [node for node in inside if len(arrays[node]["shape"]) > 2]
    tables = [node for node in inside if len(arrays[node]["shape"]) == 2]
    candidates = [node for node in inside if _HYPERSPY.fullmatch(node)] or stacks or tables
    sizes = {node: math.prod(arrays[node]["shape"]) for node in candidates}
    most = max(sizes.values(), default=0)
    largest = [node for node in candidates if sizes[node] == most]
    if len(largest) == 1:
        return largest[0], [text for node, text in listed.items() if node != largest[0]]
    if not arrays:
        raise SourceError(f"{store.path} holds no numeric Zarr array. Check that it is a store.")
    problem = "several arrays that could be the frames" if largest else "no stack of frames"
    raise SourceError(
        f"{store.path} has {problem}{f' at key={key!r}' if key else ''}. Choose with key= from: "
        + ", ".join([listed[node] for node in largest or listed][:20])
    )


def _is_numeric(stored: Mapping[str, Any]) -> bool:
    return bool(_NUMERIC.fullmatch(str(stored.get("data_type") or stored.get("dtype"))))


def conventions(store: Store, node: str, shape: Shape) -> tuple[int | None, dict[str, Any]]:
    """The number of signal axes, if the store gives it, and the metadata."""
    if not _HYPERSPY.fullmatch(node):
        return None, {}
    return describe_signal(_Group(store, dirname(node)), len(shape))


@dataclass(frozen=True)
class _Group:
    """As much of a group as HyperSpy's conventions look at."""

    store: Store
    node: str

    @property
    def attrs(self) -> dict[str, Any]:
        return self.store.attributes(self.node)

    def get(self, path: str) -> "_Group | None":
        child = _Group(self.store, f"{self.node}/{path}")
        return child if child.attrs else None
