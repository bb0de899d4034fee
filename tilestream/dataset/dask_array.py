"""A dataset as a lazy dask array."""

import math
from typing import Any

import numpy as np

from tilestream.core.errors import import_extra
from tilestream.core.geometry import Edges, longest_chunk
from tilestream.core.region import pieces
from tilestream.core.shapes import Array, Shape
from tilestream.core.sizes import MiB
from tilestream.dataset.gather import dtype_with_nan, index
from tilestream.transforms.pipeline import Pipeline

CHUNK_BYTES = 32 * MiB
MAX_CHUNK_BYTES = 256 * MiB


class _Indexable:
    """What `dask.array.from_array` reads. Dask passes later slicing on to it."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.shape = pipeline.scan.shape + pipeline.sig_shape
        self.ndim = len(self.shape)
        complete = pipeline.scan.count == math.prod(pipeline.scan.shape)
        self.dtype = pipeline.dtype if complete else dtype_with_nan(pipeline)

    def __getitem__(self, key: Any) -> Array:
        return index(self._pipeline, key).astype(self.dtype, copy=False)


def to_dask(pipeline: Pipeline) -> Any:
    dask_array = import_extra("dask.array", "dask", "to_dask")
    array = _Indexable(pipeline)
    return dask_array.from_array(
        array,
        chunks=_chunks(pipeline, array.shape, array.dtype.itemsize),
        name=False,
        fancy=False,
        meta=np.empty((0,) * array.ndim, array.dtype),
    )


def _chunks(pipeline: Pipeline, shape: Shape, itemsize: int) -> tuple[tuple[int, ...], ...]:
    """Whole stored chunks, joined from the last axis backwards: whole frames, if those fit."""
    scan = pipeline.scan
    nav_edges: tuple[Edges, ...] = scan.stored_edges
    if scan.offset or tuple(edges[-1] for edges in nav_edges) != scan.shape:
        nav_edges = tuple(range(length + 1) for length in scan.shape)
    all_edges = nav_edges + pipeline.geometry.sig_edges
    lengths = [longest_chunk(edges) for edges in all_edges]
    chunks = []
    for axis, edges in reversed(list(enumerate(all_edges))):
        goal = CHUNK_BYTES if axis < len(nav_edges) else MAX_CHUNK_BYTES
        others = math.prod(lengths) // lengths[axis] * itemsize
        cut = pieces(shape[axis], max(goal // others, 1), edges, shape[axis])
        chunks.append(tuple(piece.stop - piece.start for piece in cut))
        lengths[axis] = max(chunks[-1])
    return tuple(reversed(chunks))
