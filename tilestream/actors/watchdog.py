"""Ending a reader whose storage has stopped answering, so that another can try."""

import os
import sys
import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Watchdog:
    """Only reads are timed. The user's code may take as long as it likes."""

    def __init__(self) -> None:
        self._deadline: float | None = None
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def guard(self, read: Callable[P, T], seconds: float) -> Callable[P, T]:
        def guarded(*args: P.args, **options: P.kwargs) -> T:
            self._deadline = time.monotonic() + seconds
            try:
                return read(*args, **options)
            finally:
                self._deadline = None

        return guarded

    def _watch(self) -> None:
        while (deadline := self._deadline) is None or time.monotonic() < deadline:
            time.sleep(0.5)
        print("tilestream: a read passed the engine's read_timeout.", file=sys.stderr, flush=True)
        os._exit(1)
