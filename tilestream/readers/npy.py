"""NumPy's .npy files, in C or Fortran order. Nothing is ever unpickled."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, DType, Frames, Shape, box_shape
from tilestream.core.sizes import MiB
from tilestream.readers.concat import concatenate
from tilestream.readers.description import read_npy_trailer
from tilestream.readers.files import Stamp, blaming
from tilestream.readers.ranges import array_source
from tilestream.readers.saved import saved_fields
from tilestream.readers.source import Read, Source, default_sig_dims

FORTRAN_BLOCK = 4 * MiB


def open_source(path: Path, *, sig_dims: int | None = None) -> Source:
    return _open(path, sig_dims, stacked=False)


def open_set(paths: Sequence[Path], name: str, *, sig_dims: int | None = None) -> Source:
    """In a set of files, an array of two axes is one image."""
    return concatenate([_open(path, sig_dims, stacked=True) for path in paths], name)


def _open(path: Path, sig_dims: int | None, *, stacked: bool) -> Source:
    file = Stamp.of(path)
    with blaming(path, "npy"):
        shape, fortran, dtype, offset = _header(path)
    if dtype.hasobject:
        raise SourceError(
            f"{path} holds Python objects, which are never unpickled. Save a numeric array."
        )
    trailer = read_npy_trailer(file.path, offset + math.prod(shape) * dtype.itemsize)
    default = 2 if stacked and len(shape) == 2 else default_sig_dims(shape)
    fields = saved_fields(trailer, file.path, shape, sig_dims, default)
    fields["storage"] = {"format": "npy"}
    source = array_source(file, offset, shape, dtype, **fields)
    if not fortran:
        return source
    nav_dims = len(source.nav_shape)
    planes_shape = (math.prod(shape[nav_dims:]), *(shape[:nav_dims][::-1] or (1,)))
    return FortranSource(
        planes=array_source(file, offset, planes_shape, dtype, len(planes_shape) - 1),
        name=source.name,
        shape=shape,
        dtype=source.dtype,
        chunks=_fortran_chunks(shape, dtype.itemsize),
        files=source.files,
        **fields,
    )


def _header(path: Path) -> tuple[Shape, bool, DType, int]:
    with path.open("rb") as stream:
        # Version 3 differs from 2 only in the encoding of field names, which pixels do not have.
        old = np.lib.format.read_magic(stream) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read(stream)
        return shape, fortran, dtype, stream.tell()


def _fortran_chunks(shape: Shape, itemsize: int) -> Shape:
    """Blocks that lie together in the file, so that a pass reads it once."""
    room, chunks = FORTRAN_BLOCK // itemsize, []
    for length in shape:
        chunks.append(max(1, min(length, room)))
        room //= length
    return tuple(chunks)


@dataclass(frozen=True, kw_only=True, eq=False)
class FortranSource(Source):
    """The file holds a plane for each pixel, with that pixel's value at every position."""

    planes: Source

    @contextmanager
    def reading(self) -> Iterator[Read]:
        from tilestream.kernels.ranges import scatter_planes

        word = self.dtype if self.dtype.itemsize > 8 else np.dtype(f"u{self.dtype.itemsize}")
        with self.planes.reading() as read_planes:

            def read(frames: Frames, sig: Box) -> Array:
                positions = np.unravel_index(frames, self.nav_shape or (1,))[::-1]
                box = tuple(slice(int(along.min()), int(along.max()) + 1) for along in positions)
                inside = [along - part.start for along, part in zip(positions, box, strict=True)]
                columns = np.ravel_multi_index(inside, box_shape(box))
                planes = np.ravel_multi_index(tuple(np.mgrid[sig]), self.sig_shape, order="F")
                order = np.argsort(planes, axis=None)
                out = np.empty((len(frames), planes.size), word)
                step = max(1, FORTRAN_BLOCK // (math.prod(box_shape(box)) * self.dtype.itemsize))
                for start in range(0, planes.size, step):
                    pixels = order[start : start + step]
                    values = read_planes(planes.ravel()[pixels], box).reshape(len(pixels), -1)
                    values.flags.writeable = False  # one variant to compile
                    scatter_planes(values.view(word), columns, pixels, out)
                return out.view(self.dtype).reshape(len(frames), *box_shape(sig))

            yield read
