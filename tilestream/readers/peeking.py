"""Frames that readers copy straight out of the caller's memory, as Linux lets them on one machine.

That is one copy, into the reader's cache. Shipping them through the object store takes two passes
over main memory, and the first has only the caller's thread.
"""

import ctypes
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from tilestream.core.errors import SourceError
from tilestream.core.shapes import Array, Box, Frames, box_shape, outer_sum
from tilestream.core.sizes import GiB, MiB
from tilestream.readers.fetch import MAX_VECTORS
from tilestream.readers.source import Read, Source

MAX_FRAMES, MAX_RUNS = 2**22, 2**18
"""Past these, the addresses would take too much memory: here, and in each reader."""
MAX_READ_BYTES = GiB
"""A system call copies under 2 GiB."""
_CROP_BYTES = MiB
_PR_SET_PTRACER = 0x59616D61
_libc = ctypes.CDLL(None)


def frame_addresses(array: Array, sig_dims: int) -> Array | None:
    """Where each frame starts, in the shape of the scan, if each is contiguous and native."""
    nav_shape = array.shape[:-sig_dims]
    if not (array.dtype.isnative and array[(0,) * len(nav_shape)].flags.c_contiguous):
        return None
    steps = [np.arange(n) * step for n, step in zip(nav_shape, array.strides, strict=False)]
    return np.asarray(outer_sum(steps) + array.ctypes.data).reshape(nav_shape)


def let_read(ancestor: int) -> None:
    """Open this process to the descendants of another, on systems that by default would not."""
    _libc.prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (ancestor, 0, 0, 0)))


def can_read(pid: int, address: int) -> bool:
    return _copy(pid, np.array([[address, 1]]), np.empty(1, np.uint8))


def _copy(pid: int, spans: Array, out: Array) -> bool:
    """Fill `out` with some rows of (address, size) of that process."""
    target = np.array([out.ctypes.data, out.nbytes])
    arguments = pid, target.ctypes.data, 1, spans.ctypes.data, len(spans), 0
    function = _libc.process_vm_readv
    function.restype = ctypes.c_ssize_t
    return bool(function(*map(ctypes.c_size_t, arguments)) == out.nbytes)


@dataclass(frozen=True, kw_only=True, eq=False)
class Peeked(Source):
    """Valid for as long as the caller holds the source that it stands for."""

    pid: int
    firsts: Array
    """The first frame of each run of frames that lie end to end."""
    origins: Array
    """The address of that frame."""

    @classmethod
    def of(cls, source: Source) -> "Peeked | None":
        fits = source.frame_count <= MAX_FRAMES and source.frame_bytes <= MAX_READ_BYTES
        if sys.platform != "linux" or not fits or (addresses := source.addresses()) is None:
            return None
        if len(firsts := _run_starts(addresses, source.frame_bytes)) > MAX_RUNS:
            return None
        return cls.like(
            source, chunks=None, pid=os.getpid(), firsts=firsts, origins=addresses[firsts]
        )

    def reading(self) -> AbstractContextManager[Read]:
        return nullcontext(self._read)

    def _read(self, frames: Frames, sig: Box) -> Array:
        rows, row_shape = sig[0], self.sig_shape[1:]
        row_bytes = self.frame_bytes // self.sig_shape[0]
        runs = self.firsts.searchsorted(frames, "right") - 1
        starts = self.origins[runs] + (frames - self.firsts[runs]) * self.frame_bytes
        starts += rows.start * row_bytes
        out = np.empty((len(frames), *box_shape(sig)), self.dtype)
        if out.shape[2:] == row_shape:
            return self._fill(out, starts)
        step = max(_CROP_BYTES // (out.shape[1] * row_bytes), 1)
        for first in range(0, len(out), step):
            some = starts[first : first + step]
            uncropped = np.empty((len(some), out.shape[1], *row_shape), self.dtype)
            out[first : first + step] = self._fill(uncropped, some)[:, :, *sig[1:]]
        return out

    def _fill(self, out: Array, starts: Array) -> Array:
        """Each `out[i]` from the address `starts[i]`."""
        size, half = out[0].nbytes, len(out) // 2
        if out.nbytes > MAX_READ_BYTES:
            self._fill(out[:half], starts[:half])
            self._fill(out[half:], starts[half:])
            return out
        edges = np.append(_run_starts(starts, size), len(out))
        for first in range(0, len(edges) - 1, MAX_VECTORS):
            some = edges[first : first + MAX_VECTORS + 1]
            spans = np.stack([starts[some[:-1]], np.diff(some) * size], axis=1)
            if not _copy(self.pid, spans, out[some[0] : some[-1]]):
                raise SourceError(
                    f"A part of {self.name} can no longer be read. If it maps a file, check that "
                    "the file is whole."
                )
        return out


def _run_starts(addresses: Array, size: int) -> Array:
    return np.append(0, np.flatnonzero(addresses[1:] != addresses[:-1] + size) + 1)
