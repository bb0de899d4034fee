"""Other sizes, fewer workers, and files that are not in the page cache. Peak memory is the private
and shared memory that a fresh engine and all of its Ray add, sampled through a job that runs three
reductions and sends every tile to a consumer actor."""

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

    full = replace(ours(jobs.SUM, large), name="the full pass", target=5, answer=lambda _: None)
    cell = race(jobs.SUM_OF_TENTH, large, full, remark=f", {format_size(large.scan.nbytes)}")
    yield replace(cell, nbytes=large.scan.nbytes // 10, ceiling=None, stored_bytes=None)

    file: Input
    for file in (usual, large):
        alone = replace(ours(jobs.SUM, file), name="one worker", tool=one_worker)
        alone = replace(alone, target=0.9 * machine.CORES)
        remark = f", {format_size(file.scan.nbytes)}, {machine.CORES} workers"
        yield replace(race(jobs.SUM, file, alone, libertem=None, remark=remark), ceiling=None)

    for file in (Npy(bench.data, scan), usual):
        evict = partial(machine.evict, file.path)
        cell = race(jobs.SUM, file, libertem=None, remark=", cold")
        read = partial(_read_cold, file.path)
        disk = Entry("the disk", no_tool, read, target=0.85, before=evict)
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
    machine.read_in_order(path)


@cache
def _peak_mib(file: Input, _: None) -> float:
    rings = ts.Masks(jobs.rings(file.scan.sig_shape))
    consumers: Any = {"sum": ts.Sum(), "std": ts.Std(), "rings": rings, "tiles": Looker()}
    before = machine.kib_in_use()
    with tools.engine() as engine:
        job, peak = engine.submit(file.open(), consumers), 0
        while not job.done():
            peak = max(peak, machine.kib_in_use())
            time.sleep(0.02)
        job.result()
    return (peak - before) / 1024
