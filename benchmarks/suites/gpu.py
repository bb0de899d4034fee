"""From the page cache to three virtual images, on a GPU and on the same host's CPUs. The scans are
64 times the ordinary size, as a GPU would finish that in milliseconds. The targets are for an H100.
Without a GPU, this suite is empty."""

import io
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import tilestream as ts
from benchmarks import jobs
from benchmarks.cells import Bench, Cell, Entry, Figure, Race
from benchmarks.hdf5_files import FILTERS, Hdf5
from benchmarks.machine import CORES
from benchmarks.races import ours
from benchmarks.scans import Array, Scan
from benchmarks.timing import best_time

TARGETS = {"6x": (2.0, 100), "40x": (0.018, 300)}
"""By compression: the dose that gives about that, and the least GB/s of decoded pixels."""
TILE_BYTES = 2**28


class Precompressed(Hdf5):
    """The same file, made quickly: each distinct frame goes through the filter once."""

    def write(self, path: Path) -> None:
        with h5py.File(io.BytesIO(), "w") as scratch:
            pool = self._create(scratch, (1, *self.scan.pool.shape))
            pool[0] = self.scan.pool
            chunks = [pool.id.read_direct_chunk((0, n, 0, 0))[1] for n in range(pool.shape[1])]
        with h5py.File(path, "w") as file:
            data = self._create(file, self.scan.shape).id
            for position, frame in np.ndenumerate(self.scan.order):
                data.write_direct_chunk((*position, 0, 0), chunks[frame])

    def _create(self, file: Any, shape: tuple[int, ...]) -> Any:
        chunks = (1, 1, *self.scan.sig_shape)
        return file.create_dataset("data", shape, "u2", chunks=chunks, **FILTERS["bitshuffle"])


def cells(bench: Bench) -> Iterator[Cell]:
    if not _has_gpu():
        print("The gpu suite is skipped: there is no GPU, or no CuPy.", file=sys.stderr)
        return
    tile_bytes = min(TILE_BYTES, bench.size)
    yield Figure("Upload from pinned memory", "GB/s", partial(_upload_rate, tile_bytes))
    for name, (dose, least) in TARGETS.items():
        file = Precompressed(bench.data, Scan(64 * bench.size, dose=dose))
        on_cpu = ours(jobs.RINGS, file)
        on_gpu = replace(on_cpu, tool=gpu_engine)
        yield Race(
            f"{jobs.RINGS.name} on a GPU, {name}",
            file.scan.nbytes,
            on_gpu,
            peers=[replace(on_cpu, name="the CPUs", target=2)],
            needs=[file.make],
            stored_bytes=file.stored_bytes,
            expected=partial(_images, file.scan),
            check=np.testing.assert_array_equal,
        )
        job_rate, kernel_rate = (
            partial(_rate, on_gpu, file),
            partial(_decoding_rate, file, tile_bytes),
        )
        yield Figure(f"The job, {name}", "GB/s", job_rate, gpu_engine, None, least, [file.make])
        yield Figure(f"The decoder alone, {name}", "GB/s", kernel_rate, needs=[file.make])


def gpu_engine() -> ts.Engine:
    return ts.Engine(workers=CORES, device="gpu")


def _has_gpu() -> bool:
    try:
        import cupy

        return bool(cupy.cuda.runtime.getDeviceCount())
    except (ImportError, RuntimeError):
        return False


def _images(scan: Scan) -> Array:
    sums = np.einsum("fyx,kyx->fk", scan.pool, jobs.rings(scan.sig_shape), dtype=np.float64)
    return np.asarray(sums[scan.order])


def _rate(entry: Entry, file: Hdf5, engine: ts.Engine) -> float:
    return file.scan.nbytes / (best_time(entry, engine).value or np.nan) / 1e9


def _best_rate(nbytes: int, work: Callable[[], object]) -> float:
    import cupy

    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        cupy.cuda.get_current_stream().synchronize()
        seconds.append(time.perf_counter() - start)
    return nbytes / min(seconds) / 1e9


def _upload_rate(nbytes: int, _: None) -> float:
    import cupy

    host = np.frombuffer(cupy.cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)
    device = cupy.empty(nbytes, np.uint8)
    return _best_rate(nbytes, partial(device.set, host, cupy.cuda.get_current_stream()))


def _decoding_rate(file: Hdf5, nbytes: int, _: None) -> float:
    """Of one tile whose compressed bytes are already on the device."""
    from tilestream.gpu.chunks import Chunks
    from tilestream.gpu.uploading import Upload, Uploader

    frames = np.arange(max(nbytes // file.scan.frame_bytes, 1))
    chunks = Chunks(file.open().pipeline.source, frames)
    stored = Upload(Uploader(device=0, threads=1), chunks.pieces).result()
    return _best_rate(len(frames) * file.scan.frame_bytes, partial(chunks.decode, stored))
