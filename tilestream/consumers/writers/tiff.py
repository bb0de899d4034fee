"""Uncompressed TIFF: one stack, or a folder with a file a frame."""

import io
import json
import math
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilestream.consumers.writers.base import Writer
from tilestream.consumers.writers.contiguous import ContiguousArray, blank_frames
from tilestream.consumers.writers.files import EagerFile, write_file
from tilestream.consumers.writers.output import PathLike
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, Frames, Shape
from tilestream.core.sizes import GiB
from tilestream.readers.description import FOLDER_FILE, KEY

STACK_SUFFIXES = (".tif", ".tiff", ".btf")
CLASSIC_BYTES = 4 * GiB
_PAGE_OVERHEAD = 512


class WriteTiff(Writer):
    """Save the dataset as TIFF. The result is the path.

    A path that ends in .tif, .tiff or .btf gives one stack, a BigTIFF if it needs to be. Any
    other gives a folder with a file a position. Booleans are stored as uint8.
    """

    def __init__(self, path: PathLike, overwrite: bool = False) -> None:
        super().__init__(path, overwrite)

    @property
    def _is_stack(self) -> bool:
        return self.path.suffix.lower() in STACK_SUFFIXES

    def _folder_test(self) -> Callable[[Path], bool] | None:
        return None if self._is_stack else _is_earlier

    def _start(self, draft: Path, held: ExitStack) -> None:
        self._target = (
            _Stack(draft, self._meta, held) if self._is_stack else _Folder(draft, self._meta)
        )

    def _write(self, frames: Frames, encoded: Array) -> None:
        self._target.write(frames, encoded)

    def _finish(self, blank: NDArray[np.bool_]) -> None:
        self._target.finish(blank, self._describe(blank))


class _Stack:
    def __init__(self, path: Path, meta: Meta, held: ExitStack) -> None:
        self._file = held.enter_context(EagerFile(path, "x+"))
        self._pixels = ContiguousArray(self._file, _lay_out(self._file, meta.shape, meta), meta)
        self.write = self._pixels.write

    def finish(self, blank: NDArray[np.bool_], description: dict[str, Any]) -> None:
        import tifffile

        self._pixels.fill(blank)
        self._file.seek(0)
        with tifffile.TiffFile(self._file, mode="r+") as stack:
            text = json.dumps({"shape": description["shape"], KEY: description})
            stack.pages.first.tags["ImageDescription"].overwrite(text)


class _Folder:
    """Every frame's file has the same bytes around its pixels."""

    def __init__(self, path: Path, meta: Meta) -> None:
        self._path, self._meta = path, meta
        self._digits = max(6, len(str(meta.positions - 1)))
        template = io.BytesIO()
        start = _lay_out(template, meta.sig_shape, meta)
        self._head = bytes(template.getbuffer()[:start])
        self._tail = bytes(template.getbuffer()[start + meta.frame_bytes :])

    def write(self, frames: Frames, data: Array) -> None:
        for position, frame in zip(frames.tolist(), data, strict=True):
            name = f"frame_{position:0{self._digits}}.tif"
            write_file(self._path / name, self._head, frame, self._tail)

    def finish(self, blank: NDArray[np.bool_], description: dict[str, Any]) -> None:
        for frames, data in blank_frames(self._meta, blank):
            self.write(frames, data)
        write_file(self._path / FOLDER_FILE, json.dumps(description, indent=1).encode())


def _lay_out(file: Any, shape: Shape, meta: Meta) -> int:
    """Write all of a TIFF but its pixels, and return the offset of the gap left for them."""
    import tifffile

    page = (1, *shape)[-2:]
    pages = math.prod(shape) // math.prod(page)
    description_bytes = len(json.dumps([dict(meta.metadata), meta.source, meta.views])) + 4096
    size = math.prod(shape) * meta.dtype.itemsize + pages * _PAGE_OVERHEAD + description_bytes
    with tifffile.TiffWriter(file, bigtiff=size >= CLASSIC_BYTES) as writer:
        gap = writer.write(
            shape=(pages, *page),
            dtype=np.uint8 if meta.dtype.kind == "b" else meta.dtype,
            photometric="minisblack",
            description=json.dumps({"shape": [int(length) for length in shape]}),
            metadata=None,
            software="tilestream",
            returnoffset=True,
        )
    assert gap is not None
    return int(gap[0])


def _is_earlier(folder: Path) -> bool:
    names = {entry.name for entry in folder.iterdir()}
    frames = names - {FOLDER_FILE}
    return FOLDER_FILE in names and all(re.fullmatch(r"frame_\d+\.tif", name) for name in frames)
