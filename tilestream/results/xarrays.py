"""Results as xarray objects."""

import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilestream.consumers.histogram import HistogramResult
from tilestream.core.errors import TilestreamError, import_extra
from tilestream.core.tables import column_values
from tilestream.dataset.views import Dataset
from tilestream.results.dims import Dim, Dims
from tilestream.results.labelled import Results, Told, derived, is_table, labelled, leaves


def to_xarray(results: Any, dataset: Dataset | None = None, *, axes: Told = None) -> Any:
    """An `xarray.Dataset` with calibrated coordinates, or a `DataArray` for one bare array.

    The parts of a result are variables such as `stats_sum`. Arguments are those of `save`.
    """
    xarray = import_extra("xarray", "xarray", "to_xarray")
    named, variables, coordinates = labelled(results, dataset, axes), {}, {}
    for name, result in named.items():
        for path, values, dims in _variables(name, result, named):
            if (variable := path.replace("/", "_")) in variables:
                raise TilestreamError(f"Two results would both be called {variable}. Rename one.")
            variables[variable] = [dim.name for dim in dims], values
            for dim in dims:
                if dim.space or dim.calibrated:
                    units = {"units": dim.units} if dim.units else {}
                    coordinates[dim.name] = dim.name, dim.coordinates, units
        if isinstance(result, HistogramResult):
            bins = named.dims[f"{name}/counts"][0].name
            coordinates[bins] = bins, result.edges[:-1] / 2 + result.edges[1:] / 2, {}
    attrs = {"tilestream_provenance": json.dumps(named.provenance, default=str)}
    converted = xarray.Dataset(variables, coordinates, attrs)
    if not isinstance(results, np.ndarray):
        return converted
    return converted[next(iter(named))].assign_attrs(attrs)


def _variables(name: str, result: Any, named: Results) -> Iterator[tuple[str, Any, Dims]]:
    for path, value in leaves(name, result):
        if is_table(value):
            stem = path.replace("/", "_")
            for column in value.column_names:
                values = column_values(value[column])
                names = [f"{stem}_row", *(f"{stem}_{column}_{i}" for i in range(values.ndim - 1))]
                yield f"{path}/{column}", values, tuple(map(Dim, names, values.shape))
        elif value is not None:
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            yield path, value, named.dims.get(path, ())
    yield from derived(name, result, named)
