"""NumPy's .npy files."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tilestream.consumers.writers.base import Writer
from tilestream.consumers.writers.contiguous import ContiguousArray
from tilestream.consumers.writers.files import EagerFile
from tilestream.consumers.writers.output import PathLike
from tilestream.core.shapes import Array, Frames
from tilestream.readers.description import npy_trailer


class WriteNpy(Writer):
    """Save the dataset as a new .npy file. The result is its path."""

    def __init__(self, path: PathLike, overwrite: bool = False) -> None:
        super().__init__(path, overwrite)

    def _start(self, draft: Path, held: ExitStack) -> None:
        meta = self._meta
        self._file = held.enter_context(EagerFile(draft, "x"))
        shape = tuple(map(int, meta.shape))
        header = {"descr": meta.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self._file, header)
        self._pixels = ContiguousArray(self._file, self._file.tell(), meta)

    def _write(self, frames: Frames, encoded: Array) -> None:
        self._pixels.write(frames, encoded)

    def _finish(self, blank: NDArray[np.bool_]) -> None:
        self._pixels.fill(blank)
        self._file.seek(self._pixels.end)
        self._file.write(npy_trailer(self._describe(blank)))
