"""An NXtomo scan of 800x1280 `uint16` frames, with Poisson noise, in one bitshuffle-LZ4 chunk a
frame. The reslice has four times the size of an ordinary cell and the default budget of 256 MiB.
Each whole sinogram then gives its maximum over the angles, and its middle column. After a map, the
sinograms cannot come straight from the file. dask runs in threads and holds the whole volume, which
is faster than `rechunk` in processes or with `p2p`. Saved files have one chunk a frame, and are
synced to disk. Memory is the rise in the private and shared pages of all processes during the job,
without the page cache."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import h5py
import hdf5plugin
import numpy as np

import tilestream as ts
from benchmarks import tools
from benchmarks.cells import Bench, Cell, Entry, Figure, Race, no_tool
from benchmarks.machine import CORES, empty, kib_in_use
from benchmarks.scans import Array
from benchmarks.tomography_scans import DARK, DATA, FLAT, KEYS, PROJECTION, TomographyScan
from tilestream.core.sizes import format_size

FLOOR = np.float32(1e-7)


def cells(bench: Bench) -> Iterator[Cell]:
    yield from _reslice(TomographyScan(bench.data, 4 * bench.size))
    yield _exchange(TomographyScan(bench.data, bench.size))
    for compression in ("bitshuffle", None):
        yield _save(TomographyScan(bench.data, bench.size), bench.scratch, compression)


def probe(sinograms: Array) -> Array:
    """Of one sinogram or many. It looks at each pixel, and shows any that is at the wrong angle."""
    middle = sinograms[..., sinograms.shape[-1] // 2]
    return np.concatenate([sinograms.max(axis=-2), middle], axis=-1)


class Projections:
    """The frames after the darks and flats, as an array for dask."""

    def __init__(self, scan: TomographyScan) -> None:
        self.path, self.shape = scan.path, (scan.count, *scan.sig_shape)
        self.dtype, self.ndim = np.dtype("u2"), 3

    def __getitem__(self, key: tuple[slice, ...]) -> Array:
        with h5py.File(self.path, rdcc_nbytes=0) as file:
            first = len(file[DATA]) - self.shape[0]
            start, stop, _ = key[0].indices(self.shape[0])
            return np.asarray(file[DATA][first + start : first + stop, *key[1:]])

    def in_dask(self, frames: int) -> Any:
        return da.from_array(self, (frames, -1, -1), name=False, meta=np.empty((0, 0, 0), "u2"))


def rechunk(scan: TomographyScan, _: None) -> Array:
    sinograms = Projections(scan).in_dask(32).rechunk((-1, 32, -1), method="tasks")
    probes = sinograms.swapaxes(0, 1).map_blocks(
        probe,
        drop_axis=1,
        chunks=(sinograms.chunks[1], scan.count + scan.sig_shape[1]),
        meta=np.empty((0, 0), "u2"),
    )
    return np.asarray(probes.compute(scheduler="threads", num_workers=CORES))


def _reslice(scan: TomographyScan) -> Iterator[Cell]:
    def run(engine: ts.Engine) -> Any:
        return engine.run(ts.tomo.open(scan.path).reslice(1), ts.MapFrames(probe))

    ours = Entry("tilestream", tools.engine, run)
    peers = [Entry("dask", no_tool, partial(rechunk, scan), "threads", target=2)]
    name = f"Reslice of {format_size(scan.size)}"
    yield Race(
        name,
        scan.nbytes,
        ours,
        peers,
        needs=[scan.make],
        stored_bytes=scan.stored_bytes,
        expected=partial(_probes, scan),
        check=np.testing.assert_array_equal,
    )
    for entry in (ours, *peers):
        title = f"{name}, peak memory of {entry.name} {entry.setting}".strip()
        yield Figure(title, "MiB", partial(_peak_rise, entry.run), entry.tool, needs=[scan.make])


def _exchange(scan: TomographyScan) -> Race:
    def run(engine: ts.Engine) -> Any:
        return engine.run(ts.tomo.open(scan.path).map(np.asarray).reslice(1), ts.MapFrames(probe))

    return Race(
        f"Reslice of {format_size(scan.size)} after a map, through an exchange",
        scan.nbytes,
        Entry("tilestream", tools.engine, run),
        needs=[scan.make],
        expected=partial(_probes, scan),
        check=np.testing.assert_array_equal,
    )


def _probes(scan: TomographyScan) -> Array:
    pool, middle = scan.pool(PROJECTION), scan.sig_shape[1] // 2
    return np.hstack([pool[np.unique(scan.order)].max(axis=0), pool[scan.order, :, middle].T])


def _peak_rise(run: Callable[[Any], Any], handle: Any) -> float:
    peak = idle = kib_in_use()
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(run, handle)
        while not job.done():
            peak = max(peak, kib_in_use())
            time.sleep(0.02)
        job.result()
    return (peak - idle) / 1024


def _tables(darks: Array, flats: Array) -> tuple[Array, Array]:
    dark, flat = (each.mean(axis=0, dtype=np.float32) for each in (darks, flats))
    return dark, np.maximum(flat - dark, FLOOR)


def _attenuation(frames: Array, dark: Array, span: Array) -> Array:
    out: Array = np.subtract(frames, dark, dtype=np.float32)
    np.maximum(np.divide(out, span, out=out), FLOOR, out=out)
    return np.negative(np.log(out, out=out), out=out)


def store(scan: TomographyScan, path: Path, compression: str | None, _: None) -> Path:
    with h5py.File(scan.path) as file:
        keys = file[KEYS][()]
        dark, span = _tables(*(file[DATA][np.flatnonzero(keys == kind)] for kind in (DARK, FLAT)))
    volume = Projections(scan).in_dask(8)
    volume = volume.map_blocks(
        lambda block: _attenuation(block, dark, span), name="normalize", meta=dark[None, :0]
    )
    storage = {"chunks": (1, *scan.sig_shape), **(hdf5plugin.Bitshuffle() if compression else {})}
    with h5py.File(path, "w", rdcc_nbytes=0) as file:
        data = file.create_dataset("data", volume.shape, "f4", fill_time="never", **storage)
        da.store(volume, data, lock=False, scheduler="threads", num_workers=CORES)
    with path.open("rb") as written:
        os.fsync(written.fileno())
    return path


def _save(scan: TomographyScan, scratch: Path, compression: str | None) -> Race:
    path, some = scratch / "normalized.h5", np.unique(np.linspace(0, scan.count - 1, 8, dtype=int))

    def run(engine: ts.Engine) -> Any:
        writer = ts.WriteHDF5(path, compression=compression, layout="httomo")
        return engine.run(ts.tomo.open(scan.path).normalize(), writer)

    def read(path: Path) -> Array:
        with h5py.File(path) as file:
            return np.asarray(file["data"][some])

    def expected() -> Array:
        dark, flat = (scan.pool(kind).mean(axis=0) for kind in (DARK, FLAT))
        return np.asarray(-np.log((scan.pool(PROJECTION)[scan.order[some]] - dark) / (flat - dark)))

    common: dict[str, Any] = {"before": partial(empty, scratch), "answer": read}
    in_dask = partial(store, scan, path, compression)
    return Race(
        f"Normalise and save, {compression or 'uncompressed'}",
        scan.nbytes,
        Entry("tilestream", tools.engine, run, **common),
        [Entry("dask", no_tool, in_dask, "with h5py", target=2, **common)],
        needs=[scan.make],
        expected=expected,
        check=partial(np.testing.assert_allclose, rtol=0, atol=1e-5),
    )
