import math
from dataclasses import astuple

import numpy as np
import pytest

import tilestream as ts
from tests.consumers.folding import REAL_DTYPES, fold, random_cases


@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_stats_equal_python_arithmetic(dtype):
    for rng, data, roi in random_cases(dtype):
        if data.dtype.kind == "f":
            data.flat[rng.integers(data.size, size=9)] = [np.nan, np.inf, -np.inf] * 3
        values = [value for value in data[roi].ravel().tolist() if math.isfinite(value)]
        total, count = sum(values), len(values)
        expected = min(values), max(values), total, total / count, count, data[roi].size - count
        if data.dtype.kind == "f":
            expected = pytest.approx(expected, rel=1e-10)
        assert astuple(fold(ts.Stats(), data, rng, roi)) == expected


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_the_sum_of_extreme_integers_is_exact(dtype):
    for value in (np.iinfo(dtype).min, np.iinfo(dtype).max):
        stats = fold(ts.Stats(), np.full((3, 300, 301), value, dtype))
        assert (stats.min, stats.max, stats.sum) == (value, value, value * 3 * 300 * 301)


def test_nan_is_not_zero():
    stats = fold(ts.Stats(), np.array([[[5, 7, np.nan]]]))
    assert (stats.min, stats.mean, stats.count, stats.nonfinite) == (5, 6, 2, 1)


@pytest.mark.parametrize(("selected", "nonfinite"), [(True, 6), (False, 0)])
def test_no_finite_values(selected, nonfinite):
    stats = fold(ts.Stats(), np.full((1, 2, 3), np.inf), roi=np.array([selected]))
    assert np.isnan([stats.min, stats.max, stats.mean]).all()
    assert (stats.sum, stats.count, stats.nonfinite) == (0, 0, nonfinite)
