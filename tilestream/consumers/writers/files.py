"""Writing bytes so that the disk works while the job does, and not only in the last sync."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from tilestream.core.sizes import MiB

_WRITE_BACK_BYTES = 8 * MiB
_WRITE_BACKS_A_SYNC = 4


class EagerFile(io.FileIO):
    """An unbuffered file whose writes are whole, and start on their way to the disk early."""

    _waiting = _write_backs = 0

    def write(self, data: Any, /) -> int:
        view = memoryview(data)
        length, done = view.nbytes, super().write(view)
        while done < length:
            done += super().write(np.frombuffer(view, np.uint8)[done:].data)
        self._waiting += length
        if self._waiting >= _WRITE_BACK_BYTES:
            self._write_backs += 1
            if self._write_backs % _WRITE_BACKS_A_SYNC == 0:
                os.fsync(self.fileno())  # drains the device's cache too, while readers are busy
            self.write_back()
        return length

    def write_back(self) -> None:
        """Start writing dirty pages, without waiting, and free those that have been written."""
        self._waiting = 0
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_file(path: Path, *parts: Any) -> None:
    with EagerFile(path, "x") as file:
        for part in parts:
            file.write(part)
        file.write_back()
