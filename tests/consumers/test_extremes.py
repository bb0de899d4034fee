import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.consumers.folding import REAL_DTYPES, fold, random_cases


@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_min_and_max_equal_numpy(dtype):
    for rng, data, roi in random_cases(dtype):
        assert_array_equal(fold(ts.Min(), data, rng, roi), data[roi].min(0), strict=True)
        assert_array_equal(fold(ts.Max(), data, rng, roi), data[roi].max(0), strict=True)


@pytest.mark.parametrize("name", ["Min", "Max", "LogSum", "Stats"])
def test_complex_values_have_no_order(name):
    with pytest.raises(ts.JobError, match=f"{name} needs real pixels"):
        fold(getattr(ts, name)(), np.ones((2, 3, 3), "c8"))
