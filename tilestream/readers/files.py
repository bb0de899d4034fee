"""Files as they were when they were opened, and errors that name them."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tilestream.core.errors import SourceError, TilestreamError

MAX_FILES = 2_000_000
MAX_SIDECAR_BYTES = 16 * 2**20
on_another_node = threading.Event()
"""Set in a reader away from the caller's node. A copy there, with the same size and time of
modification, counts as the file that the caller opened."""


@contextmanager
def blaming(name: str | os.PathLike[str], kind: str = "") -> Iterator[None]:
    """Turn whatever the system or a format's library raises into a `SourceError` naming `name`."""
    try:
        yield
    except (TilestreamError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise SourceError(
                f"{error.filename or name} cannot be read: {error.strerror}. Check the path and "
                "its permissions, on every machine that reads it."
            ) from error
        raise SourceError(
            f"{name} cannot be read{kind and f' as {kind}'} ({type(error).__name__}: {error}). "
            "Check that it is whole and of that format."
        ) from error


class Stamp(NamedTuple):
    """A regular file, and what tells it from a later one under the same path."""

    path: str
    size: int
    modified: int
    inode: int
    touched: int

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "Stamp":
        with blaming(path):
            now = os.stat(path)
        if not stat.S_ISREG(now.st_mode):
            raise SourceError(f"{path} is not a regular file. Give the path of a data file.")
        path = os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        return cls(path, now.st_size, now.st_mtime_ns, now.st_ino, now.st_ctime_ns)

    def __fingerprint__(self) -> tuple[str, int, int]:
        """A checkpoint outlasts a new mount, and may be resumed on another machine."""
        return self.path, self.size, self.modified

    def check(self, descriptor: int | None = None) -> None:
        """Raise a `SourceError` if the file is gone, cut short, replaced or changed."""
        try:
            now = os.stat(self.path if descriptor is None else descriptor)
        except OSError:
            with blaming(self.path):
                raise
        # Either alone is harmless: network mounts renumber inodes, and chmod moves ctime.
        replaced = now.st_ino != self.inode and now.st_ctime_ns != self.touched
        replaced = replaced and not on_another_node.is_set()
        if replaced or now.st_size != self.size or now.st_mtime_ns != self.modified:
            what = "was replaced" if replaced else "has changed"
            if now.st_size < self.size:
                what = f"was cut short, from {self.size} to {now.st_size} bytes,"
            raise SourceError(
                f"{self.path} {what} since it was opened. Open it again once nothing writes to it."
            )

    def open(self) -> int:
        """A checked read-only descriptor, which the caller closes."""
        with blaming(self.path):
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            self.check(descriptor)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def read(self, size: int, offset: int = 0) -> bytes:
        """Header bytes: fewer than `size` where the file ends."""
        descriptor = self.open()
        try:
            with blaming(self.path):
                return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)


def read_sidecar(path: str | os.PathLike[str]) -> bytes:
    """All of a small descriptive file."""
    file = Stamp.of(path)
    if file.size > MAX_SIDECAR_BYTES:
        raise SourceError(
            f"{path} has {file.size} bytes, past the limit of {MAX_SIDECAR_BYTES} for a file that "
            "describes data. Check that it is the right file."
        )
    return file.read(file.size)


def check_file_count(name: str, count: int) -> None:
    if count > MAX_FILES:
        raise SourceError(
            f"{name} has more than the limit of {MAX_FILES:,} files. Open a part of them."
        )
