"""Formats that hold the whole array in C order, so that frames go straight to their place."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tilestream.consumers.writers.base import fill_value
from tilestream.consumers.writers.files import EagerFile
from tilestream.core.meta import Meta
from tilestream.core.shapes import Array, Frames, runs
from tilestream.core.sizes import MiB


class ContiguousArray:
    """The pixels of a file, from byte `offset` to `end`. The file is sparse until they come."""

    def __init__(self, file: EagerFile, offset: int, meta: Meta) -> None:
        self._file, self._offset, self._meta = file, offset, meta
        self.end = offset + meta.positions * meta.frame_bytes

    def write(self, frames: Frames, data: Array) -> None:
        row = 0
        for start, stop in runs(frames):
            self._file.seek(self._offset + start * self._meta.frame_bytes)
            self._file.write(data[row : row + stop - start])
            row += stop - start

    def fill(self, blank: NDArray[np.bool_]) -> None:
        if fill_value(self._meta.dtype) != 0:
            for frames, data in blank_frames(self._meta, blank):
                self.write(frames, data)


def blank_frames(meta: Meta, blank: NDArray[np.bool_]) -> Iterator[tuple[Frames, Array]]:
    """The blank positions, a few at a time, with frames of the fill value."""
    positions = np.flatnonzero(blank)
    step = max(1, 4 * MiB // meta.frame_bytes)
    shape = (min(step, len(positions)), *meta.sig_shape)
    data = np.full(shape, fill_value(meta.dtype), meta.dtype)
    for start in range(0, len(positions), step):
        frames = positions[start : start + step]
        yield frames, data[: len(frames)]
