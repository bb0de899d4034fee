import h5py
import numpy as np
import pyarrow.parquet
import pytest

import tilestream as ts


@pytest.mark.parametrize("out", ["a.h5", "a.zarr", "a.npy", "a.TIF", "frames/"])
def test_the_ending_chooses_the_writer(cli, scan, out):
    cli(f"convert scan.npy {out} --crop 2:6 --astype float32")
    copy = ts.open(out)
    assert copy.dtype == np.float32
    np.testing.assert_array_equal(copy[...], scan[:, :, 2:6])
    assert "--overwrite" in cli(f"convert scan.npy {out}", 1).stderr
    cli(f"convert scan.npy {out} --overwrite")
    assert ts.open(out).shape == scan.shape


def test_writer_flags(cli, scan):
    cli("convert scan.npy a.h5 --out-key x/y --compression none --chunks 1 2 8 8")
    with h5py.File("a.h5") as file:
        assert (file["x/y"].chunks, file["x/y"].compression) == ((1, 2, 8, 8), None)
    cli("convert scan.npy a.parquet --threshold 990")
    assert pyarrow.parquet.read_table("a.parquet").num_rows == (scan > 990).sum()


def test_reslice_and_rescale(cli, scan):
    cli("convert scan.npy a.npy --nav-shape 64 --reslice 1 --rescale 0 255 --rescale-dtype uint8")
    np.testing.assert_array_equal(
        np.load("a.npy"), scan.reshape(64, 8, 8).swapaxes(0, 1).clip(0, 255)
    )


def test_refusals(cli, scan):
    assert ".zarr" in cli("convert scan.npy a.foo", 2).stderr
    assert "does not apply" in cli("convert scan.npy a.npy --compression gzip", 2).stderr
    assert "is the input" in cli("convert scan.npy scan.npy --overwrite", 1).stderr
