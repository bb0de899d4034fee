import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts


def test_edges_belong_to_the_inner_shape():
    y, x = np.mgrid[:21, :30]
    squares = (y - 10) ** 2 + (x - 15) ** 2
    assert_array_equal(ts.masks.disk((21, 30), 5), squares <= 25, strict=True)
    assert_array_equal(ts.masks.ring((21, 30), 5, 10), (squares > 25) & (squares <= 100))


def test_center_is_y_then_x():
    assert np.argwhere(ts.masks.disk((8, 9), 0.5, center=(2, 6.5))).tolist() == [[2, 6], [2, 7]]


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [("disk", (-1,)), ("ring", (6, 2)), ("disk", (2, (1,))), ("disk", (2, (1, np.nan)))],
)
def test_impossible_shapes_are_refused(shape, arguments):
    with pytest.raises(ts.TilestreamError):
        getattr(ts.masks, shape)((8, 8), *arguments)
