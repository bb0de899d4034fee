"""The hardware, and how fast it reads."""

import mmap
import os
import platform
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import psutil
from llvmlite.binding import get_host_cpu_name

Share = TypeVar("Share")

CORES = len(os.sched_getaffinity(0))


def on_all_cores(work: Callable[[range], Share], count: int) -> list[Share]:
    """`work` for each core's share of `range(count)`, in threads."""
    shares = [range(count * i // CORES, count * (i + 1) // CORES) for i in range(CORES)]
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(work, filter(None, shares)))


def read_through(path: Path) -> None:
    """Load every byte into a register, through a mapping, which saves the copy of a `read`."""
    step = mmap.ALLOCATIONGRANULARITY
    with path.open("rb") as file:

        def read(pages: range) -> None:
            start, length = pages.start * step, len(pages) * step
            with mmap.mmap(file.fileno(), length, offset=start, prot=mmap.PROT_READ) as mapping:
                np.frombuffer(mapping, np.uint32).max()

        on_all_cores(read, path.stat().st_size // step)


def read_in_order(path: Path) -> None:
    """Each core reads its share of a file from start to end, through the page cache."""
    step = 4 * 2**20

    def read(blocks: range) -> None:
        with path.open("rb", buffering=0) as file:
            file.seek(blocks.start * step)
            buffer = bytearray(step)
            for _ in blocks:
                file.readinto(buffer)

    on_all_cores(read, -(-path.stat().st_size // step))


def reload(path: Path) -> None:
    """Linux caches a file in pieces whose size depends on how it was first touched, and small ones
    halve every tool's speed. This leaves it as reading does."""
    evict(path)
    read_in_order(path)


def evict(path: Path) -> None:
    """Drop a file from the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def describe(sample: Path) -> dict[str, Any]:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        read_through(sample)
        times.append(time.perf_counter() - start)
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    packages = ["tilestream", "ray", "libertem", "dask", "h5py", "numba"]
    return {
        "cpu": f"{next(names, platform.machine())} ({get_host_cpu_name()})",
        "cores": CORES,
        "memory": psutil.virtual_memory().total,
        "system": f"{platform.system()} {'.'.join(platform.release().split('.')[:2])}",
        "read_bandwidth": sample.stat().st_size / min(times),
        "versions": {"Python": platform.python_version()} | {p: version(p) for p in packages},
    }


def kib_in_use() -> int:
    """Not the page cache, which the system takes back when it needs to."""
    total, driver = 0, psutil.Process()
    for process in (driver, *driver.children(recursive=True)):
        with suppress(OSError):
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
            fields = map(str.split, lines)
            total += sum(int(f[1]) for f in fields if f[0] in ("Pss_Anon:", "Pss_Shmem:"))
    return total


def empty(folder: Path) -> None:
    shutil.rmtree(folder)
    folder.mkdir()
    os.sync()  # or freeing the blocks would count towards the next run
