"""Byte ranges of stamped files, mapped or read, through one descriptor at a time."""

import ctypes
import mmap
import os
import resource

import numpy as np

from tilestream.core.shapes import Array
from tilestream.core.sizes import KiB, MiB
from tilestream.readers.files import Stamp, blaming

MAP_FROM = 512 * KiB
"""Shorter ranges are cheaper to copy than to map."""
HUGE_PAGE = 2 * MiB
WINDOW = 18 * MiB
"""A stream is mapped this much at a time, since only whole huge pages map cheaply."""
MAX_VECTORS = 1024
"""How many buffers one system call can fill."""
_FAULT_BYTES = 64 * KiB
"""The least that a page fault maps."""
_IN_BIG_PIECES = getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_SEQUENTIAL)
"""How what comes from disk should enter the cache."""
_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)

# Before Python 3.13, each `mmap.mmap` holds a descriptor for as long as a view of it lives.
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class _Mapping:
    """Owns mapped pages, which leave the process with the last array that views them."""

    def __init__(self, address: int, size: int) -> None:
        self._unmap, self._pages = _libc.munmap, (address, size)
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, True),
        }

    def __del__(self) -> None:
        self._unmap(*self._pages)


def _in_single_pages(window: Array) -> bool:
    """Then a fault maps little, so that even neighbouring probes each take one."""
    probes = (np.arange(4)[:, None] * (len(window) // 4) + np.arange(4) * _FAULT_BYTES).ravel()
    before = _faults()
    window.take(probes, mode="clip")
    return _faults() - before > 0.8 * len(probes)


def _faults() -> int:
    usage = resource.getrusage(_THIS_THREAD)
    return usage.ru_minflt + usage.ru_majflt


class Fetcher:
    """Checks a file before each range, and again on leaving it, so no change goes unnoticed."""

    def __init__(self) -> None:
        self._file: Stamp | None = None
        self._descriptor = -1
        self._window: Array | None = None
        self._span = range(0)

    def __enter__(self) -> "Fetcher":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._leave(check=failure is None)

    def fetch(self, file: Stamp, start: int, stop: int) -> Array:
        """Read-only bytes, which may be a view of the file itself."""
        view = None
        if stop - start >= MAP_FROM:
            file.check(self._enter(file))
            view = self._map(start, stop)
        return self._copy(file, start, stop) if view is None else view

    def stream(self, file: Stamp, start: int, stop: int) -> Array:
        """As `fetch`, for bytes that are nearly all wanted, as those after them may well be."""
        if (view := self.view(file, start, stop)) is None:
            return self._copy(file, start, stop)
        view[::-_FAULT_BYTES].max()  # wait for storage here, where reads are timed
        return view

    def view(self, file: Stamp, start: int, stop: int) -> Array | None:
        """Such bytes as a view of the file, or None where copying them is faster.

        Mapping wins where the page cache holds the file in big pieces, and loses where it holds
        single pages. One file can have both, so a few page faults tell which, for each window.
        """
        if stop - start < MAP_FROM:
            return None
        file.check(self._enter(file))  # touching a page past the file's end would kill the process
        if start not in self._span or stop - 1 not in self._span:
            first = start - start % HUGE_PAGE
            self._window, self._span = None, range(first, min(max(stop, first + WINDOW), file.size))
            window = self._map(first, self._span.stop, _IN_BIG_PIECES)
            if window is not None and not _in_single_pages(window):
                self._window = window
        if self._window is None:
            return None
        return self._window[start - self._span.start : stop - self._span.start]

    def cached(self, file: Stamp, start: int, stop: int) -> Array | None:
        """A view for picking bits out of, if the cache holds it in big pieces. It reads no more
        from storage than is touched."""
        file.check(self._enter(file))
        view = self._map(start, stop, mmap.MADV_RANDOM)
        return None if view is None or _in_single_pages(view) else view

    def _map(self, start: int, stop: int, advice: int = mmap.MADV_NORMAL) -> Array | None:
        lead = start % mmap.ALLOCATIONGRANULARITY
        size, access = lead + stop - start, (mmap.PROT_READ, mmap.MAP_SHARED)
        address = _libc.mmap(None, size, *access, self._descriptor, start - lead)
        if address == -1:  # some file systems cannot map
            return None
        _libc.madvise(address, size, advice)
        return np.asarray(_Mapping(address, size))[lead:]

    def _copy(self, file: Stamp, start: int, stop: int) -> Array:
        data = np.empty(stop - start, np.uint8)
        self.fill(file, start, data)
        data.flags.writeable = False
        return data

    def fill(self, file: Stamp, start: int, out: Array) -> None:
        """Copy bytes of the file into all of the flat byte array `out`."""
        descriptor = self._enter(file)
        try:
            while (count := os.preadv(descriptor, (out.data,), start)) < len(out):
                if not count:
                    file.check(descriptor)
                    raise EOFError(f"it ends at byte {start}")
                start, out = start + count, out[count:]
        except (OSError, EOFError):
            with blaming(file.path):
                raise

    def scatter(self, file: Stamp, start: int, offsets: Array, out: Array) -> None:
        """Copy the bytes from `start + offsets[i]` into each row `out[i]`, skipping the gaps."""
        gaps = np.diff(offsets, append=offsets[-1] + out.shape[1]) - out.shape[1]
        skipped = memoryview(bytearray(int(gaps.max())))
        for first in range(0, len(out), MAX_VECTORS // 2):
            batch = slice(first, first + MAX_VECTORS // 2)
            rows, places = out[batch], (start + offsets[batch]).tolist()
            pairs = zip(rows, gaps[batch].tolist(), strict=True)
            buffers = [buffer for row, gap in pairs for buffer in (row.data, skipped[:gap])]
            with blaming(file.path):
                count = os.preadv(self._enter(file), buffers, places[0])
            if count < places[-1] + out.shape[1] - places[0]:
                for place, row in zip(places, rows, strict=True):
                    self.fill(file, place, row)

    def _enter(self, file: Stamp) -> int:
        if file is not self._file:
            self._leave(check=True)
            self._descriptor, self._file = file.open(), file
        return self._descriptor

    def _leave(self, *, check: bool) -> None:
        file, self._file, self._window, self._span = self._file, None, None, range(0)
        if file is not None:
            try:
                if check:
                    file.check(self._descriptor)
            finally:
                os.close(self._descriptor)
