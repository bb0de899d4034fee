"""Writing bytes so that the disk works while the job does, and not only in the last sync."""

import fcntl
import io
import mmap
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tilestream.core.mounts import file_system
from tilestream.core.shapes import Array
from tilestream.core.sizes import MiB

_WRITE_BACK_BYTES = 8 * MiB
_WRITE_BACKS_A_SYNC = 4
_DIRECT_FROM, _DIRECT_BYTES = 2 * MiB, 8 * MiB
_LOCAL = ("ext4", "xfs")
"""Elsewhere, a write that passes by the cache may wait for a network."""


class EagerFile(io.FileIO):
    """An unbuffered file whose writes are whole, and start on their way to the disk early."""

    _waiting = _write_backs = 0

    def write(self, data: Any, /) -> int:
        view = memoryview(data)
        if view.nbytes >= _DIRECT_FROM and self._staging is not None:
            self._write_cached(
                self._write_direct(np.frombuffer(view, np.uint8), self._staging).data
            )
        else:
            self._write_cached(view)
        return view.nbytes

    def write_back(self) -> None:
        """Start writing dirty pages, without waiting, and free those that have been written."""
        self._waiting = 0
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def _write_cached(self, view: memoryview) -> None:
        length, done = view.nbytes, super().write(view)
        while done < length:
            done += super().write(np.frombuffer(view, np.uint8)[done:].data)
        self._waiting += length
        if self._waiting >= _WRITE_BACK_BYTES:
            self._write_backs += 1
            if self._write_backs % _WRITE_BACKS_A_SYNC == 0:
                os.fsync(self.fileno())  # drains the device's cache too, while readers are busy
            self.write_back()

    def _write_direct(self, data: Array, staging: Array) -> Array:
        """Send whole pages past the page cache, whose upkeep takes CPU. Gives what is left."""
        done = -self.tell() % mmap.PAGESIZE
        self._write_cached(data[:done].data)
        flags = fcntl.fcntl(self, fcntl.F_GETFL)
        try:
            with suppress(OSError):  # the rest then goes through the cache, or fails there
                fcntl.fcntl(self, fcntl.F_SETFL, flags | os.O_DIRECT)
                while count := min(len(data) - done, len(staging)) & -mmap.PAGESIZE:
                    staging[:count] = data[done : done + count]
                    done += super().write(staging[:count].data)
        finally:
            fcntl.fcntl(self, fcntl.F_SETFL, flags)
        return data[done:]

    @cached_property
    def _staging(self) -> Array | None:
        """Direct writes must start from a page's first byte."""
        if file_system(os.fspath(self.name)) not in _LOCAL:
            return None
        spare = np.empty(_DIRECT_BYTES + mmap.PAGESIZE, np.uint8)
        return spare[-spare.ctypes.data % mmap.PAGESIZE :][:_DIRECT_BYTES]


def write_file(path: Path, *parts: Any) -> None:
    with EagerFile(path, "x") as file:
        for part in parts:
            file.write(part)
        file.write_back()
