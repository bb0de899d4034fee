"""Settings for the processes of our own actors."""

import ctypes
import os
import platform

from tilestream.core.sizes import MiB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_reader_process() -> None:
    # Readers fill every core. The planner and the consumers must not queue behind them.
    os.nice(10)
    keep_freed_memory()


def keep_freed_memory() -> None:
    """Every block and state is a new array, and each would pay for its page faults."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * MiB)
        mallopt(_M_TRIM_THRESHOLD, 128 * MiB)
