"""Choosing how to read a dataset that holds its own pixels."""

import math
import os
from typing import Any

import h5py
import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import DType, Shape
from tilestream.readers.codecs import parse_filters
from tilestream.readers.codecs.bitshuffle import Bitshuffle
from tilestream.readers.codecs.blosc import Blosc
from tilestream.readers.codecs.decoder import Encoding
from tilestream.readers.codecs.lz4 import LZ4
from tilestream.readers.codecs.swap import Swap
from tilestream.readers.files import Stamp
from tilestream.readers.hdf5.access import Node, text
from tilestream.readers.hdf5.direct import DirectSource, Holder
from tilestream.readers.hdf5.grid import MAX_FRAMES, check_count, unwritten_frames
from tilestream.readers.hdf5.index import ALL_SKIPPED, MAX_FILTERS, chunk_table, raw_edges
from tilestream.readers.hdf5.library import LibrarySource, register_filters
from tilestream.readers.ranges import array_source
from tilestream.readers.source import Source

MAX_CHUNK_BYTES = 2**34


def native(dtype: DType) -> DType:
    """In native byte order, and without h5py's notes on enumerations."""
    return np.dtype(dtype.char) if dtype.kind in "buifc" else dtype


def through_library(
    node: Node, shape: Shape, sig_dims: int, codec: str, **fields: Any
) -> LibrarySource:
    fields.setdefault("unit", (1,) * (len(shape) - sig_dims) + shape[-sig_dims:])
    return LibrarySource(
        name=str(node),
        shape=shape,
        sig_dims=sig_dims,
        dtype=native(node.item.dtype),
        file=node.file,
        key=node.key,
        storage={"codec": codec, "direct": False},
        **fields,
    )


def describe_stored(node: Node, sig_dims: int, frames_last: bool = False) -> Source:
    """With `frames_last`, the dataset's last axis becomes the first."""
    dataset = node.item
    shape, properties = dataset.shape or (), dataset.id.get_create_plist()
    if frames_last:
        shape = _last_first(shape)
    # This one is always right, and checks the shape and dtype.
    general = through_library(node, shape, sig_dims, "none", frames_last=frames_last)
    # HDF5 also has numbers with padding bits, or floats of its own, which it converts.
    plain = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)
    if properties.get_layout() == h5py.h5d.CHUNKED:
        return _chunked(node, properties, general, plain)
    if properties.get_external_count():
        others = _external_files(node)
        raw = tuple(other.path for other in others)
        return through_library(node, shape, sig_dims, "none", others=others, files=raw)
    if not dataset.id.get_storage_size():
        check_count(str(node), general.frame_count, MAX_FRAMES, "frames")
        blank = np.ones(general.frame_count, np.bool_)
        return through_library(node, shape, sig_dims, "none", blank=blank, frames_last=frames_last)
    offset = dataset.id.get_offset()
    if offset is None or frames_last or not plain:
        return general
    storage = {"codec": "none", "direct": True}
    dtype = np.dtype(dataset.dtype.str)
    return array_source(node.file, offset, shape, dtype, sig_dims, name=str(node), storage=storage)


def _chunked(node: Node, properties: Any, general: LibrarySource, plain: bool) -> Source:
    dataset, shape, dtype = node.item, general.shape, general.dtype
    stored_chunk = chunk = properties.get_chunk()
    check_count(str(node), math.prod(chunk) * dtype.itemsize, MAX_CHUNK_BYTES, "bytes a chunk")
    filters = [properties.get_filter(index) for index in range(properties.get_nfilters())]
    pipeline = [(number, values) for number, _, values, _ in filters]
    codecs = parse_filters(pipeline)
    if codecs is None:
        _check_available(node, filters)
    table, located = chunk_table(node, dataset.shape, chunk)
    partial_axes = [a for a, step in enumerate(chunk) if dataset.shape[a] % step]
    edges_raw = bool(filters and partial_axes) and raw_edges(properties)
    for axis in partial_axes if edges_raw else ():
        np.moveaxis(table, axis, 0)[-1, ..., 2] = ALL_SKIPPED
    if general.frames_last:
        table, chunk = np.moveaxis(table, -2, 0), _last_first(chunk)
    fields: dict[str, Any] = {
        "chunks": tuple(map(min, chunk, shape)),
        "blank": unwritten_frames(str(node), table[..., 1] > 0, general.nav_shape, chunk),
        "frames_last": general.frames_last,
    }
    names = [text(name).split(";")[0] or f"filter {number}" for number, _, _, name in filters]
    codec = "+".join(map(str, codecs or names)) or "none"
    transposed = general.frames_last and stored_chunk[-1] > 1
    if codecs is None or len(codecs) > MAX_FILTERS or not plain or transposed:
        if not edges_raw:
            fields["guard"] = _guard(pipeline, math.prod(chunk) * dtype.itemsize)
        return through_library(node, shape, general.sig_dims, codec, unit=chunk, **fields)
    if not dataset.dtype.isnative:
        codecs = (Swap(dtype.itemsize // (2 if dtype.kind == "c" else 1)), *codecs)
        table[..., 2] <<= 1
    return DirectSource(
        name=general.name,
        shape=shape,
        sig_dims=general.sig_dims,
        dtype=dtype,
        storage={"codec": codec, "direct": True},
        holders=(Holder(node.file, node.key),),
        firsts=np.zeros(1, np.int64),
        encoding=Encoding(chunk, dtype, codecs, fill_value(dataset, properties).tobytes()),
        table=table.reshape(-1, 3),
        located=located,
        **fields,
    )


def _guard(pipeline: list[tuple[int, tuple[int, ...]]], chunk_bytes: int) -> Encoding | None:
    tails = (parse_filters(pipeline[start:]) for start in range(len(pipeline)))
    known = next(filter(None, tails), ())
    if not any(isinstance(codec, Bitshuffle | Blosc | LZ4) for codec in known):
        return None
    # The filters before these may add to the chunk.
    return Encoding((2 * chunk_bytes + 4096,), np.dtype(np.uint8), known, b"")


def fill_value(dataset: Any, properties: Any) -> Any:
    """What gaps hold, as an array without axes: 0 unless the file says."""
    value = np.zeros(1, dataset.dtype)
    if properties.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED:
        properties.get_fill_value(value)
    return value.astype(native(dataset.dtype)).reshape(())


def _last_first(shape: Shape) -> Shape:
    return (shape[-1], *shape[:-1])


def _check_available(node: Node, filters: list[Any]) -> None:
    register_filters()
    for number, _, _, name in filters:
        if not h5py.h5z.filter_avail(number):
            raise SourceError(
                f"{node} is encoded with the unknown HDF5 filter {number} "
                f"({text(name) or 'unnamed'}). Install its plugin and name its folder in "
                "HDF5_PLUGIN_PATH, on every machine that reads the file."
            )


def _external_files(node: Node) -> tuple[Stamp, ...]:
    """The raw files that hold the pixels. HDF5 would read zeros past their ends."""
    stamps, left = [], node.item.nbytes
    for name, offset, size in node.item.external:
        stamps.append(Stamp.of(os.path.join(os.path.dirname(node.file.path), name)))
        size = min(size, left)
        if size and stamps[-1].size < offset + size:
            raise SourceError(
                f"{stamps[-1].path} is cut short: {node} needs {offset + size} bytes of it, but "
                f"it has {stamps[-1].size}. Copy the file again."
            )
        left -= size
    return tuple(stamps)
