from xml.etree import ElementTree

import h5py
import numpy as np

import tilestream as ts


def test_a_notebook_shows_the_users_text_as_text(tmp_path):
    np.save(path := tmp_path / "<b>&$x$.npy", np.zeros((2, 3, 4, 4), np.uint16))
    page = ElementTree.fromstring(ts.open(path).bin(2)._repr_html_())
    cells = [cell.text for cell in page.iter("code")]
    assert {str(path), "(2, 3, 2, 2): 2 x 3 positions, frames of 2 x 2", "bin(2, 2)"} < set(cells)
    assert not list(page.iter("b"))


def test_acquisition_values_have_a_row_each_with_their_units(tmp_path):
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        detector = file.create_group("entry/instrument/detector")
        detector.attrs["NX_class"] = "NXdetector"
        detector["data"], detector["count_time"] = np.ones((2, 4, 4)), np.float32(0.1)
        detector["count_time"].attrs["units"] = "s"
    assert ">acquisition/count_time: 0.1 s<" in ts.open(tmp_path / "a.nxs")._repr_html_()
