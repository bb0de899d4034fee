"""Where a dataset's chunks are."""

import ctypes
import itertools
import math
from typing import Any

import h5py
import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Shape
from tilestream.readers.hdf5.access import Node
from tilestream.readers.hdf5.direct import UNLOCATED
from tilestream.readers.hdf5.grid import MAX_CHUNKS, check_count, grid_shape

_DONT_FILTER_PARTIAL_CHUNKS = 2
MAX_FILTERS = 7


def chunk_table(node: Node, shape: Shape, chunk: Shape) -> tuple[Array, bool]:
    """(offset, stored size, skipped filters) for each chunk of the grid, and whether it is known.

    Where it is not, the size is `UNLOCATED`. An unwritten chunk has size 0 either way.
    """
    counts = grid_shape(shape, chunk)
    check_count(str(node), math.prod(counts), MAX_CHUNKS, "chunks")
    table = np.zeros((*counts, 3), np.uint32 if node.file.size < 2**32 else np.int64)
    if not _index_is_reported_right(node.item):
        table[..., 1] = _probe(node.item, counts, chunk) * UNLOCATED
        return table, False
    origins, entries = _list_chunks(node.item, len(shape))
    # A dataset that was shrunk may keep chunks beyond its shape.
    inside = (origins < np.array(shape, np.uint64)).all(axis=1)
    if not inside.all():
        origins, entries = origins[inside], entries[inside]
    offsets, sizes, size = entries[:, 0], entries[:, 1], node.file.size
    if ((offsets > size) | (sizes > size - offsets) | (sizes == 0)).any():
        raise SourceError(
            f"{node.file.path} is cut short or damaged: {node.key} has chunks that do not lie "
            f"within its {size} bytes. Copy the file again."
        )
    entries[:, 2] &= 2**MAX_FILTERS - 1
    table[*(origins.astype(np.int64) // chunk).T] = entries
    return table, True


def raw_edges(dataset: Any) -> bool:
    """Whether partial chunks are stored unfiltered, which their filter masks do not show."""
    properties, options = dataset.id.get_create_plist(), ctypes.c_uint()
    # h5py does not wrap this public function of the HDF5 library that it links to.
    with h5py._objects.phil:
        _HDF5.H5Pget_chunk_opts(ctypes.c_int64(properties.id), ctypes.byref(options))
    return bool(options.value & _DONT_FILTER_PARTIAL_CHUNKS)


_HDF5 = ctypes.PyDLL(h5py.h5p.__file__)


def _index_is_reported_right(dataset: Any) -> bool:
    """HDF5 misplaces chunks if the only unlimited axis is not the first.

    Before 2.0, some releases also left the user block out of their offsets.
    """
    unlimited = [axis for axis, limit in enumerate(dataset.maxshape) if limit is None]
    if len(unlimited) == 1 and unlimited != [0]:
        return False
    return h5py.version.hdf5_version_tuple >= (2,) or not dataset.file.userblock_size


def _list_chunks(dataset: Any, rank: int) -> tuple[Array, Array]:
    numbers: list[int] = []
    extend = numbers.extend

    def note(info: Any) -> None:
        extend(info[0])
        extend(info[1:])

    dataset.id.chunk_iter(note)
    rows = np.array(numbers, np.uint64).reshape(-1, rank + 3)
    return rows[:, :rank], rows[:, [rank + 1, rank + 2, rank]]


def _probe(dataset: Any, counts: Shape, chunk: Shape) -> Array:
    """Which chunks exist."""
    written = np.ones(counts, np.bool_)
    if dataset.id.get_num_chunks() != written.size:
        no_room = bytearray(0)
        for place in itertools.product(*map(range, counts)):
            origin = tuple(index * step for index, step in zip(place, chunk, strict=True))
            try:
                dataset.id.read_direct_chunk(origin, out=no_room)
            except ValueError:  # It exists, and so does not fit.
                pass
            except RuntimeError as error:
                if "not allocated" not in str(error):
                    raise
                written[place] = False
    return written
