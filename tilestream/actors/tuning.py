"""Settings for a process that does nothing but read."""

import ctypes
import os
import platform

from tilestream.core.sizes import MiB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_reader_process() -> None:
    # Readers fill every core. The planner and the consumers must not queue behind them.
    os.nice(10)
    if platform.libc_ver()[0] == "glibc":
        # Every block is a new array. Keep freed ones mapped, or each pays for its page faults.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * MiB)
        mallopt(_M_TRIM_THRESHOLD, 128 * MiB)
