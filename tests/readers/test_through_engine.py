"""Each kind of source, planned and read by real readers."""

import os

import numpy as np
import pytest
import scipy.sparse
import tifffile
import zarr

import tilestream as ts
from tests.readers import builders
from tests.readers.checks import noise

DATA = noise((4, 6, 8, 128), high=4)
FRAMES = DATA.reshape(24, 8, 128)


def fortran(folder):
    np.save(folder / "a.npy", np.asfortranarray(DATA))
    return folder / "a.npy"


def merlin(folder):
    builders.write_mib(folder / "a.mib", FRAMES, raw=True, quad=True)
    return builders.write_hdr(folder / "a.hdr", 24, per_trigger=6)


def sharded(folder):
    zarr.create_array(folder / "a", data=DATA, chunks=(2, 2, 4, 64), shards=(2, 4, 8, 128))
    return folder / "a"


def compressed_tiffs(folder):
    for number, row in enumerate(DATA):
        tifffile.imwrite(folder / f"{number}.tif", row, compression="zlib")
    return folder


def raw_csr(folder):
    return builders.write_csr(
        folder, scipy.sparse.csr_array(DATA.reshape(24, -1)), (4, 6), (8, 128)
    )


def lazy(_):
    array = pytest.importorskip("dask.array").from_array(DATA.T + 1, (50, 3, 4, 3)).T
    return array.map_blocks(lambda block: block - 1)


def sparse_array(_):
    return scipy.sparse.coo_array(DATA)


@pytest.mark.parametrize(
    "make", [fortran, merlin, sharded, compressed_tiffs, raw_csr, lazy, sparse_array]
)
def test_a_selected_crop_equals_numpy(engine, tmp_path, make):
    roi = noise((4, 6), seed=1) < 60
    scan = ts.open(make(tmp_path), nav_shape=(4, 6)).select(roi).crop(slice(1, 7), slice(3, 99))
    out = engine.run(scan, {"sum": ts.Sum(), "each": ts.FrameSum()}, partition_size="8KiB")
    expected = DATA[..., 1:7, 3:99]
    np.testing.assert_array_equal(out["sum"], expected[roi].sum(0))
    np.testing.assert_array_equal(out["each"], np.where(roi, expected.sum((2, 3)), np.nan))


def test_a_file_cut_during_a_job_fails_it_by_name(engine, tmp_path):
    np.save(path := tmp_path / "cut.npy", np.ones((64, 512, 512), "u1"))

    def cut(frame):
        os.truncate(path, 1000)
        return frame.sum()

    with ts.Engine(workers=1) as own, pytest.raises(ts.SourceError, match=r"cut\.npy was cut"):
        own.run(ts.open(path), ts.MapFrames(cut))


def test_kept_pixels_outlive_their_file(inline, tmp_path):
    np.save(path := tmp_path / "a.npy", np.ones((4, 1024, 1024), "u1"))
    scan = ts.open(path)
    kept = [scan[1], *(tile.data for tile in inline.tiles(scan))]
    with path.open("r+b") as stream:
        stream.write(bytes(path.stat().st_size))
    assert all(data.all() for data in kept)
