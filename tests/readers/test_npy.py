import os

import numpy as np
import pytest

from tests.readers.checks import assert_reads, noise
from tilestream.core.errors import SourceError
from tilestream.readers import npy
from tilestream.readers.description import npy_trailer, pack_blank
from tilestream.readers.formats import open_source


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("sig_dims", [None, 1, 3, 4])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_any_order_version_and_frame(tmp_path, monkeypatch, order, sig_dims, version):
    monkeypatch.setattr(npy, "FORTRAN_BLOCK", 100)
    data = np.array(noise((3, 4, 5, 6), ">i4"), order=order)
    with open(tmp_path / "a.npy", "wb") as stream:
        np.lib.format.write_array(stream, data, version)
    source = open_source(tmp_path / "a.npy", sig_dims=sig_dims)
    assert source.sig_dims == (sig_dims or 2)
    assert_reads(source, data)


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.array([[Tripwire()]]), "never unpickled"),
        (np.zeros((2, 2), [("a", ">u2")]), "pixels must be"),
        (np.zeros((0, 2, 2)), "no pixels"),
        (np.float32(1), "shape"),
    ],
)
def test_refusals(tmp_path, data, message):
    np.save(tmp_path / "a.npy", data)
    with pytest.raises(SourceError, match=rf"a\.npy.*{message}"):
        open_source(tmp_path / "a.npy")


def test_a_cut_file_is_refused_at_open(tmp_path):
    np.save(path := tmp_path / "a.npy", noise((3, 4, 5)))
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(SourceError, match=r"a\.npy is cut short"):
        open_source(path)


def test_a_saved_description_is_taken_up(tmp_path):
    np.save(path := tmp_path / "a.npy", noise((2, 2, 5)))
    blank = np.array([False, True, False, False])
    saved = {"format_version": 1, "shape": [2, 2, 5], "sig_dims": 1, "metadata": {"a": 1}}
    with path.open("ab") as stream:
        stream.write(npy_trailer(saved | {"blank": pack_blank(blank)}))
    source = open_source(path)
    assert (source.sig_dims, source.metadata, source.blanks_declared) == (1, {"a": 1}, True)
    np.testing.assert_array_equal(open_source([path, path]).blank, np.tile(blank, 2))
