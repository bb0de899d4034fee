"""A covering sample of inputs and jobs. Unless its name says otherwise, a cell has 256x256
`uint16` frames with a mean of one count a pixel, and one frame a chunk."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec

from benchmarks import jobs
from benchmarks.cells import Bench, Cell
from benchmarks.files import Empad, InMemory, LazyDask, Merlin, Mrc, Npy, RawMerlin, Tiff, Zarr
from benchmarks.hdf5_files import Hdf5, Master, Virtual
from benchmarks.races import in_dask, ours, race, sparsify_in_bslz4, sum_in_h5py
from benchmarks.scans import Scan


def cells(bench: Bench) -> Iterator[Cell]:
    yield from _formats(bench)
    yield from _frames(bench)
    yield from _jobs(bench)


def _formats(bench: Bench) -> Iterator[Cell]:
    data, scan = bench.data, Scan(bench.size)
    npy, plain, packed = Npy(data, scan), Hdf5(data, scan, "contiguous"), Hdf5(data, scan)
    yield race(jobs.SUM, npy, in_dask(jobs.SUM, npy), libertem=2.5)
    yield race(jobs.RINGS, npy, in_dask(jobs.RINGS, npy), libertem=2.5)
    for hdf5 in (plain, packed):
        yield race(jobs.SUM, hdf5, in_dask(jobs.SUM, hdf5), sum_in_h5py(hdf5), libertem=2.5)
        yield race(jobs.RINGS, hdf5, libertem=2.5)
    yield race(jobs.MEAN, Hdf5(data, scan, "LZ4"))
    yield race(jobs.FRAME_SUM, Hdf5(data, scan, "Blosc", (1, 16)))
    yield race(jobs.SUM, Hdf5(data, scan, "Zstd"))
    yield race(jobs.SUM, Hdf5(data, scan, "gzip"))
    yield race(jobs.RINGS, Hdf5(data, scan, "bitshuffle", (16, 16, 32, 32)))
    one_file = replace(ours(jobs.SUM, packed), name="one file", target=1 / 1.15)
    for linked in (Master(data, scan), Virtual(data, scan)):
        cell = race(jobs.SUM, linked, one_file, libertem=None)
        yield replace(cell, needs=[linked.make, packed.make])
    yield race(jobs.SUM, Merlin(data, scan))
    yield race(jobs.RINGS, RawMerlin(data, scan))
    yield race(jobs.SUM, Empad(data, Scan(bench.size, (128, 128), "<f4")))
    yield race(jobs.SUM, zarr := Zarr(data, scan), in_dask(jobs.SUM, zarr))
    for blocks in (LazyDask(data, scan), InMemory(data, scan)):
        yield race(jobs.SUM, blocks, in_dask(jobs.SUM, blocks))


def _frames(bench: Bench) -> Iterator[Cell]:
    data, size = bench.data, bench.size
    huge = Npy(data, Scan(size, (4096, 4096) if size >= 2**27 else (512, 512)))
    mrc, odd = Mrc(data, Scan(size, (1024, 1024))), Tiff(data, Scan(size, (515, 509)))
    yield race(jobs.RINGS, Npy(data, Scan(size, (32, 32))))
    yield race(jobs.SUM, huge)
    yield race(jobs.RINGS, huge)
    yield race(jobs.SUM, mrc, in_dask(jobs.SUM, mrc))
    yield race(jobs.SUM, odd, in_dask(jobs.SUM, odd))
    yield race(jobs.CENTER, Merlin(data, Scan(size, dtype="u1")))
    yield race(jobs.SUM, Hdf5(data, Scan(size, (1065, 1030), "<u4")))
    yield race(jobs.FRAME_SUM, Npy(data, Scan(size, dtype=">u2")))
    yield race(jobs.RINGS, Hdf5(data, Scan(size, dose=50)))
    empty = Hdf5(data, Scan(size, dose=0.002))
    yield race(jobs.SUM, empty)
    has_bslz4 = find_spec("bslz4_to_sparse")  # it is built for x86 only
    yield race(jobs.SPARSIFY, empty, *([sparsify_in_bslz4(empty)] if has_bslz4 else []))


def _jobs(bench: Bench) -> Iterator[Cell]:
    scan = Scan(bench.size)
    npy, packed = Npy(bench.data, scan), Hdf5(bench.data, scan)
    yield race(jobs.CENTER, npy, libertem=3)
    for job in (jobs.DENSE_3, jobs.DENSE_16, jobs.SPOTS, jobs.STD, jobs.LOG_SUM, jobs.MAP_FRAMES):
        yield race(job, npy)
    yield race(jobs.CORRECTED_SUM, npy)
    yield race(jobs.CORRECTED_RINGS, npy)
    for job in (jobs.MIN, jobs.MAX, jobs.STATS):
        yield race(job, npy, in_dask(job, npy))
    yield race(jobs.HISTOGRAM, npy)
    yield race(jobs.RADIAL, npy)
    yield race(jobs.REDUCTION, packed)
