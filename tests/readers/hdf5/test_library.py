import os

import h5py
import hdf5plugin
import numpy as np
import pytest

import tilestream as ts
from tests.readers.checks import assert_reads, noise, read
from tests.readers.hdf5.building import BITSHUFFLE, chunked, create, ramp, write
from tilestream.readers.hdf5 import open_source


@pytest.mark.parametrize(
    "codec",
    [{"compression": "szip"}, {"scaleoffset": 0, **BITSHUFFLE}, hdf5plugin.Blosc("snappy")],
)
def test_other_filters(tmp_path, codec):
    data = noise((7, 5, 20, 9), ">i4")
    source = open_source(write(tmp_path / "a.h5", data, chunks=(3, 4, 8, 8), **codec))
    assert not source.storage["direct"]
    assert_reads(source, data, rounds=20)


def test_a_plugin_is_not_given_a_damaged_chunk(tmp_path):
    path = write(
        tmp_path / "a.h5", noise((2, 40, 40)), chunks=(1, 40, 40), scaleoffset=0, **BITSHUFFLE
    )
    with h5py.File(path, "a") as file:
        stored = file["data"].id.read_direct_chunk((1, 0, 0))[1]
        file["data"].id.write_direct_chunk((1, 0, 0), stored[:12] + b"\x7f" + stored[13:-1])
    with pytest.raises(ts.SourceError, match=r"a.h5 is damaged.*\(1, 0, 0\)"):
        read(open_source(path))


def test_a_chunk_that_hdf5_rejects(tmp_path):
    path = write(tmp_path / "a.h5", ramp(2), chunks=(1, 4, 6), scaleoffset=0, compression="gzip")
    with h5py.File(path, "a") as file:
        file["data"].id.write_direct_chunk((1, 0, 0), b"not deflate")
    with pytest.raises(ts.SourceError, match=r"a\.h5 cannot be read"):
        read(open_source(path))


def test_an_unknown_filter_is_refused_at_once(tmp_path):
    options = {"chunks": (1, 4, 6), "compression": 300, "allow_unknown_filter": True}
    with pytest.raises(ts.SourceError, match=r"a\.h5.*unknown HDF5 filter 300"):
        open_source(write(tmp_path / "a.h5", shape=(2, 4, 6), dtype="u2", **options))


@pytest.mark.parametrize("layout", ["contiguous", "chunked", "compact"])
def test_numbers_with_padding_bits(tmp_path, layout):
    stored = h5py.h5t.STD_U16LE.copy()
    stored.set_precision(12)
    stored.set_offset(4)
    properties = (
        chunked((1, 4, 6)) if layout == "chunked" else h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    )
    if layout == "compact":
        properties.set_layout(h5py.h5d.COMPACT)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        create(file, (3, 4, 6), properties, stored)[...] = ramp(3)
    assert_reads(open_source(tmp_path / "a.h5"), ramp(3))


def test_pixels_in_a_raw_file_beside_it(tmp_path):
    (tmp_path / "pixels.raw").write_bytes(b"head" + ramp(3).tobytes())
    path = write(tmp_path / "a.h5", shape=(3, 4, 6), dtype="u2", external=[("pixels.raw", 4, 144)])
    source = open_source(path)
    assert_reads(source, ramp(3))
    assert source.files == (str(path), str(tmp_path / "pixels.raw"))
    os.truncate(tmp_path / "pixels.raw", 100)
    for attempt in (lambda: read(source), lambda: open_source(path)):
        with pytest.raises(ts.SourceError, match=r"pixels\.raw \w+ cut short"):
            attempt()


@pytest.mark.parametrize(
    "data", [np.zeros((2, 2), "S3"), np.zeros((2, 2), "u1,u1"), 5, np.zeros((0, 2, 2))]
)
def test_arrays_without_pixels(tmp_path, data):
    with pytest.raises(ts.SourceError, match=r"a\.h5"):
        open_source(write(tmp_path / "a.h5", data), key="data")
