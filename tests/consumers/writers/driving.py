"""Drives a writer as the engine does, and reads outputs with their formats' own libraries."""

import copy
import json
import math
import pickle

import cloudpickle
import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import tifffile
import zarr

import tilestream as ts
from tilestream.core.shapes import whole

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"]
COMPRESSIONS = ["bitshuffle", "blosc", "zstd", "gzip", None]
ARRAY_WRITERS = {
    "out.h5": ts.WriteHDF5,
    "out.zarr": ts.WriteZarr,
    "out.npy": ts.WriteNpy,
    "out.tif": ts.WriteTiff,
    "frames": ts.WriteTiff,
}


def pixel_rows(tile):
    return {"value": tile.data.reshape(-1)}


WRITERS = {
    **ARRAY_WRITERS,
    "out.parquet": lambda path, **options: ts.WriteParquet(path, pixel_rows, **options),
}


def counts(shape, dtype="u2", seed=0):
    rng = np.random.default_rng(seed)
    data = rng.poisson(1.5, shape)
    if np.dtype(dtype).kind == "c":
        data = data + 1j * rng.poisson(1.5, shape)
    return data.astype(dtype)


def meta_of(data, sig_dims=2, blank=None, **fields):
    nav, sig = data.shape[:-sig_dims], data.shape[-sig_dims:]
    count = math.prod(nav) - (0 if blank is None else int(blank.sum()))
    missing = None if blank is None else blank.reshape(-1)
    return ts.Meta(nav, sig, data.dtype, count, missing=missing, **fields)


def tiles_of(data, meta, blank=None, size=4, shuffle=None):
    """`shuffle` is "tiles", "frames" or None."""
    rng = np.random.default_rng(1)
    frames = np.arange(meta.positions) if blank is None else np.flatnonzero(~blank)
    if shuffle == "frames":
        rng.shuffle(frames)
    groups = [frames[start : start + size] for start in range(0, len(frames), size)]
    if shuffle == "tiles":
        rng.shuffle(groups)
    for group in groups:
        pixels = data.reshape(-1, *meta.sig_shape)[group]
        pixels.flags.writeable = False
        yield ts.Tile(pixels, group, whole(meta.sig_shape))


class Job:
    """A writer's copies in the caller, a reader and the actor."""

    def __init__(self, writer, meta):
        self.meta, self.caller = meta, copy.copy(writer)
        self.caller.setup(meta)
        self.reader = cloudpickle.loads(cloudpickle.dumps(self.caller))

    def open(self):
        self.actor = cloudpickle.loads(cloudpickle.dumps(self.caller))
        self.actor.open(self.meta)
        return self

    def feed(self, tiles):
        for tile in tiles:
            buffers = []
            head = pickle.dumps(self.reader.prepare(tile), 5, buffer_callback=buffers.append)
            self.actor.consume(pickle.loads(head, buffers=[bytes(b.raw()) for b in buffers]))
        return self

    def close(self):
        return self.actor.close()

    def run(self, tiles):
        try:
            return self.open().feed(tiles).close()
        except BaseException:
            self.actor.abort()
            self.caller.abort()
            raise


def write(writer, data, sig_dims=2, blank=None, size=4, shuffle=None, **fields):
    meta = meta_of(data, sig_dims, blank, **fields)
    return Job(writer, meta).run(tiles_of(data, meta, blank, size, shuffle))


def read(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file["data"][()]
    if path.suffix == ".zarr":
        return zarr.open_array(path, mode="r")[...]
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".tif":
        return tifffile.imread(path)
    frames = np.stack([tifffile.imread(frame) for frame in sorted(path.glob("*.tif"))])
    shape = json.loads((path / "tilestream.json").read_text())["shape"]
    assert list(frames.shape[1:]) == shape[len(shape) - frames.ndim + 1 :]
    return frames.reshape(shape)


def with_blanks(data, blank):
    expected = data.copy()
    fill = {"f": np.nan, "c": complex(np.nan, np.nan)}.get(data.dtype.kind, 0)
    expected[blank] = fill
    return expected
