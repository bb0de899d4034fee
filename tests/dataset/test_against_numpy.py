"""Any source, chunking, codec, scan, views and plan give what NumPy gives."""

import math
import warnings

import dask.array as da
import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.sparse
import zarr

import tilestream as ts
from tests.helpers import KeepTiles, assemble

DTYPES = ["u1", "u2", ">u2", "i2", "u4", "i8", "f4", ">f4", "f8", "c8"]
CODECS = [
    {},
    hdf5plugin.Bitshuffle(),
    hdf5plugin.LZ4(),
    hdf5plugin.Blosc(),
    hdf5plugin.Zstd(),
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": "lzf"},
]
KINDS = [
    "hdf5",
    "hdf5",
    "hdf5",
    "contiguous",
    "npy",
    "raw",
    "array",
    "memory",
    "dask",
    "zarr",
    "csr",
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def lengths(rng, shape):
    return tuple(int(rng.integers(1, length + 1)) for length in shape)


def opened(rng, stored, folder, **options):
    kind, chunks, path = pick(rng, KINDS), lengths(rng, stored.shape), folder / "data"
    if kind in ("hdf5", "contiguous"):
        with h5py.File(path, "w") as file:
            layout = {"chunks": chunks, **pick(rng, CODECS)} if kind == "hdf5" else {}
            file.create_dataset("data", data=stored, **layout)
        return ts.open(path, **options)
    if kind == "npy":
        np.save(path, np.asarray(stored, order=pick(rng, "CF")))
        return ts.open(path.with_suffix(".npy"), **options)
    if kind == "zarr":
        zarr.create_array(path, data=stored, chunks=chunks, config={"write_empty_chunks": True})
        return ts.open(path, **options)
    if kind == "memory":
        tile_shape = lengths(rng, (5, *stored.shape[-2:]))
        return ts.MemoryDataset(
            stored, tile_shape=tile_shape, partitions=rng.integers(1, 9), **options
        )
    if kind == "dask":
        return ts.open(da.from_array(stored, chunks), **options)
    if kind == "array":
        return ts.open(np.asarray(stored, order=pick(rng, "CF")), **options)
    frames, sig_shape = stored.reshape(-1, math.prod(stored.shape[-2:])), stored.shape[-2:]
    if kind == "csr":
        matrix = scipy.sparse.csr_array(frames.astype(stored.dtype.newbyteorder("=")))
        return ts.open(matrix, sig_shape=sig_shape, **options)
    path.write_bytes(b"head" + b"".join(b"<" + frame.tobytes() + b">>" for frame in frames))
    layout = {"file_header": 4, "frame_header": 1, "frame_footer": 2, "dtype": stored.dtype}
    return ts.open(path, format="raw", sig_shape=sig_shape, **layout, **options)


def repaired(frames, bad):
    result = frames.copy()
    for y, x in np.argwhere(bad):
        around = np.s_[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
        good = frames[:, *around][:, ~bad[around]]
        result[:, y, x] = good.mean(axis=1) if good.size else 0
    return result


def viewed(rng, dataset, frames, present):
    """One more view, on the dataset and on its reference."""
    height, width = dataset.sig_shape
    match pick(rng, ["select", "crop", "correct", "bin", "astype", "map"]):
        case "select":
            roi = rng.random(dataset.nav_shape) < 0.7
            return dataset.select(roi), frames, present & roi.ravel()
        case "crop":
            y, x = slice(rng.integers(height), None), slice(None, rng.integers(1, width + 1))
            return dataset.crop(y, x), frames[:, y, x], present
        case "correct":
            dark, gain = rng.integers(0, 9, (2, height, width))
            bad = rng.random((height, width)) < pick(rng, [0, 0.1, 0.7])
            corrected = dataset.correct(dark, gain / 2, bad)
            assert corrected.dtype == np.result_type(np.float32, dataset.dtype)
            return corrected, repaired((frames - dark) * gain / 2, bad), present
        case "bin":
            down, across = lengths(rng, (min(height, 4), min(width, 4)))
            kept = frames[:, : height // down * down, : width // across * across]
            sums = kept.reshape(len(frames), -1, down, width // across, across).sum(axis=(2, 4))
            return dataset.bin((down, across)), sums, present
        case "astype":
            return dataset.astype(np.result_type(float, dataset.dtype)), frames, present
    return dataset.map(lambda block: block.swapaxes(1, 2)), frames.swapaxes(1, 2), present


@pytest.fixture(scope="module")
def tight(engine):
    with ts.Engine(workers=2, memory=600) as tight:
        yield tight


@pytest.mark.parametrize("seed", range(240))
def test_every_way_out_equals_numpy(seed, tmp_path, inline, engine, tight):
    rng = np.random.default_rng(seed)
    shape = lengths(rng, pick(rng, [(30, 12, 12), (6, 6, 12, 12)]))
    stored = rng.integers(0, 200, shape).astype(pick(rng, DTYPES))
    count = math.prod(shape[:-2])
    nav_shape = pick(rng, [shape[:-2], shape[:-2], lengths(rng, (6, 6))])
    offset = pick(rng, [0, 0, int(rng.integers(1 - math.prod(nav_shape), count))])
    with warnings.catch_warnings(action="ignore", category=ts.TilestreamWarning):
        dataset = opened(rng, stored, tmp_path, nav_shape=nav_shape, sync_offset=offset)

    shown = np.arange(math.prod(nav_shape)) + offset
    present = (shown >= 0) & (shown < count)
    frames = stored.reshape(-1, *shape[-2:])[shown.clip(0, count - 1)]
    frames = frames.astype(np.result_type(float, frames))
    for _ in range(rng.integers(4)):
        dataset, frames, present = viewed(rng, dataset, frames, present)
    expected = np.where(present[:, None, None], frames, np.nan).reshape(dataset.shape)
    assert dataset.frame_count == present.sum()

    def check(actual, wanted=expected):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-2)

    runner = pick(rng, [inline, inline, engine, tight])
    options = {"fuse": pick(rng, [True, True, False]), "partition_size": pick(rng, [None, 1, 999])}
    check(assemble(dataset, runner.run(dataset, KeepTiles(), **options)))
    ordered = pick(rng, [True, False])
    tile_shape = pick(rng, [None, lengths(rng, (5, *dataset.sig_shape))])
    tiles = list(runner.tiles(dataset, ordered=ordered, tile_shape=tile_shape))
    check(assemble(dataset, tiles))
    if ordered:
        assert np.all(np.diff([tile.frames[0] for tile in tiles]) >= 0)
    if tile_shape:
        assert all(np.all(np.less_equal(tile.data.shape, tile_shape)) for tile in tiles)
    check(dataset[...])
    check(dataset.to_dask().compute(scheduler="synchronous"))
    if dataset.dtype in (np.uint16, np.float32):  # each dtype more costs a compilation
        results = runner.run(dataset, {"sum": ts.Sum(), "frames": ts.FrameSum()}, **options)
        check(results["sum"], frames[present].sum(axis=0))
        check(results["frames"], expected.sum(axis=(-2, -1)))
