"""Results in HDF5. Users keep these files, so every release must read what any release wrote."""

import dataclasses
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tilestream.consumers.center_of_mass import CenterOfMassResult
from tilestream.consumers.histogram import HistogramResult
from tilestream.consumers.stats import StatsResult
from tilestream.consumers.writers.output import Output, PathLike
from tilestream.core.errors import SourceError, TilestreamError
from tilestream.core.tables import as_column, column_values
from tilestream.dataset.views import Dataset
from tilestream.readers.files import blaming
from tilestream.results.dims import Dim, Dims, is_name
from tilestream.results.labelled import Results, Told, derived, is_table, labelled, members

FORMAT_VERSION = 1
AXES, MISSING = "_axes", "_missing"
_VERSION, _PROVENANCE = "tilestream_results_version", "tilestream_provenance"
_KIND, _DIMS = "tilestream_kind", "tilestream_dims"
_CLASSES: dict[str, Any] = {
    "stats": StatsResult,
    "histogram": HistogramResult,
    "center_of_mass": CenterOfMassResult,
}


def save(
    path: PathLike,
    results: Any,
    dataset: Dataset | None = None,
    *,
    axes: Told = None,
    overwrite: bool = False,
) -> Path:
    """Write results, with their axes and provenance, to an HDF5 file that is complete or absent.

    Args:
        results: What `run` returned, or a dict of results and other arrays, numbers and text.
        dataset: What they were made from.
        axes: For arrays that no job returned, whether they begin with the "nav" or "sig" axes:
            one answer for all, or a dict by name. Otherwise they are saved with plain indices.
    """
    results = labelled(results, dataset, axes)
    output = Output(path, overwrite=overwrite, inputs=results.provenance.get("files", ()))
    write(output, results)
    return output.path


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if not is_name(name) or name in (AXES, MISSING):
            raise TilestreamError(
                f"A result cannot be saved as {name!r}. Give it a name without a slash, "
                f"other than {AXES} and {MISSING}."
            )


def write(output: Output, results: Results) -> None:
    check_names(results)
    # Through a Python file, a full disk is an OSError and not a crash on closing.
    with (
        output.writing() as draft,
        open(draft, "x+b") as stream,
        h5py.File(stream, "w", track_order=True) as file,
    ):
        file.attrs[_VERSION] = FORMAT_VERSION
        file.attrs[_PROVENANCE] = json.dumps(results.provenance, default=str)
        if results.missing is not None:
            file[MISSING] = results.missing
        for name, result in results.items():
            _write(file, name, result, results.dims)
            for path, values, dims in derived(name, result, results):
                _write(file, path, values, {path: dims})


def _write(file: Any, path: str, value: Any, dims: dict[str, Dims]) -> None:
    kind, parts = _group(value)
    if parts is None:
        kind, data = _stored(path, value)
        node = file.create_dataset(path, data=data)
        for index, dim in enumerate(dims.get(path, ())):
            node.dims[index].label = dim.name
            if dim.space or dim.calibrated:
                node.dims[index].attach_scale(_scale(file, dim))
    else:
        check_names(parts)
        node = file.create_group(path, track_order=True)
        for name, part in parts.items():
            _write(file, f"{path}/{name}", part, dims)
    node.attrs[_KIND] = kind
    if path in dims:
        node.attrs[_DIMS] = json.dumps([dataclasses.asdict(dim) for dim in dims[path]])


def _group(value: Any) -> tuple[str, dict[str, Any] | None]:
    """The kind of group that would hold it, and its members if it has any."""
    if is_table(value):
        return "table", {name: column_values(value[name]) for name in value.column_names}
    if value is None:
        return "none", {}
    kinds = {list: "list", tuple: "list"} | {each: name for name, each in _CLASSES.items()}
    return kinds.get(type(value), "dict"), members(value)


def _stored(path: str, value: Any) -> tuple[str, Any]:
    if isinstance(value, os.PathLike):
        return "path", os.fsencode(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return "integer", str(value)  # the exact sum of 64-bit pixels can be this large
    array = np.asarray(value)
    if array.dtype.kind in "biufc":
        return "array" if isinstance(value, np.ndarray) else "number", array
    if all(isinstance(item, str) for item in array.flat):
        return "text", array.astype(h5py.string_dtype())
    raise TilestreamError(
        f"The result {path!r} is a {type(value).__name__}, which cannot be saved. Use arrays, "
        "numbers, text and Arrow tables, or dataclasses, dicts and lists of them."
    )


def _scale(file: Any, dim: Dim) -> Any:
    if (path := f"{AXES}/{dim.name}") not in file:
        scale = file.create_dataset(path, data=dim.coordinates)
        scale.make_scale(dim.name)
        scale.attrs["units"] = dim.units
    return file[path]


def load(path: PathLike) -> Results:
    """What `save` or `tilestream run -o` wrote: a dict by name, with a `provenance` attribute.

    The built-in results come back as their own classes, and other dataclasses as dicts.
    """
    path, results = Path(path).expanduser(), Results()
    with blaming(path, "HDF5"), open(path, "rb") as stream, h5py.File(stream) as file:
        if _VERSION not in file.attrs:
            raise SourceError(f"{path} holds no saved results. To read frames, use ts.open.")
        if (version := file.attrs[_VERSION]) > FORMAT_VERSION:
            raise SourceError(
                f"{path} has results of format version {version}, but this release of tilestream "
                f"reads only up to version {FORMAT_VERSION}. Upgrade tilestream."
            )
        results.provenance = json.loads(file.attrs[_PROVENANCE])
        results.missing = file[MISSING][...] if MISSING in file else None
        names = [name for name in file if name not in (AXES, MISSING)]
        results.update({name: _read(file[name], results.dims) for name in names})
    return results


def _read(node: Any, dims: dict[str, Dims]) -> Any:
    kind = node.attrs.get(_KIND)
    if _DIMS in node.attrs:
        dims[node.name[1:]] = tuple(Dim(**dim) for dim in json.loads(node.attrs[_DIMS]))
    if isinstance(node, h5py.Dataset):
        match kind:
            case "path":
                return Path(os.fsdecode(node[()]))
            case "integer":
                return int(node[()])
            case "text":
                return node.asstr()[()]
            case "number":
                return node[()].item()
        return node[...]
    parts = {name: _read(member, dims) for name, member in node.items()}
    if kind in _CLASSES:
        return _CLASSES[kind](*(parts[field.name] for field in dataclasses.fields(_CLASSES[kind])))
    if kind == "table":
        return _table(parts)
    return None if kind == "none" else list(parts.values()) if kind == "list" else parts


def _table(columns: dict[str, Any]) -> Any:
    import pyarrow as pa

    return pa.table({name: as_column(values) for name, values in columns.items()})
