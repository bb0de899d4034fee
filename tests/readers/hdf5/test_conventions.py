import json

import h5py
import numpy as np
import pytest

import tilestream as ts
from tests.readers.checks import assert_reads, noise
from tests.readers.hdf5.building import ramp, write
from tilestream.core.meta import axis
from tilestream.readers.hdf5 import open_source

SMALL, BIG, IMAGE = ramp(2), ramp(9), np.zeros((50, 50))
GONE = h5py.ExternalLink("gone.h5", "data")


def build(tmp_path, contents):
    """A name with an @ is an attribute."""
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, value in contents.items():
            holder, _, attribute = name.partition("@")
            if not attribute:
                file[name] = value
            else:
                (file[holder] if holder in file else file.create_group(holder)).attrs[attribute] = (
                    value
                )
    return tmp_path / "a.h5"


@pytest.mark.parametrize(
    "contents",
    [
        {"/e/d/x": SMALL, "/@default": "e", "e@default": b"d", "e/d@signal": "x", "y": BIG},
        {"/e/d/x": SMALL, "e/d@signal": np.array([b"x"]), "y": BIG},
        {"/e/x": SMALL, "e/x@signal": 1, "y": BIG},
        {"/e/det/data": SMALL, "e/det@NX_class": "NXdetector", "y": BIG},
        {"/exchange/data": SMALL, "exchange/data_dark": BIG},
        {"/root/cube/data": SMALL, "root/cube@emd_group_type": "array", "y": BIG},
        {"/entry_1/data_1/data": SMALL, "y": BIG},
        {"/x": BIG, "y": SMALL, "image": IMAGE, "diode": np.zeros((999, 1, 1))},
        {"/x": SMALL, "flat_field": BIG, "darks": BIG},
        {"/x": SMALL, "logo": BIG, "logo@CLASS": "IMAGE"},
        {"/x": SMALL, "y": GONE, "z": h5py.SoftLink("/z"), "g/up": h5py.SoftLink("/")},
        {"/x": SMALL, "g/alias": h5py.SoftLink("/x"), "type": np.dtype("u2")},
        {"/x": SMALL, "/@default": "e", "e@signal": "lost", "e/lost": GONE},
        {"/x": IMAGE, "y": np.zeros((2, 2)), "text": np.zeros((99, 99, 9), "S1")},
    ],
)
def test_the_first_array_is_found(tmp_path, contents):
    assert open_source(build(tmp_path, contents)).storage["key"] == next(iter(contents))


def test_equal_candidates_are_listed_and_a_key_chooses(tmp_path):
    path = build(tmp_path, {"one/x": BIG, "two/y": BIG + 1})
    for key in (None, "three"):
        with pytest.raises(ts.SourceError, match=r"a\.h5.*/one/x.*/two/y"):
            open_source(path, key=key)
    for key in ("two", "two/y", "/two/y/"):
        source = open_source(path, key=key)
        assert_reads(source, BIG + 1)
    assert open_source(path, key="two/y").storage["other_arrays"] == [
        {"key": "/one/x", "shape": [9, 4, 6], "dtype": "uint16"}
    ]


@pytest.mark.parametrize(
    "contents",
    [
        {"data": GONE, "pixel_mask": IMAGE},
        {"e/x": GONE, "e@signal": "x", "e/positions": IMAGE},
        {"exchange/data": GONE, "exchange/data_dark": BIG},
        {"exchange/data": GONE, "exchange/reference": BIG},
    ],
)
def test_nothing_stands_in_for_a_lost_stack(tmp_path, contents):
    with pytest.raises(ts.SourceError, match=r"gone\.h5"):
        open_source(build(tmp_path, contents))


def test_an_empty_stack_is_not_replaced_by_its_darks(tmp_path):
    path = build(tmp_path, {"exchange/data": BIG[:0], "exchange/data_dark": BIG})
    with pytest.raises(ts.SourceError, match="no pixels"):
        open_source(path)


def test_nexus_axes_and_detector(tmp_path):
    detector = "entry/instrument/eiger"
    contents = {
        "entry/d/x": BIG,
        "entry/d@signal": "x",
        "entry/d@axes": ["angle", ".", "."],
        "entry/d/angle": np.linspace(10, 14, 9),
        "entry/d/angle@units": "deg",
        f"{detector}@NX_class": "NXdetector",
        f"{detector}/pixel_mask": np.eye(4, 6, dtype="i4"),
        f"{detector}/x_pixel_size": 2.0,
        f"{detector}/y_pixel_size": 3.0,
        f"{detector}/y_pixel_size@units": b"mm",
        f"{detector}/count_time": np.nan,
    }
    source = open_source(build(tmp_path, contents))
    assert source.metadata["axes"] == [
        axis("angle", 0.5, 10, "deg"),
        axis("y", 3, 0, "mm"),
        axis("x", 2),
    ]
    np.testing.assert_array_equal(source.detector_mask, np.eye(4, 6))
    json.dumps([source.metadata, source.storage], allow_nan=False)


def test_uneven_values_give_no_scale(tmp_path):
    path = build(tmp_path, {"exchange/data": BIG, "exchange/theta": np.arange(9) ** 2})
    assert open_source(path).metadata["axes"][0] == axis("theta")


def test_emd_dimensions(tmp_path):
    contents = {"g/data": BIG, "g@emd_group_type": 1, "g/dim1": [4, 6], "g/dim1@units": "[n_m^-1]"}
    assert open_source(build(tmp_path, contents)).metadata["axes"][0] == axis("dim1", 2, 4, "nm^-1")


def test_hyperspy_says_which_axes_navigate(tmp_path):
    contents = {"Experiments/s/data": BIG, "Experiments/s/metadata/General@title": "EELS"}
    for index in range(3):
        values = {"navigate": index < 2, "scale": 0.5, "units": "_None_"}
        contents |= {f"Experiments/s/axis-{index}@{name}": v for name, v in values.items()}
    source = open_source(build(tmp_path, contents))
    assert source.sig_dims == 1
    assert source.metadata == {"axes": [axis(scale=0.5)] * 3, "title": "EELS"}


@pytest.mark.parametrize("libver", ["earliest", "v110"])
@pytest.mark.parametrize("chunks", [None, (4, 5, 1), (7, 9, 2)])
def test_velox_stores_the_frame_axis_last(tmp_path, chunks, libver):
    data = noise((7, 9, 5))
    options = {"chunks": chunks, "maxshape": (7, 9, None)} if chunks else {}
    source = open_source(
        write(tmp_path / "a.emd", data, "Data/Image/f0/Data", libver=libver, **options)
    )
    assert_reads(source, np.moveaxis(data, -1, 0))
    assert source.storage["direct"] == (chunks == (4, 5, 1))


def test_what_the_writer_records(tmp_path):
    contents = {
        "data": ramp(3),
        "data_blank": np.eye(3, 4, dtype=bool),
        "data@tilestream_blank": "data_blank",
        "data@tilestream_sig_dims": 1,
        "data@tilestream_metadata": '{"sample": "gold"}',
    }
    source = open_source(path := build(tmp_path, contents))
    assert (source.sig_dims, source.metadata) == (1, {"sample": "gold"})
    assert source.blanks_declared
    assert np.flatnonzero(source.blank).tolist() == [0, 5, 10]
    assert not open_source(path, sig_dims=2).blank.any()
    with pytest.raises(ts.SourceError, match="Upgrade"):
        open_source(build(tmp_path, contents | {"data@tilestream_format_version": 99}))
