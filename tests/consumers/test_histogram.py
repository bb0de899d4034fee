import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.consumers.folding import REAL_DTYPES, fold, random_cases, widened


@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize(
    "options",
    [{"bins": 30, "range": (-7, 100)}, {"bins": [-np.inf, -3, 0, 0.5, 1, 90, 127]}, {"bins": 50}],
)
def test_counts_equal_numpy(dtype, options):
    for rng, data, roi in random_cases(dtype):
        if data.dtype.kind in "iu" and rng.random() < 0.5:
            data %= 120
        if data.dtype.kind == "f":
            data.flat[rng.integers(data.size, size=3)] = np.nan, np.inf, -np.inf
        values = widened(data[roi])
        values = values[np.isfinite(values)]
        result = fold(ts.Histogram(**options), data, rng, roi)
        assert_array_equal(result.counts, np.histogram(values, result.edges)[0], strict=True)
        if options == {"bins": 50}:
            assert result.counts.sum() == len(values)
            assert len(result.counts) <= 50
            assert_array_equal(result.edges, fold(ts.Histogram(50), data, roi=roi).edges)
        else:
            assert result.edges == pytest.approx(np.histogram_bin_edges([], **options))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values_on_the_edges_fall_as_in_numpy(dtype):
    data = (np.arange(-5, 106) / 100).astype(dtype).reshape(-1, 1, 1)
    result = fold(ts.Histogram(100, (0, 1)), data)
    for ours, theirs in zip(
        (result.counts, result.edges), np.histogram(data, 100, (0, 1)), strict=True
    ):
        assert_array_equal(ours, theirs)


def test_low_counts_get_a_bin_each():
    data = np.random.default_rng(0).poisson(1, (9, 8, 7)).astype("u4")
    result = fold(ts.Histogram(), data)
    assert_array_equal(result.counts, np.bincount(data.ravel()))
    assert_array_equal(result.edges, np.arange(data.max() + 2))


@pytest.mark.parametrize(
    "values", [[0.0, 0.0], [3.0, 3.0], [-1e-320, 1e300], [-1.7e308, 1.7e308], [1, 2**63 - 1]]
)
def test_any_span_is_covered(values):
    data = np.array(values * 5).reshape(-1, 1, 1)
    result = fold(ts.Histogram(), data, np.random.default_rng(0))
    assert_array_equal(result.counts, np.histogram(data, result.edges)[0])
    assert result.counts.sum() == 10


def test_no_values():
    data = np.full((2, 3, 3), np.nan)
    assert fold(ts.Histogram(), data).counts.tolist() == [0]
    assert fold(ts.Histogram(3, (0, 1)), data, roi=np.zeros(2, bool)).counts.tolist() == [0] * 3


@pytest.mark.parametrize(
    "arguments", [(1,), ("auto",), (2.5,), (10**12,), ([3, 1],), ([1],), (4, (2, 1)), (0, (0, 1))]
)
def test_impossible_bins_are_refused(arguments):
    with pytest.raises(ts.JobError, match="Histogram"):
        fold(ts.Histogram(*arguments), np.ones((2, 3, 3)))
