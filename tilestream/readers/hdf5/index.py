"""Where a dataset's chunks are."""

import ctypes
import itertools
import math
import os
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Shape, grid_shape
from tilestream.readers.hdf5 import btree
from tilestream.readers.hdf5.access import Node
from tilestream.readers.hdf5.direct import UNLOCATED
from tilestream.readers.hdf5.grid import MAX_CHUNKS, check_count
from tilestream.readers.hdf5.library import stored_chunk

MAX_FILTERS = 7
ALL_SKIPPED = 2**MAX_FILTERS - 1

_HDF5 = ctypes.PyDLL(h5py.h5p.__file__)
_DONT_FILTER_PARTIAL_CHUNKS = 2


def chunk_table(node: Node, shape: Shape, chunk: Shape) -> tuple[Array, bool]:
    """(offset, stored size, skipped filters) for each chunk of the grid, and whether it is known.

    Where it is not, the size is `UNLOCATED`. An unwritten chunk has size 0 either way.
    """
    counts, size = grid_shape(shape, chunk), node.file.size
    check_count(str(node), math.prod(counts), MAX_CHUNKS, "chunks")
    table = np.zeros((*counts, 3), np.uint32 if size < 2**32 else np.int64)
    if (listed := _list_chunks(node, len(shape))) is None:
        table[..., 1] = _probe(node.item, counts, chunk) * UNLOCATED
        return table, False
    origins, entries = listed
    # A writer may index chunks before it extends the shape. Past the limits, they are damage.
    if len(origins) and any(int(origins[:, a].max()) >= n for a, n in enumerate(shape)):
        limits = np.array([n or 2**62 for n in node.item.maxshape], np.uint64)
        if (origins >= limits).any():
            raise _damaged(node)
        inside = (origins < np.array(shape, np.uint64)).all(axis=1)
        origins, entries = origins[inside], entries[inside]
    places = np.zeros(len(origins), np.uint64)
    offsets, sizes = entries[:, 0], entries[:, 1]
    wrong = (offsets > size) | (sizes > size - offsets)
    for origin, step, count in zip(origins.T, chunk, counts, strict=True):
        place = origin // step
        wrong |= place * step != origin
        places = places * count + place
    entries[:, 2] &= ALL_SKIPPED
    table.reshape(-1, 3)[places.view(np.int64)] = entries
    if wrong.any() or np.count_nonzero(table[..., 1]) != len(entries):
        raise _damaged(node)
    return table, True


def _damaged(node: Node) -> SourceError:
    return SourceError(
        f"{node.file.path} is cut short or damaged: the index of {node.key} lists chunks twice, "
        f"off their grid, or beyond the file's {node.file.size} bytes. Copy the file again."
    )


def raw_edges(properties: Any) -> bool:
    """Whether partial chunks are stored unfiltered, which their filter masks do not show."""
    options = ctypes.c_uint()
    # h5py does not wrap this public function of the HDF5 library that it links to.
    with h5py._objects.phil:
        _HDF5.H5Pget_chunk_opts(ctypes.c_int64(properties.id), ctypes.byref(options))
    return bool(options.value & _DONT_FILTER_PARTIAL_CHUNKS)


def _list_chunks(node: Node, rank: int) -> tuple[Array, Array] | None:
    """Each chunk's origin, and its entry in the table. None where HDF5 would report them wrong."""
    dataset = node.item
    creation = h5py.h5i.get_file_id(dataset.id).get_create_plist()
    base = creation.get_userblock()
    if creation.get_sizes() == (8, 8):
        descriptor = node.file.open()
        try:
            listed = btree.Reader(descriptor, base, node.file.size).chunks(node.address, rank)
        finally:
            os.close(descriptor)
        if listed is not None:
            return listed
    # HDF5 misplaces chunks if the only unlimited axis is not the first. Before 2.0, some releases
    # also left the user block out of their offsets.
    limits = dataset.maxshape
    if limits.count(None) == 1 and limits[0] is not None:
        return None
    if base and h5py.version.hdf5_version_tuple < (2,):
        return None
    numbers: list[int] = []

    def note(info: Any) -> None:
        origin, mask, offset, size = info
        numbers.extend((*origin, offset, size, mask))

    dataset.id.chunk_iter(note)
    rows = np.fromiter(numbers, np.uint64, len(numbers)).reshape(-1, rank + 3)
    return rows[:, :rank], rows[:, rank:]


def _probe(dataset: Any, counts: Shape, chunk: Shape) -> Array:
    """Which chunks exist."""
    written = np.ones(counts, np.bool_)
    if dataset.id.get_num_chunks() != written.size:
        no_room = bytearray(0)
        for place in itertools.product(*map(range, counts)):
            origin = tuple(index * step for index, step in zip(place, chunk, strict=True))
            with suppress(ValueError):  # It exists, and so does not fit.
                written[place] = stored_chunk(dataset, origin, out=no_room) is not None
    return written
