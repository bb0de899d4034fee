"""Ending a reader whose storage has stopped answering, so that another can try."""

import os
import sys
import threading
import time
from typing import Any

from tilestream.core.shapes import Box, Frames
from tilestream.readers.source import Read


class Watchdog:
    """Only reads are timed. The user's code may take as long as it likes."""

    def __init__(self) -> None:
        self._deadline: float | None = None
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def guard(self, read: Read, seconds: float) -> Read:
        def guarded(frames: Frames, sig: Box) -> Any:
            self._deadline = time.monotonic() + seconds
            try:
                return read(frames, sig)
            finally:
                self._deadline = None

        return guarded

    def _watch(self) -> None:
        while (deadline := self._deadline) is None or time.monotonic() < deadline:
            time.sleep(0.5)
        print("tilestream: a read passed the engine's read_timeout.", file=sys.stderr, flush=True)
        os._exit(1)
