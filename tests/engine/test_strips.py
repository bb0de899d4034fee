"""Sinograms read straight from chunks that each hold a projection."""

import h5py
import hdf5plugin
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import tilestream as ts
from tests.helpers import Collect, assemble
from tests.tomo.building import attenuation, frames_for, nxtomo, sorted_out

KEYS = np.array([2, 1, 0, 0, 0, 1, 0, 3, 0])


@pytest.fixture(scope="module")
def small():
    with ts.Engine("inline", workers=2, memory="300KiB", scratch="/nowhere") as engine:
        yield engine


def scan_file(folder, frames, codec):
    path = folder / "scan.nxs"
    nxtomo(path, KEYS, frames=frames, chunks=(1, *frames.shape[1:]), **codec)
    return path


def read(engine, dataset):
    return assemble(dataset, engine.run(dataset, Collect()))


@pytest.mark.parametrize(
    ("shape", "dtype", "codec"),
    [
        ((128, 256), "u2", hdf5plugin.Bitshuffle(1024)),  # blocks end with rows
        ((171, 211), "u2", hdf5plugin.Bitshuffle(512)),  # a short last block, and a pixel more
        ((45, 1093), "u2", hdf5plugin.Bitshuffle(512, "zstd")),  # rows longer than blocks
        ((241, 17), "f8", hdf5plugin.Bitshuffle(128)),  # just one pixel after the whole blocks
        ((171, 211), "u2", {}),
    ],
)
def test_they_equal_numpy_with_any_views_and_need_no_scratch(small, tmp_path, shape, dtype, codec):
    frames = frames_for(KEYS, shape).astype(dtype)
    path = scan_file(tmp_path, frames, codec)
    assert "exchange" not in str(small.plan(ts.open(path).reslice(1)))
    assert_array_equal(read(small, ts.open(path).reslice(1)), frames.swapaxes(0, 1))

    box = slice(3, -2), slice(5, 16)
    smooth = ts.tomo.open(path).crop(*box).normalize().reslice(1).map(maximum, halo=1)
    expected = maximum(attenuation(*sorted_out(frames[:, *box], KEYS))).swapaxes(0, 1)
    assert_allclose(read(small, smooth), expected, rtol=1e-6)


def maximum(block):
    return ndimage.maximum_filter(block, 3)


def test_on_ray(engine, tmp_path):
    frames = frames_for(KEYS, (100, 512))
    sinograms = ts.tomo.open(scan_file(tmp_path, frames, hdf5plugin.Bitshuffle())).reslice(1)
    assert "finds the blocks" in str(engine.plan(sinograms))
    assert_array_equal(read(engine, sinograms), frames[KEYS == 0].swapaxes(0, 1))


def rewrite(path, frame, change, filter_mask=0):
    with h5py.File(path, "a") as file:
        data = file["entry/instrument/detector/data"].id
        chunk = change(data.read_direct_chunk((frame, 0, 0))[1])
        data.write_direct_chunk((frame, 0, 0), chunk, filter_mask)


def test_a_chunk_unlike_the_others_is_read_whole(small, tmp_path):
    frames = frames_for(KEYS, (171, 211))
    path = scan_file(tmp_path, frames, hdf5plugin.Bitshuffle(512))
    rewrite(path, 3, lambda _: frames[3].tobytes(), filter_mask=1)
    rewrite(path, 7, lambda chunk: chunk[:99])  # an invalid frame, which nothing reads
    assert_array_equal(read(small, ts.tomo.open(path).reslice(1)), frames[KEYS == 0].swapaxes(0, 1))


@pytest.mark.parametrize(
    "damage",
    [
        lambda chunk: chunk[:-1],
        lambda chunk: chunk[:5000],
        lambda chunk: chunk[:12] + b"\xff" * 4 + chunk[16:],
        lambda chunk: chunk[:16] + b"\xff" * 99 + chunk[115:],
    ],
)
def test_a_damaged_chunk_is_an_error_that_names_the_file(small, tmp_path, damage):
    path = scan_file(tmp_path, frames_for(KEYS, (171, 211)), hdf5plugin.Bitshuffle(512))
    rewrite(path, 4, damage)
    with pytest.raises(ts.SourceError, match=r"scan\.nxs is damaged.* at \(4, 0"):
        read(small, ts.open(path).reslice(1))
