"""A file that can be put back as it was at its last checkpoint, however its writer ends."""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tilestream.consumers.writers.files import EagerFile

_HEAD = struct.Struct("<QQQ")
"""Of a record in the journal: the mark's number, an offset and a length. The bytes that were there
follow, and then a CRC-32 of it all."""


class Mark(NamedTuple):
    number: int
    length: int


class UndoableFile(EagerFile):
    """What lies before the mark's length goes to a journal, durably, before it is overwritten.

    HDF5 appends chunks, but rewrites its index in place whenever it likes.
    """

    _mark = Mark(0, 0)
    _journal_is_stale = False

    def mark(self) -> Mark:
        """Sync. The mark before stays good until the next write, so store this one before that."""
        os.fsync(self.fileno())
        self._mark = Mark(self._mark.number + 1, os.fstat(self.fileno()).st_size)
        self._journal_is_stale = True
        self._journal.touch()
        return self._mark

    def rewind(self, mark: Mark) -> None:
        if os.fstat(self.fileno()).st_size < mark.length:
            raise OSError(f"{self.name!s} has been cut short")
        for offset, before in reversed(list(_records(self._journal.read_bytes(), mark.number))):
            self.seek(offset)
            super().write(before)
        super().truncate(mark.length)
        os.fsync(self.fileno())
        self._mark, self._journal_is_stale = mark, True

    def write(self, data: Any, /) -> int:
        offset = self.tell()
        if (overlap := min(self._mark.length - offset, memoryview(data).nbytes)) > 0:
            record = _HEAD.pack(self._mark.number, offset, overlap)
            record += os.pread(self.fileno(), overlap, offset)
            with EagerFile(self._journal, "w" if self._journal_is_stale else "a") as journal:
                journal.write(record + _checksum(record))
                os.fsync(journal.fileno())
            self._journal_is_stale = False
        return super().write(data)

    def truncate(self, size: int | None = None, /) -> int:
        return super().truncate(max(self.tell() if size is None else size, self._mark.length))

    @property
    def _journal(self) -> Path:
        return Path(f"{self.name!s}.undo")


def _records(journal: bytes, wanted: int) -> Iterator[tuple[int, bytes]]:
    """Up to the first that is torn, whose write never began."""
    at = 0
    while at + _HEAD.size <= len(journal):
        number, offset, length = _HEAD.unpack_from(journal, at)
        end = at + _HEAD.size + length
        if number != wanted or journal[end : end + 4] != _checksum(journal[at:end]):
            return
        yield offset, journal[at + _HEAD.size : end]
        at = end + 4


def _checksum(record: bytes) -> bytes:
    return zlib.crc32(record).to_bytes(4, "little")
