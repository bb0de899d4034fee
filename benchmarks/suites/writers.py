"""Copies of a `.npy` file, synced to disk. The ceiling writes and syncs as many bytes as the output
has. h5py has one process, since only one can write a file without MPI."""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow.parquet

import tilestream as ts
from benchmarks import jobs, machine, tools
from benchmarks.cells import Bench, Cell, Entry, Race, no_tool
from benchmarks.files import Input, Npy
from benchmarks.hdf5_files import FILTERS, Hdf5
from benchmarks.scans import Array, Scan


def cells(bench: Bench) -> Iterator[Cell]:
    npy = Npy(bench.data, Scan(bench.size))
    copy = partial(_copy, bench, npy)
    for codec in ("bitshuffle", "Blosc"):
        writer = partial(ts.WriteHDF5, compression=codec.lower())
        yield copy(f"WriteHDF5, {codec}", ".h5", writer, _in_h5py(bench, npy, codec))
    yield copy("WriteZarr, Blosc", ".zarr", ts.WriteZarr)
    yield copy("WriteNpy", ".npy", ts.WriteNpy)
    yield copy("WriteTiff", ".tif", ts.WriteTiff)
    yield _copy(
        bench,
        Hdf5(bench.data, Scan(bench.size, dose=0.002)),
        "WriteParquet, of Sparsify on HDF5 bitshuffle, dose 0.002",
        ".parquet",
        lambda path: ts.WriteParquet(path, ts.Sparsify(0)),
        read=lambda path: pyarrow.parquet.read_metadata(path).num_rows,
        expected=jobs.SPARSIFY.expected,
    )
    yield Race(
        "Sum after reslice, which needs no exchange",
        npy.scan.nbytes,
        Entry(
            "tilestream",
            tools.engine,
            lambda engine: engine.run(
                ts.open(npy.path, nav_shape=(npy.scan.count,)).reslice(1), ts.Sum()
            ),
        ),
        needs=[npy.make],
        expected=lambda: npy.scan.pool.sum(axis=1)[npy.scan.order.ravel()],
    )


def _last_row(scan: Scan) -> Array:
    return np.asarray(scan.pool[scan.order[-1, -8:]])


def _read_last_row(path: Path) -> Array:
    return np.asarray(ts.open(path)[-1, -8:])


def _copy(
    bench: Bench,
    source: Input,
    name: str,
    suffix: str,
    writer: Callable[[Path], Any],
    *peers: Entry,
    read: Callable[[Path], Any] = _read_last_row,
    expected: Any = _last_row,
) -> Race:
    path, sizes = bench.scratch / f"copy{suffix}", []

    def answer(path: Path) -> Any:
        sizes.append(sum(each.stat().st_size for each in [path, *path.rglob("*")]))
        return read(path)

    empty = partial(machine.empty, bench.scratch)
    return Race(
        name,
        source.scan.nbytes,
        Entry(
            "tilestream",
            tools.engine,
            lambda engine: engine.run(source.open(), writer(path)),
            before=empty,
            answer=answer,
        ),
        peers,
        Entry("the disk", no_tool, lambda _: _write(path, sizes[0]), target=0, before=empty),
        needs=[source.make],
        stored_bytes=lambda: sizes[0],
        expected=partial(expected, source.scan),
        check=np.testing.assert_equal,
    )


@cache
def _noise() -> bytes:
    return np.random.default_rng(0).bytes(2**22)


def _write(path: Path, size: int) -> None:
    with path.open("wb", buffering=0) as file:
        for start in range(0, size, len(_noise())):
            file.write(_noise()[: size - start])
            os.posix_fadvise(file.fileno(), start, len(_noise()), os.POSIX_FADV_DONTNEED)
        os.fsync(file.fileno())


def _in_h5py(bench: Bench, source: Npy, codec: str) -> Entry:
    def run(_: None) -> Path:
        path, frames = bench.scratch / "h5py.h5", source.array()
        chunks = (1, min(8, frames.shape[1]), *frames.shape[2:])
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=frames, chunks=chunks, **FILTERS[codec])
        with path.open("rb") as written:
            os.fsync(written.fileno())
        return path

    empty = partial(machine.empty, bench.scratch)
    return Entry("h5py", no_tool, run, target=2, before=empty, answer=_read_last_row)
