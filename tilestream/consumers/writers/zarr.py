"""Zarr arrays, in version 3 of the format."""

import json
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tilestream.consumers.writers import encoders
from tilestream.consumers.writers.chunked import ChunkedWriter, Compressed
from tilestream.consumers.writers.files import write_file
from tilestream.consumers.writers.grid import ChunkSpec
from tilestream.consumers.writers.output import PathLike
from tilestream.readers.description import KEY

_DOCUMENT = "zarr.json"
_FILL_VALUES = {"b": False, "i": 0, "u": 0, "f": "NaN", "c": ["NaN", "NaN"]}


class WriteZarr(ChunkedWriter):
    """Save the dataset as a Zarr array in a new folder. The result is its path.

    The options are those of `WriteHDF5`. "bitshuffle" and "blosc" both give Blosc with
    bit-shuffled LZ4, which is how Zarr has it.
    """

    _encoders: ClassVar[Mapping[str | None, encoders.Encoder]] = {
        "bitshuffle": encoders.blosc,
        "blosc": encoders.blosc,
        "zstd": encoders.zstd,
        "gzip": encoders.gzip,
        None: encoders.plain,
    }

    def __init__(
        self,
        path: PathLike,
        compression: str | None = "blosc",
        chunks: ChunkSpec = None,
        overwrite: bool = False,
        *,
        chunk_axis: int | None = None,
    ) -> None:
        super().__init__(path, compression, chunks, chunk_axis, overwrite)

    def _folder_test(self) -> Callable[[Path], bool]:
        return _is_earlier

    def _store(self, chunks: Compressed) -> None:
        for cell, data in chunks.items():
            write_file(self._draft / ".".join(map(str, ["c", *cell])), data)

    def _finish(self, blank: NDArray[np.bool_]) -> None:
        meta = self._meta
        document = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [int(length) for length in meta.shape],
            "data_type": meta.dtype.name,
            "chunk_grid": _named("regular", chunk_shape=self._grid.chunk),
            # With "/", each chunk would need folders of its own, to be made and synced.
            "chunk_key_encoding": _named("default", separator="."),
            "fill_value": _FILL_VALUES[meta.dtype.kind],
            "codecs": [_named("bytes", endian=sys.byteorder), *self._compressors()],
            "attributes": {KEY: self._describe(blank)},
        }
        names = [axis["name"] for axis in meta.metadata.get("axes", ())]
        if len(set(names) - {""}) == len(meta.shape):
            document["dimension_names"] = names
        write_file(self._draft / _DOCUMENT, json.dumps(document, indent=1).encode())

    def _compressors(self) -> list[dict[str, Any]]:
        if self.compression is None:
            return []
        if self.compression == "zstd":
            return [_named("zstd", level=encoders.LEVEL, checksum=False)]
        if self.compression == "gzip":
            return [_named("gzip", level=encoders.LEVEL)]
        size = self._meta.dtype.itemsize
        return [
            _named("blosc", cname="lz4", clevel=5, shuffle="bitshuffle", typesize=size, blocksize=0)
        ]


def _named(name: str, **configuration: Any) -> dict[str, Any]:
    return {"name": name, "configuration": configuration}


def _is_earlier(folder: Path) -> bool:
    try:
        json.loads((folder / _DOCUMENT).read_bytes())["attributes"][KEY]
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return all(re.fullmatch(r"zarr\.json|c(\.\d+)+", entry.name) for entry in folder.iterdir())
