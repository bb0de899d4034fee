"""What every array writer guarantees about its output's contents."""

import json

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.consumers.writers.driving import ARRAY_WRITERS, DTYPES, counts, read, with_blanks, write
from tilestream.consumers.writers import tiff
from tilestream.core.meta import axis
from tilestream.readers import description

every_writer = pytest.mark.parametrize("name", ARRAY_WRITERS)


@every_writer
def test_every_dtype_with_blanks_in_any_order(tmp_path, name):
    blank = np.arange(15).reshape(3, 5) % 4 == 2
    blank[-1, -1] = True
    for dtype in DTYPES:
        data = counts((3, 5, 7, 9), dtype)
        path = tmp_path / f"{data.dtype}_{name}"
        assert write(ARRAY_WRITERS[name](path), data, blank=blank, shuffle="frames") == path
        as_bytes = dtype == "?" and ARRAY_WRITERS[name] is ts.WriteTiff
        expected = with_blanks(data, blank).astype("u1" if as_bytes else dtype)
        assert_array_equal(read(path), expected, strict=True)


@every_writer
@pytest.mark.parametrize(
    ("shape", "sig_dims"),
    [
        ((7,), 1),
        ((5, 6), 2),
        ((3, 4, 5), 3),
        ((6, 11), 1),
        ((2, 3, 11), 1),
        ((1, 1, 1), 2),
        ((5, 4, 1), 2),
        ((5, 1), 1),
        ((3, 4, 3), 2),
        ((2, 3, 2, 3, 4, 4), 3),
    ],
)
def test_every_number_of_axes(tmp_path, name, shape, sig_dims):
    data = counts(shape)
    path = write(ARRAY_WRITERS[name](tmp_path / name), data, sig_dims, shuffle="tiles")
    assert_array_equal(read(path), data, strict=True)
    assert list(tmp_path.iterdir()) == [path]


@every_writer
def test_nothing_selected(tmp_path, name):
    path = write(ARRAY_WRITERS[name](tmp_path / name), counts((3, 4, 5)), blank=np.ones(3, bool))
    assert_array_equal(read(path), np.zeros((3, 4, 5)))


def stored_description(path, data):
    if path.suffix == ".zarr":
        return zarr.open_array(path, mode="r").attrs["tilestream"]
    if path.suffix == ".npy":
        end = np.load(path, mmap_mode="r").offset + data.nbytes
        return json.loads(description.read_npy_trailer(path, end))
    if path.suffix == ".tif":
        with tifffile.TiffFile(path) as stack:
            return stack.shaped_metadata[0]["tilestream"]
    return json.loads((path / "tilestream.json").read_text())


@pytest.mark.parametrize("name", [name for name in ARRAY_WRITERS if name != "out.h5"])
def test_description(tmp_path, name):
    data, blank = counts((10, 4, 5)), np.arange(10) % 3 == 0
    metadata = {"axes": [axis("t", 2, 1, "µs"), axis("y"), axis("x")], "note": '</OME>"\0\n'}
    fields = {"metadata": metadata, "source": "scan.mib", "views": ("bin(2)",)}
    path = write(ARRAY_WRITERS[name](tmp_path / name), data, blank=blank, **fields)
    stored = stored_description(path, data)
    assert stored["format_version"] == 1
    assert stored["provenance"].pop("version")
    assert stored["provenance"] == {"source": "scan.mib", "views": ["bin(2)"]}
    restored = description.restore(stored, name)
    assert_array_equal(restored.pop("blank"), blank)
    assert restored == {"shape": data.shape, "sig_dims": 2, "metadata": metadata}


def test_a_stack_becomes_a_bigtiff_when_it_must(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "CLASSIC_BYTES", 100_000)
    for frames, big in [(3, False), (30, True)]:
        data = counts((frames, 50, 40))
        with tifffile.TiffFile(write(ts.WriteTiff(tmp_path / f"{frames}.TIFF"), data)) as stack:
            assert stack.is_bigtiff == big
            assert_array_equal([page.asarray() for page in stack.pages], data)


def test_metadata_that_is_not_json_is_refused(tmp_path):
    with pytest.raises(ts.JobError, match="plain JSON"):
        write(ts.WriteNpy(tmp_path / "out.npy"), counts((2, 3, 4)), metadata={"a": {1}})
