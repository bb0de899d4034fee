"""The pixels above a threshold, as a table."""

import math
from typing import TYPE_CHECKING

import numpy as np

from tilestream.consumers.base import Reduction
from tilestream.consumers.pixels import DENSE_OR_SPARSE, flat_pixels, require_real
from tilestream.core.backends import backend_of, on_gpu, to_host
from tilestream.core.errors import JobError
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, box_shape
from tilestream.core.tile import Tile

if TYPE_CHECKING:
    import pyarrow

Columns = list[Array]


class Sparsify(Reduction[list[Columns]]):
    """An Arrow table with a row for each pixel greater than `threshold`, in the dataset's order.

    Its columns are `frame` (the flat position), `y` and `x` (`axis_0`, ... unless frames are 2-D)
    and `value`.
    """

    whole_frames = False
    cuda_kernels = True

    def __init__(self, threshold: float = 0) -> None:
        self.threshold = threshold

    def setup(self, meta: Meta) -> None:
        require_real(self, meta)
        threshold = np.asarray(self.threshold)
        if threshold.ndim or threshold.dtype.kind not in "biuf" or np.isnan(threshold):
            raise JobError(f"Sparsify needs one number as its threshold, not {self.threshold!r}.")
        self.limit = self.threshold
        if meta.dtype.kind in "iu" and np.isfinite(threshold):
            self.limit = math.floor(threshold.item())  # an int compares with no cast of the pixels
        self.dtype, self.sig_shape = meta.dtype, meta.sig_shape
        if self.limit >= 0:  # or else the zeros that a sparse tile leaves out would be rows
            self.backend = DENSE_OR_SPARSE

    @property
    def schema(self) -> "pyarrow.Schema":
        import pyarrow as pa

        rank = len(self.sig_shape)
        axes = ["y", "x"] if rank == 2 else [f"axis_{axis}" for axis in range(rank)]
        value = pa.from_numpy_dtype(self.dtype)
        return pa.schema({"frame": pa.int64(), **dict.fromkeys(axes, pa.int32()), "value": value})

    def rows(self, tile: Tile) -> "pyarrow.Table":
        """The table of one tile."""
        return self.finish(self.add([], tile))

    def zero(self, meta: Meta) -> list[Columns]:
        return []

    def add(self, state: list[Columns], tile: Tile) -> list[Columns]:
        shape = box_shape(tile.sig)
        if backend_of(tile.data) != "scipy.sparse":
            found = _above(tile.data, self.limit)
            values = to_host(tile.data.reshape(-1)[found])
            rows, pixels = np.divmod(to_host(found), math.prod(shape))
        else:
            stored = tile.data.tocoo(copy=True)
            stored.sum_duplicates()
            found = stored.data > self.limit
            values, rows, pixels = stored.data[found], stored.row[found], stored.col[found]
        if len(values):
            indices = zip(np.unravel_index(pixels, shape), tile.sig, strict=True)
            axes = [(index + part.start).astype(np.int32) for index, part in indices]
            state.append([tile.frames[rows], *axes, values])
        return state

    def merge(self, a: list[Columns], b: list[Columns]) -> list[Columns]:
        a += b
        return a

    def finish(self, state: list[Columns]) -> "pyarrow.Table":
        import pyarrow as pa

        if not state:
            return self.schema.empty_table()
        columns = [np.concatenate(column) for column in zip(*state, strict=True)]
        keys = columns[0]
        for axis, length in zip(columns[1:-1], self.sig_shape, strict=True):
            keys = keys * length + axis
        if (keys[1:] < keys[:-1]).any():
            order = np.argsort(keys, kind="stable")
            columns = [column[order] for column in columns]
        return pa.table(columns, schema=self.schema)


def _above(data: Array, limit: float) -> Array:
    """The flat indices of the values above `limit`."""
    is_integer = data.dtype.kind in "iu" and not on_gpu(data)
    if not (is_integer and np.iinfo(data.dtype).min <= limit <= np.iinfo(data.dtype).max):
        return np.flatnonzero(data > limit)
    from tilestream.kernels.values import find_above

    found = np.empty(data.size, np.int64)  # only the pages that are filled cost anything
    return found[: find_above(flat_pixels(data).reshape(-1), data.dtype.type(limit), found)]
