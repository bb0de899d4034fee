"""A race from an input and a job, and the peers that can enter it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks import tools
from benchmarks.ceilings import ceiling
from benchmarks.cells import Entry, Race, no_tool
from benchmarks.files import Input
from benchmarks.hdf5_files import Hdf5
from benchmarks.jobs import SUM, Job
from benchmarks.machine import CORES

LIBERTEM_FLOOR = 2
READING_SHARE = 0.7


def race(
    job: Job, file: Input, *peers: Entry, libertem: float | None = LIBERTEM_FLOOR, remark: str = ""
) -> Race:
    """`libertem` is the target against LiberTEM, or None to leave it out."""
    rivals = [] if libertem is None else in_libertem(job, file, libertem)
    return Race(
        f"{job.name}: {file}{remark}",
        file.scan.nbytes,
        ours(job, file),
        peers=[*rivals, *peers],
        ceiling=ceiling(file, READING_SHARE if job is SUM else 0),
        needs=[file.make],
        stored_bytes=file.stored_bytes,
        expected=job.expected and partial(job.expected, file.scan),
    )


@cache
def ours(job: Job, file: Input) -> Entry:
    return Entry("tilestream", tools.engine, lambda engine: job.ours(engine, file.open()))


def in_libertem(job: Job, file: Input, target: float) -> Sequence[Entry]:
    if not (file.libertem_format and (run := job.libertem)):
        return []
    return [
        Entry("LiberTEM", tools.libertem(name), lambda c: run(c, file.in_libertem(c)), name, target)
        for name in file.libertem_executors
    ]


def in_dask(job: Job, file: Input) -> Entry:
    def run(_: None) -> Any:
        import dask.base

        assert job.dask
        return dask.base.compute(job.dask(file.in_dask()), num_workers=CORES)[0]

    return Entry("dask", no_tool, run)


def _in_processes(name: str, work: Callable[[Hdf5, slice], Any], file: Hdf5) -> Entry:
    """HDF5 has one lock a process, so its users share out the scan's rows among processes."""
    step = -(-file.scan.nav_shape[0] // CORES)
    shares = [slice(start, start + step) for start in range(0, file.scan.nav_shape[0], step)]
    return Entry(name, tools.processes, lambda pool: sum(pool.map(partial(work, file), shares)))


def _add_frames(file: Hdf5, rows: slice) -> Any:
    data, columns = file.array(), file.scan.nav_shape[1]
    total = np.zeros(file.scan.sig_shape, np.uint64)
    for row in range(len(data))[rows]:
        for start in range(0, columns, 32):
            total += data[row, start : start + 32].sum(axis=0, dtype=np.uint32)
    return total


def _sparsify(file: Hdf5, rows: slice) -> int:
    from bslz4_to_sparse import chunk2sparse

    data, tables = file.array(), []
    decode = chunk2sparse(np.ones(file.scan.sig_shape, np.uint8), data.dtype)
    for row in range(len(data))[rows]:
        for column in range(file.scan.nav_shape[1]):
            tables.append(decode.coo(data.id.read_direct_chunk((row, column, 0, 0))[1], 0))
    return sum(table[0] for table in tables)


sum_in_h5py = partial(_in_processes, "h5py", _add_frames)
sparsify_in_bslz4 = partial(_in_processes, "bslz4_to_sparse", _sparsify)
