"""Bytes on their way to the device, through a few pinned buffers."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from queue import SimpleQueue
from typing import Any, NamedTuple

import cupy
import numpy as np

from tilestream.core.shapes import Array
from tilestream.core.sizes import MiB

PIECE_BYTES = 4 * MiB
"""Long enough to fill the bus, and short enough to be still in cache when it is sent."""


class Piece(NamedTuple):
    start: int
    stop: int
    fill: Callable[[Array], None]
    """Writes those bytes into the buffer that it is given. It runs in any thread."""


class _Slot:
    """A pinned buffer, and the event that says when the device has fetched its content."""

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)
        self.fetched = cupy.cuda.Event(block=True, disable_timing=True)

    def buffer(self, size: int) -> Array:
        self.fetched.synchronize()
        if size > len(self._bytes):
            room = max(size, 2 * PIECE_BYTES)
            self._bytes = np.frombuffer(cupy.cuda.alloc_pinned_memory(room), np.uint8)
        return self._bytes[:size]


class Uploader:
    """Each thread fills one buffer while its last crosses the bus, beside any running kernels."""

    def __init__(self, device: int, threads: int) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        # A thread starts on device 0, and would make a context there.
        self.threads = ThreadPoolExecutor(threads, "upload", cupy.cuda.Device(device).use)
        self._slots: SimpleQueue[_Slot] = SimpleQueue()
        for _ in range(2 * threads):
            self._slots.put(_Slot())

    def send(self, piece: Piece, target: Any) -> None:
        slot = self._slots.get()
        try:
            buffer = slot.buffer(piece.stop - piece.start)
            piece.fill(buffer)
            target[piece.start : piece.stop].set(buffer, self.stream)
            self.stream.record(slot.fetched)
        finally:
            self._slots.put(slot)


class Upload:
    """It starts at once. Call `result` or `abandon`, or its memory is reused while written to."""

    def __init__(self, uploader: Uploader, pieces: Sequence[Piece]) -> None:
        self._stream = uploader.stream
        self._target = cupy.empty(pieces[-1].stop, np.uint8)
        # CuPy's pool hands out memory that kernels in the queue may have yet to read.
        self._stream.wait_event(cupy.cuda.get_current_stream().record())
        self._sent = [uploader.threads.submit(uploader.send, each, self._target) for each in pieces]

    @classmethod
    def of_array(cls, uploader: Uploader, array: Array) -> "Upload":
        flat = array.reshape(-1).view(np.uint8)

        def piece(start: int) -> Piece:
            part = flat[start : start + PIECE_BYTES]
            return Piece(start, start + len(part), lambda buffer: np.copyto(buffer, part))

        return cls(uploader, [piece(start) for start in range(0, len(flat), PIECE_BYTES)])

    def result(self) -> Any:
        """The bytes, ready for whatever is next queued on the current stream."""
        self._settle()
        for each in self._sent:
            each.result()
        return self._target

    def abandon(self) -> None:
        for each in self._sent:
            each.cancel()
        self._settle()

    def _settle(self) -> None:
        wait(self._sent)
        cupy.cuda.get_current_stream().wait_event(self._stream.record())
