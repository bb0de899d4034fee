"""Results together with the axes of each of their arrays, and where they came from."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, TypeAlias

import numpy as np

from tilestream.consumers.base import Sink
from tilestream.consumers.center_of_mass import CenterOfMassResult
from tilestream.core.errors import TilestreamError
from tilestream.core.meta import Meta
from tilestream.core.origins import origin_of
from tilestream.core.shapes import Array
from tilestream.dataset.views import Dataset
from tilestream.results.dims import Dim, Dims, Space, dataset_dims, own_dims, space_of

Told: TypeAlias = Space | Sink | Mapping[Any, Space | Sink] | None
"""What the caller says of results that no job made: "nav", "sig" or their consumer, by name."""


class Results(dict[str, Any]):
    """Results by name, as `load` gives them. They plot and convert with no dataset at hand."""

    def __init__(self) -> None:
        self.dims: dict[str, Dims] = {}
        """By path, such as "com/shift". For a table: the scan that its `frame` column counts."""
        self.provenance: dict[str, Any] = {}
        self.missing: Array | None = None
        """For each position, flat, whether it was blank or unselected. None if none was."""


def labelled(results: Any, dataset: Dataset | None = None, axes: Told = None) -> Results:
    """Axes come from each result's consumer. A shape is only ever checked against them."""
    if dataset is not None and not isinstance(dataset, Dataset):
        raise TilestreamError(f"The dataset must come from ts.open, but is {dataset!r}.")
    out, given_meta = Results(), dataset.meta if dataset else None
    out.provenance = {"version": version("tilestream"), "created": _now(), "consumers": {}}
    if isinstance(results, Results):
        out.provenance, out.missing = out.provenance | deepcopy(results.provenance), results.missing
    named = results if isinstance(results, Mapping) else {None: results}
    for key, result in named.items():
        consumer, meta = origin_of(result) or (None, given_meta)
        told = axes.get(key) if isinstance(axes, Mapping) else axes
        if isinstance(told, Sink):
            consumer, told = told, None
        kind = type(consumer).__name__ if consumer else None
        name = snake_case(kind or "result") if key is None else str(key)
        space = told or (space_of(consumer) if consumer else None)
        if name in out:
            raise TilestreamError(f"Two results are both called {name!r}. Rename one.")
        if space not in (None, "nav", "sig") or (space and not meta):
            raise TilestreamError(f'The axes of {name!r} must be "nav" or "sig", with a dataset.')
        shared = dataset_dims(meta, space) if meta else ()
        out[name] = result
        if isinstance(results, Results) and (kept := _kept_dims(name, result, results)):
            out.dims |= kept
            continue
        for path, value in leaves(name, result):
            if is_table(value):
                out.dims[path] = shared
            elif isinstance(value, np.ndarray):
                fits = value.shape[: len(shared)] == tuple(dim.size for dim in shared)
                if not fits and told and value is result:
                    raise TilestreamError(
                        f"{name!r} has shape {value.shape}, which does not begin with the "
                        f"dataset's {space}_shape. Give the dataset that it was made from."
                    )
                first = shared if fits else ()
                out.dims[path] = first + own_dims(consumer, value.shape[len(first) :], meta)
        if kind:
            out.provenance["consumers"][name] = kind
        if meta and "source" not in out.provenance:
            out.provenance |= _provenance(meta)
            out.missing = meta.missing
    _separate_names(out)
    return out


def members(result: Any) -> dict[str, Any] | None:
    """The named parts of a dataclass, dict, tuple or list. None for anything else."""
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        return {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    if isinstance(result, Mapping):
        return {str(key): value for key, value in result.items()}
    if isinstance(result, tuple | list):
        names = getattr(result, "_fields", map(str, range(len(result))))
        return dict(zip(names, result, strict=True))
    return None


def leaves(path: str, result: Any) -> Iterator[tuple[str, Any]]:
    parts = members(result)
    if parts is None:
        yield path, result
    for name, part in (parts or {}).items():
        yield from leaves(f"{path}/{name}", part)


def derived(name: str, result: Any, results: Results) -> Iterator[tuple[str, Any, Dims]]:
    """What a result computes on demand, and a reader with no tilestream could not."""
    if isinstance(result, CenterOfMassResult) and result.phase is not None:
        yield f"{name}/phase", result.phase, results.dims[f"{name}/magnitude"]


def is_table(value: Any) -> bool:
    return type(value).__module__.startswith("pyarrow") and type(value).__name__ == "Table"


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _kept_dims(name: str, result: Any, results: Results) -> dict[str, Dims]:
    """The axes that were loaded with a result, unless it has since been given other shapes."""
    kept = {}
    for path, value in leaves(name, result):
        dims = results.dims.get(path)
        if isinstance(value, np.ndarray) and value.shape != tuple(dim.size for dim in dims or ()):
            return {}
        if dims is not None:
            kept[path] = dims
    return kept


def _separate_names(results: Results) -> None:
    """Make each name stand for one axis, and for no result, as xarray and HDF5 need."""
    taken: dict[str, Dim] = {}

    def unique(dim: Dim, path: str) -> Dim:
        prefix = "axis" if dim.space else path.replace("/", "_")
        while dim.name in results or taken.setdefault(dim.name, dim) != dim:
            dim = dataclasses.replace(dim, name=f"{prefix}_{dim.name}")
        return dim

    for path, dims in results.dims.items():
        results.dims[path] = tuple(unique(dim, path) for dim in dims)


def _provenance(meta: Meta) -> dict[str, Any]:
    return {
        "source": meta.source,
        "files": list(meta.files),
        "views": list(meta.views),
        "nav_shape": [int(length) for length in meta.nav_shape],
        "sig_shape": [int(length) for length in meta.sig_shape],
        "dtype": meta.dtype.name,
        "frame_count": int(meta.frame_count),
        "metadata": dict(meta.metadata),
    }


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
