"""LiberTEM's raw CSR: three flat files, named by a TOML file."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, DType, Frames
from tilestream.readers.fetch import Fetcher
from tilestream.readers.files import Stamp, read_sidecar
from tilestream.readers.source import Read, Source
from tilestream.readers.sparse import check_rows, take_rows, whole_frames

_COLUMNS = ("indptr", "indices", "data")
_KEYS = ("nav_shape", "sig_shape", *(f"{c}_{what}" for c in _COLUMNS for what in ("file", "dtype")))


class Column(NamedTuple):
    file: Stamp
    dtype: DType

    @property
    def length(self) -> int:
        return self.file.size // self.dtype.itemsize

    def fetch(self, fetcher: Fetcher, start: int, stop: int) -> Array:
        size = self.dtype.itemsize
        return fetcher.fetch(self.file, int(start) * size, int(stop) * size).view(self.dtype)


@dataclass(frozen=True, kw_only=True, eq=False)
class RawCSRSource(Source):
    indptr: Column
    indices: Column
    values: Column

    @contextmanager
    def reading(self) -> Iterator[Read]:
        with Fetcher() as indptr, Fetcher() as indices, Fetcher() as values:

            def read(frames: Frames, sig: Box) -> Any:
                first = frames.min()
                edges = self.indptr.fetch(indptr, first, frames.max() + 2)
                starts, stops = (edges[frames - first + end].astype(np.int64) for end in (0, 1))
                check_rows(self, starts, stops, self.values.length)
                low, high = starts.min(), stops.max()
                entries = (
                    self.indices.fetch(indices, low, high),
                    self.values.fetch(values, low, high),
                )
                return take_rows(self, starts - low, stops - low, *entries, sig)

            yield read


def open_source(path: Path) -> Source:
    description = tomllib.loads(read_sidecar(path).decode("utf-8-sig"))
    params = description.get("params", {})
    if str(params.get("filetype")).lower() != "raw_csr":
        raise SourceError(f'{path} does not say filetype = "raw_csr" under [params]. Check it.')
    table = description.get(params["filetype"], {})
    if absent := [key for key in _KEYS if not (params | table).get(key)]:
        raise SourceError(f"{path} gives no {' and no '.join(absent)}. Complete it.")
    indptr, indices, values = columns = [
        Column(Stamp.of(path.parent / table[f"{name}_file"]), np.dtype(table[f"{name}_dtype"]))
        for name in _COLUMNS
    ]
    if {indptr.dtype.kind, indices.dtype.kind} - {"i", "u"} or values.dtype.char == "e":
        raise SourceError(f"{path} must give integer indices, and values other than float16.")
    nav_shape, sig_shape = (tuple(map(int, params[name])) for name in ("nav_shape", "sig_shape"))
    frames = indptr.length - 1
    source = RawCSRSource(
        name=str(path),
        shape=(frames, *sig_shape),
        sig_dims=len(sig_shape),
        dtype=values.dtype.newbyteorder("="),
        files=(str(path), *(column.file.path for column in columns)),
        chunks=whole_frames((frames, *sig_shape), len(sig_shape)),
        storage={"format": "raw_csr"},
        scan_shape=nav_shape,
        indptr=indptr,
        indices=indices,
        values=values,
    )
    with Fetcher() as fetcher:
        entries = int(indptr.fetch(fetcher, frames, frames + 1)[0])
    for column, length in zip(columns, (frames + 1, entries, entries), strict=True):
        if column.file.size != length * column.dtype.itemsize:
            raise SourceError(
                f"{column.file.path} has {column.file.size} bytes, but {indptr.file.path} calls "
                f"for {length} values of {column.dtype}. One is cut short, or {path} is wrong."
            )
    return source
