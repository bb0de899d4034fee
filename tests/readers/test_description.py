import numpy as np
import pytest

import tilestream as ts
from tilestream.readers.description import npy_trailer, read_npy_trailer, restore

# Exactly as written, since users hold files like this.
VERSION_1 = {
    "format_version": 1,
    "shape": [2, 5, 4],
    "sig_dims": 1,
    "dtype": "uint16",
    "blank": "eJxb4AAAAYIA4Q==",
    "metadata": {"voltage": 200},
    "provenance": {"source": "scan.mib", "views": [], "version": "0.1.0"},
}


def test_version_1_still_opens():
    fields = restore(VERSION_1, "out")
    assert np.flatnonzero(fields.pop("blank")).tolist() == [0, 2, 9]
    assert fields == {"shape": (2, 5, 4), "sig_dims": 1, "metadata": {"voltage": 200}}


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({**VERSION_1, "format_version": 2}, "Upgrade"),
        ({**VERSION_1, "shape": [20, 5, 4]}, "damaged"),
        ({**VERSION_1, "blank": "AAAA"}, "damaged"),
        ({}, "damaged"),
        ("[", "damaged"),
    ],
)
def test_newer_or_damaged(stored, message):
    with pytest.raises(ts.SourceError, match=f"^out .*{message}"):
        restore(stored, "out")


def test_other_bytes_after_an_array_are_no_trailer(tmp_path):
    path = tmp_path / "a.npy"
    for tail in (b"", b"x" * 50, b"second array" + npy_trailer(VERSION_1)):
        path.write_bytes(b"array" + tail)
        assert read_npy_trailer(path, 5) is None
