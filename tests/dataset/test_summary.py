from xml.etree import ElementTree

import numpy as np

import tilestream as ts
from tilestream.dataset.summary import as_html


def test_a_notebook_shows_the_users_text_as_text(tmp_path):
    np.save(path := tmp_path / "<b>&$x$.npy", np.zeros((2, 3, 4, 4), np.uint16))
    page = ElementTree.fromstring(as_html(ts.open(path).bin(2)))
    cells = [cell.text for cell in page.iter("code")]
    assert {str(path), "(2, 3, 2, 2): 2 x 3 positions, frames of 2 x 2", "bin(2, 2)"} < set(cells)
    assert not list(page.iter("b"))
