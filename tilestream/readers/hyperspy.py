"""HyperSpy's layout, which is the same in HDF5 (.hspy) and Zarr (.zspy)."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilestream.core.meta import axis


def describe_signal(group: Any, ndim: int) -> tuple[int | None, dict[str, Any]]:
    """The `sig_dims`, where it is stated, and `metadata` of the array `group["data"]`."""
    stored = [group.get(f"axis-{index}") for index in range(ndim)]
    attributes = [{} if each is None else _plain(each.attrs) for each in stored]
    metadata: dict[str, Any] = {
        "axes": [
            axis(
                each.get("name", ""),
                each.get("scale", 1),
                each.get("offset", 0),
                each.get("units", ""),
            )
            for each in attributes
        ]
    }
    for name, path in (("title", "General"), ("signal_type", "Signal")):
        holder = group.get(f"metadata/{path}")
        if holder is not None and (value := _plain(holder.attrs).get(name)):
            metadata[name] = value
    for instrument in ("TEM", "SEM"):
        if (holder := group.get(f"metadata/Acquisition_instrument/{instrument}")) is not None:
            metadata["acquisition"] = _plain(holder.attrs)
    navigates = [bool(each.get("navigate")) for each in attributes]
    stated = all("navigate" in each for each in attributes)
    # A lone image or a map of scalars states no split that could be streamed.
    fits = 0 < sum(navigates) < ndim and navigates == sorted(navigates, reverse=True)
    return navigates.count(False) if stated and fits else None, metadata


def _plain(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers and texts. HyperSpy writes None as "_None_"."""
    found: dict[str, Any] = {}
    for name, stored in attributes.items():
        value = stored.item() if isinstance(stored, np.generic) else stored
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, str):
            if value != "_None_":
                found[name] = value
        elif isinstance(value, int | float) and math.isfinite(value):
            found[name] = value
    return found
