import json
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.consumers.writers.driving import COMPRESSIONS, DTYPES, counts, write
from tilestream.core.meta import axis


@pytest.mark.parametrize("key", ["data", "entry/data/data", "/entry/a/b/frames"])
def test_calibration_blanks_and_provenance(tmp_path, key):
    data, blank = counts((2, 3, 4, 5)), np.eye(2, 3, dtype=bool)
    axes = [axis("y", 0.5, 1, "Å"), axis("x\0", 2), axis(), axis("kx", 3, -6, "1/nm")]
    metadata = {"axes": axes, "long": "x" * 100_000}
    writer = ts.WriteHDF5(tmp_path / "out.h5", key)
    path = write(writer, data, blank=blank, metadata=metadata, source="a.mib", views=("bin(2)",))
    with h5py.File(path) as file:
        group = file
        while "default" in group.attrs:
            group = group[group.attrs["default"]]
        assert group.attrs["NX_class"] == "NXdata"
        array = group[group.attrs["signal"]]
        assert array == file[key]
        y, _, plain, kx = group.attrs["axes"]
        assert plain == "."
        assert_array_equal(group[y], [1, 1.5])
        assert_array_equal(group[kx], [-6, -3, 0, 3, 6])
        assert dict(group[y].attrs) == {"long_name": "y", "units": "Å"}
        assert_array_equal(group[array.attrs["tilestream_blank"]][()], blank, strict=True)
        assert json.loads(array.attrs["tilestream_metadata"]) == metadata
        provenance = json.loads(array.attrs["tilestream_provenance"])
        assert (provenance["source"], provenance["views"]) == ("a.mib", ["bin(2)"])
        assert provenance["version"] == file.attrs["creator_version"]
        assert array.attrs["tilestream_format_version"] == 1


def h5dump(*arguments):
    return subprocess.run(["h5dump", *arguments], capture_output=True, text=True, check=True).stdout


@pytest.mark.skipif(not shutil.which("h5dump"), reason="needs h5dump, ideally of HDF5 1.10")
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_the_system_hdf5_reads_it(tmp_path, compression):
    data = counts((9, 70, 131))
    path = write(ts.WriteHDF5(tmp_path / "out.h5", compression=compression, chunks=4), data)
    assert path.read_bytes()[8] == 2  # the superblock's version
    assert "tilestream_provenance" in h5dump("-A", path)
    try:
        h5dump("-d", "data", "-b", "LE", "-o", tmp_path / "dump", path)
    except subprocess.CalledProcessError:
        if compression in ("gzip", None):
            raise
        pytest.skip(f"the system's HDF5 has no {compression} plugin")
    assert (tmp_path / "dump").read_bytes() == data.tobytes()


@pytest.mark.skipif(not shutil.which("h5dump"), reason="needs h5dump, ideally of HDF5 1.10")
def test_the_system_hdf5_knows_every_dtype(tmp_path):
    for dtype in DTYPES:
        writer = ts.WriteHDF5(tmp_path / "out.h5", compression=None, overwrite=True)
        path = write(writer, counts((2, 2, 2), dtype), blank=np.array([True, False]))
        assert "(1,1,0):" in h5dump(path)


@pytest.mark.parametrize(
    ("axis_in_front", "options", "views", "chunks"),
    [
        (0, {}, (), (1, 5, 6)),
        (0, {"chunk_axis": 1, "chunks": 2}, (), (7, 2, 6)),
        (0, {}, ("reslice(1)", "reslice(1)"), (1, 5, 6)),
        (1, {}, ("reslice(1)", "bin(1)"), (7, 1, 6)),
        (1, {"slicing_axis": 1, "chunks": 2}, (), (7, 2, 6)),
        (2, {"chunks": 4}, ("reslice(2)",), (7, 5, 4)),
    ],
)
def test_httomo_layout(tmp_path, axis_in_front, options, views, chunks):
    volume, angles = counts((7, 5, 6), "f4"), np.linspace(0, np.pi, 7)
    axes = [axis(name) for name in ("angle", "y", "x")]
    axes.insert(0, axes.pop(axis_in_front))
    path = write(
        ts.WriteHDF5(tmp_path / "out.h5", layout="httomo", **options),
        np.moveaxis(volume, axis_in_front, 0),
        size=3,
        metadata={"angles": angles.tolist(), "axes": axes},
        views=views,
    )
    with h5py.File(path) as file:
        assert_array_equal(file["data"], volume)
        assert file["data"].chunks == chunks
        assert_array_equal(file["angles"], angles)
        assert_array_equal(file["data_dims/detector_x_y"], [6, 5])
        stored = json.loads(file["data"].attrs["tilestream_metadata"])
        assert [entry["name"] for entry in stored["axes"]] == ["angle", "y", "x"]


def test_given_angles_win(tmp_path):
    writer = ts.WriteHDF5(tmp_path / "out.h5", layout="httomo", angles=[1, 2])
    with h5py.File(write(writer, counts((2, 3, 4)), metadata={"angles": [0, 0]})) as file:
        assert_array_equal(file["angles"], [1, 2])


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"key": "/"}, (2, 3, 4), "no name"),
        ({"key": "a//b"}, (2, 3, 4), "no name"),
        ({"layout": "savu"}, (2, 3, 4), "unknown"),
        ({"angles": [0, 1]}, (2, 3, 4), "need layout"),
        ({"layout": "httomo", "key": "a"}, (2, 3, 4), "at /data"),
        ({"layout": "httomo"}, (2, 3, 4), "Give angles="),
        ({"layout": "httomo", "angles": [0]}, (2, 3, 4), "1 angles for 2 projections"),
        ({"layout": "httomo", "angles": [0]}, (2, 2, 3, 4), "stack of images"),
        ({"layout": "httomo", "angles": [0], "slicing_axis": 3}, (2, 3, 4), "not 0, 1 or 2"),
    ],
)
def test_bad_options(tmp_path, options, shape, message):
    with pytest.raises(ts.TilestreamError, match=message):
        write(ts.WriteHDF5(tmp_path / "out.h5", **options), counts(shape))
