"""Other sizes, fewer workers, and files that are not in the page cache. Peak memory is the private
and shared memory of the driver and all of Ray, sampled through a job on a fresh engine that runs
three reductions and sends every tile to a consumer actor."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import tilestream as ts
from benchmarks import jobs, machine, tools
from benchmarks.cells import Bench, Cell, Entry, Figure, no_tool
from benchmarks.files import Input, Npy
from benchmarks.hdf5_files import Hdf5
from benchmarks.races import ours, race
from benchmarks.scans import Scan
from benchmarks.suites.streams import Looker
from tilestream.core.sizes import format_size


def cells(bench: Bench) -> Iterator[Cell]:
    scan = Scan(bench.size)
    usual, large = Hdf5(bench.data, scan), Hdf5(bench.data, Scan(10 * bench.size))
    for size in (bench.size // 100, bench.size // 10):
        small = Hdf5(bench.data, Scan(size))
        yield race(jobs.RINGS, small, libertem=1, remark=f", {format_size(small.scan.nbytes)}")

    cell = race(jobs.SUM, large, libertem=None, remark=f", {format_size(large.scan.nbytes)}")
    tenth = ours(jobs.SUM, usual)
    ten_jobs = replace(
        tenth,
        name="ten jobs of a tenth",
        run=lambda engine: [tenth.run(engine) for _ in range(10)],
        target=0.9,
        answer=lambda _: None,
    )
    yield replace(cell, peers=[ten_jobs], ceiling=None, needs=[large.make, usual.make])

    alone = replace(tenth, name="one worker", tool=one_worker, target=0.9 * machine.CORES)
    yield race(jobs.SUM, usual, alone, libertem=None, remark=f", {machine.CORES} workers")

    for file in (Npy(bench.data, scan), usual):
        evict = partial(machine.evict, file.path)
        cell = race(jobs.SUM, file, libertem=None, remark=", cold")
        disk = Entry("the disk", no_tool, partial(_read_cold, file.path), target=0.85, before=evict)
        yield replace(cell, ours=replace(cell.ours, before=evict), ceiling=disk)

    for file in (usual, large):
        name = f"Peak memory for {format_size(file.scan.nbytes)}"
        yield Figure(name, "MiB", partial(_peak_mib, file), needs=[file.make])
    yield Figure(
        "Peak memory at ten times the size",
        "x",
        lambda _: _peak_mib(large, None) / _peak_mib(usual, None),
        at_most=1.1,
        needs=[usual.make, large.make],
    )


def one_worker() -> ts.Engine:
    return ts.Engine(workers=1, device="cpu")


def _read_cold(path: Path, _: None) -> None:
    """In order, into the page cache, on all cores."""
    step = 4 * 2**20

    def read(blocks: range) -> None:
        with path.open("rb", buffering=0) as file:
            file.seek(blocks.start * step)
            buffer = bytearray(step)
            for _ in blocks:
                file.readinto(buffer)

    machine.on_all_cores(read, -(-path.stat().st_size // step))


@cache
def _peak_mib(file: Input, _: None) -> float:
    rings = ts.Masks(jobs.rings(file.scan.sig_shape))
    consumers: Any = {"sum": ts.Sum(), "std": ts.Std(), "rings": rings, "tiles": Looker()}
    with tools.engine() as engine:
        job, peak = engine.submit(file.open(), consumers), 0
        while not job.done():
            peak = max(peak, machine.kib_in_use())
            time.sleep(0.02)
        job.result()
    return peak / 1024
