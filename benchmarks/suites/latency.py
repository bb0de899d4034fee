"""Small jobs. Commands are timed from start to exit, Ray's start and end included, and the best of
two counts."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tilestream as ts
from benchmarks import tools
from benchmarks.cells import Bench, Cell, Figure
from benchmarks.hdf5_files import Hdf5
from benchmarks.scans import Scan

COMMAND = Path(sys.executable).with_name("tilestream")


def cells(bench: Bench) -> Iterator[Cell]:
    tiny, usual = Hdf5(bench.data, Scan(2**20)), Hdf5(bench.data, Scan(bench.size))

    def tiny_job(engine: ts.Engine) -> float:
        times = timeit.repeat(lambda: engine.run(tiny.open(), ts.Sum()), number=1, repeat=21)
        return 1e3 * statistics.median(times)

    def command(name: str, at_most: float | None, *words: Any, cached: bool = True) -> Figure:
        def measure(_: None) -> float:
            return min(_seconds(words, bench.scratch, cached) for _ in range(2))

        return Figure(name, "s", measure, at_most=at_most, needs=[tiny.make, usual.make])

    yield Figure("1 MiB on a warm engine", "ms", tiny_job, tools.engine, 25, needs=[tiny.make])
    yield command("`import tilestream`", 0.3, sys.executable, "-c", "import tilestream")
    yield command("`tilestream info`", 1, COMMAND, "info", usual.path)
    analyses = ["--sum", "--stats", "--ring", "20", "60", "-o", "out.h5"]
    run = [COMMAND, "run", tiny.path, *analyses]
    yield command("`tilestream run` on 1 MiB", 5, *run)
    yield command("The same, with an empty kernel cache", 10, *run, cached=False)
    yield command("`tilestream run` on the ordinary scan", None, *run[:2], usual.path, *analyses)


def _seconds(words: tuple[Any, ...], scratch: Path, cached: bool) -> float:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        environment = os.environ | ({} if cached else {"NUMBA_CACHE_DIR": folder})
        start = time.perf_counter()
        subprocess.run(words, cwd=folder, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start
