"""HDF5 files, plain or in httomo's intermediate layout."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilestream.consumers.writers import encoders, httomo
from tilestream.consumers.writers.assembly import Chunks
from tilestream.consumers.writers.base import fill_value
from tilestream.consumers.writers.chunked import ChunkedWriter, Compressed
from tilestream.consumers.writers.grid import ChunkSpec
from tilestream.consumers.writers.output import PathLike
from tilestream.consumers.writers.undo import Mark, UndoableFile
from tilestream.core.errors import TilestreamError
from tilestream.core.meta import Axis, Meta, axis
from tilestream.readers.description import FORMAT_VERSION


class WriteHDF5(ChunkedWriter):
    """Save the dataset as the array `key` of a new HDF5 file. The result is its path.

    `compression` is "bitshuffle", "blosc", "zstd", "gzip" or None. `chunks` is a size such as
    "4MiB", a number of frames, or a shape. With `chunk_axis`, chunks are slabs along that axis.

    `layout="httomo"` writes httomo's intermediate layout, with `angles` in radians (by default
    the dataset's). Frames become axis `slicing_axis` of the stored volume: 0 for projections
    and 1 for sinograms, by default as the dataset was resliced.
    """

    _encoders: ClassVar[Mapping[str | None, encoders.Encoder]] = {
        "bitshuffle": encoders.bitshuffle,
        "blosc": encoders.blosc,
        "zstd": encoders.shuffled_zstd,
        "gzip": encoders.shuffled_zlib,
        None: encoders.plain,
    }
    _published = False

    def __init__(
        self,
        path: PathLike,
        key: str = "data",
        compression: str | None = "bitshuffle",
        chunks: ChunkSpec = None,
        overwrite: bool = False,
        *,
        chunk_axis: int | None = None,
        layout: str | None = None,
        angles: ArrayLike | None = None,
        slicing_axis: int | None = None,
    ) -> None:
        super().__init__(path, compression, chunks, chunk_axis, overwrite)
        self.key, self.layout, self.angles = key.strip("/"), layout, angles
        self.slicing_axis = slicing_axis
        if not key.isprintable() or {"", ".", ".."} & set(self.key.split("/")):
            raise TilestreamError(f'{self}: key={key!r} is no name. Write it like "entry/data".')
        if layout not in (None, "httomo"):
            raise TilestreamError(f'{self}: layout={layout!r} is unknown. Give "httomo" or None.')
        if layout is None and (angles is not None or slicing_axis is not None):
            raise TilestreamError(f'{self}: angles and slicing_axis need layout="httomo".')
        if layout and self.key != "data":
            raise TilestreamError(f"{self}: httomo's layout has its array at /data. Omit key.")

    def setup(self, meta: Meta) -> None:
        self._order = list(range(len(meta.shape)))  # the dataset's axes, as the file has them
        self._extras: Mapping[str, Any] = {}
        if self.layout:
            self._order, self._extras = httomo.arrange(
                meta, self.angles, self.slicing_axis, repr(self)
            )
            if self.chunks is None and self.chunk_axis is None:
                self.chunks = 1
        super().setup(meta)
        self._chunk = self._stored(self._grid.chunk)

    def checkpoint(self) -> dict[str, Any]:
        with self._output.reporting():
            self._array.file.flush()
            self._stream.check()
            mark = self._stream.mark()
            if mark.number == 1:
                self._output.sync_draft_names()
            return {
                "draft": self._draft.name,
                "mark": tuple(mark),
                "arrived": np.packbits(self._arrived).tobytes(),
                "loose": self._assembler.checkpoint(),
            }

    def resume(self, meta: Meta, state: dict[str, Any]) -> None:
        with self._output.reporting():
            if (draft := self._output.take_up(state["draft"])) is None:
                self._published = True  # it was closing, so no tile is left
                return
            self._draft, self._held = draft, ExitStack()
            self._assembler = self._assemble(draft, self._held, "r+b")
            self._assembler.resume(state["loose"])
            self._array = self._open(draft, self._held, Mark(*state["mark"]))[self.key]
        arrived = np.unpackbits(np.frombuffer(state["arrived"], np.uint8), count=meta.positions)
        self._arrived = arrived.astype(np.bool_)

    def close(self) -> Path:
        return self._output.path if self._published else super().close()

    def suspend(self) -> None:
        self._output.let_go()
        if hasattr(self, "_stream"):
            self._stream.frozen = True
        self._release()

    def _open(self, draft: Path, held: ExitStack, mark: Mark | None = None) -> Any:
        import h5py

        self._stream = held.enter_context(_Stream(draft, "r+" if mark else "x+"))
        held.callback(self._stream.check)
        if mark:
            self._stream.rewind(mark)
        # The 1.8 format has no "open for writing" flag to strand, and every reader knows it.
        file = h5py.File(self._stream, "r+" if mark else "w", libver=("v108", "v108"))
        return held.enter_context(file)

    def _start(self, draft: Path, held: ExitStack) -> None:
        super()._start(draft, held)
        file = self._open(draft, held)
        self._array = file.create_dataset(
            self.key,
            shape=self._stored(self._grid.shape),
            dtype=self._meta.dtype,
            chunks=self._chunk,
            fillvalue=fill_value(self._meta.dtype),
            **_filters(self.compression),
        )
        metadata = dict(self._meta.metadata)
        if "axes" in metadata:
            metadata["axes"] = self._stored(metadata["axes"])
        if self.layout:
            metadata["angles"] = self._extras["angles"].tolist()
        self._array.attrs.update(
            tilestream_format_version=FORMAT_VERSION,
            tilestream_sig_dims=len(self._meta.sig_shape),
            tilestream_metadata=json.dumps(metadata),
            tilestream_provenance=json.dumps(self._provenance),
        )
        _mark_as_nexus(self._array, metadata.get("axes", ()))
        file.attrs.update(creator="tilestream", creator_version=self._provenance["version"])
        file.update(self._extras)
        self._stream.check()

    def _stored(self, values: Any) -> tuple[Any, ...]:
        return tuple(values[axis] for axis in self._order)

    def _compress(self, chunks: Chunks) -> Compressed:
        pixels = chunks.pixels.reshape(-1, *self._grid.chunk)
        pixels = np.ascontiguousarray(pixels.transpose(0, *(1 + axis for axis in self._order)))
        return super()._compress(chunks._replace(pixels=pixels.reshape(chunks.pixels.shape)))

    def _store(self, chunks: Compressed) -> None:
        corners = chunks.cells[:, self._order] * self._chunk
        write = self._array.id.write_direct_chunk
        for corner, data in chunks._replace(cells=corners).items():
            write(corner, data)
            self._stream.check()

    def _finish(self, blank: NDArray[np.bool_]) -> None:
        if blank.any():
            name = f"{_name(self._array)}_blank"
            self._array.parent[name] = blank.reshape(self._meta.nav_shape)
            self._array.attrs["tilestream_blank"] = name


class _Stream(UndoableFile):
    """A file that keeps its errors from HDF5, which can never close one that has failed it."""

    _error: OSError | None = None
    frozen = False
    """Drop all writes, so that HDF5 can close without changing the file."""

    def write(self, data: Any, /) -> int:
        self._defer_errors(super().write, data)
        return len(data)

    def truncate(self, size: int | None = None, /) -> int:
        self._defer_errors(super().truncate, size)
        return size or 0

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def _defer_errors(self, method: Callable[[Any], int], argument: Any) -> None:
        try:
            if not self.frozen:
                method(argument)
        except OSError as error:
            self._error = self._error or error.with_traceback(None)  # its frames view HDF5's memory


def _filters(compression: str | None) -> Mapping[str, Any]:
    """The pipeline that undoes each encoder."""
    import hdf5plugin

    pipelines: dict[str | None, Mapping[str, Any]] = {
        "bitshuffle": hdf5plugin.Bitshuffle(cname="lz4"),
        "blosc": hdf5plugin.Blosc(cname="lz4", shuffle=hdf5plugin.Blosc.BITSHUFFLE),
        "zstd": {"shuffle": True, **hdf5plugin.Zstd(encoders.LEVEL)},
        "gzip": {"shuffle": True, "compression": "gzip", "compression_opts": encoders.LEVEL},
        None: {},
    }
    return pipelines[compression]


def _mark_as_nexus(array: Any, axes: tuple[Axis, ...]) -> None:
    """Make the array the file's default plot, with a coordinate for each calibrated axis."""
    group, names = array.parent, ["."] * array.ndim
    for index, calibration in enumerate(axes):
        if calibration != axis():
            names[index] = name = f"{_name(array)}_axis_{index}"
            group[name] = calibration["offset"] + calibration["scale"] * np.arange(
                array.shape[index], dtype=np.float64
            )
            group[name].attrs.update(
                long_name=_text(calibration["name"]), units=_text(calibration["units"])
            )
            group.attrs[f"{name}_indices"] = index
    group.attrs.update(NX_class="NXdata", signal=_name(array), axes=names)
    while group.name != "/":
        child, group = _name(group), group.parent
        depth = group.name.rstrip("/").count("/")
        group.attrs.update(NX_class=("NXroot", "NXentry", "NXsubentry")[min(depth, 2)])
        group.attrs.update(default=child)


def _name(node: Any) -> str:
    return str(node.name).rpartition("/")[2]


def _text(label: str) -> str:
    """What an HDF5 string can hold of it."""
    return label.replace("\0", "").encode(errors="replace").decode()
