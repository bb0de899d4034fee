import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.consumers.folding import REAL_DTYPES, fold, make_tile, random_cases, set_up, widened


@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize("threshold", [-0.5, 0, 100.5, 60000, np.inf])
def test_rows_equal_numpy(dtype, threshold):
    for rng, data, roi in random_cases(dtype, 3):
        frames = data.reshape(-1, *data.shape[2:])
        found = np.nonzero((widened(frames) > threshold) & roi.reshape(-1, 1, 1))
        for sparse in {False, threshold >= 0 and dtype != "f2"}:
            table = fold(ts.Sparsify(threshold), data, rng, roi, sparse=sparse)
            assert table.column_names == ["frame", "y", "x", "value"]
            assert_array_equal([table[name] for name in ("frame", "y", "x")], found)
            assert_array_equal(table["value"].to_numpy(), frames[found], strict=True)


def test_the_rows_of_one_tile_of_spectra():
    data = np.array([[0, 5, np.nan], [0, 0, 0], [7, 0, np.inf]])
    sparsify, _ = set_up(ts.Sparsify(), data, sig_dims=1)
    table = sparsify.rows(make_tile(data, np.array([2, 0]), (slice(1, 3),)))
    assert table.schema == sparsify.schema
    assert table.to_pydict() == {"frame": [0, 2], "axis_0": [1, 2], "value": [5, np.inf]}


def test_a_negative_threshold_asks_for_dense_tiles():
    assert set_up(ts.Sparsify(-1), np.ones((1, 2, 2)))[0].backend == "numpy"


@pytest.mark.parametrize("threshold", [np.nan, "3", [1, 2], None])
def test_what_is_no_threshold_is_refused(threshold):
    with pytest.raises(ts.JobError, match="one number"):
        fold(ts.Sparsify(threshold), np.ones((1, 2, 2)))
