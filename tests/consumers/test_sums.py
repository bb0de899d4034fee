import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilestream as ts
from tests.consumers.folding import (
    DTYPES,
    REAL_DTYPES,
    fold,
    make_tile,
    random_cases,
    set_up,
    widened,
)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sum_mean_and_std_equal_numpy(dtype):
    wide = {"b": "u8", "u": "u8", "i": "i8", "f": "f8", "c": "c16"}[np.dtype(dtype).kind]
    for rng, data, roi in random_cases(dtype):
        total, expected = fold(ts.Sum(), data, rng, roi), data[roi].sum(0, dtype=wide)
        if wide in ("u8", "i8"):
            assert_array_equal(total, expected, strict=True)
        else:
            assert_allclose(total, expected, 1e-12, 1e-9, strict=True)
        frames = widened(data[roi])
        assert_allclose(fold(ts.Mean(), data, rng, roi), frames.mean(0), 1e-12, 1e-9, strict=True)
        assert_allclose(fold(ts.Std(), data, rng, roi), frames.std(0), 1e-9, strict=True)


@pytest.mark.parametrize("dtype", ["bool", "u2", "i4", "f4", "c8"])
def test_sum_of_sparse_tiles(dtype):
    for rng, data, roi in random_cases(dtype):
        data = data * (rng.random(data.shape) < 0.1)
        assert_allclose(fold(ts.Sum(), data, rng, roi, sparse=True), widened(data[roi]).sum(0))


@pytest.mark.parametrize(("dtype", "value"), [("u2", 65535), ("i2", -32768), ("u4", 2**32 - 1)])
@pytest.mark.parametrize("frames", [1001, 65536, 65537, 200_000])
def test_sum_does_not_wrap(dtype, value, frames):
    data = np.full((frames, 2, 3), value, dtype)
    for rng in (None, *map(np.random.default_rng, range(4))):
        assert (fold(ts.Sum(), data, rng) == value * frames).all()


def test_mean_of_values_whose_sum_would_wrap():
    assert (fold(ts.Mean(), np.full((8, 2, 2), 2**62, "i8")) == 2.0**62).all()


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e9), ("u4", 4e9), ("u2", 65000)])
def test_std_is_stable_under_an_offset(dtype, offset):
    rng = np.random.default_rng(0)
    counts = rng.poisson(2, (999, 5, 7))
    counts[:, 0, 0] = 3
    std = fold(ts.Std(), (counts + offset).astype(dtype), rng)
    assert_allclose(std, counts.std(0), 1e-6)


@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_log_sum_equals_numpy(dtype):
    for rng, data, roi in random_cases(dtype):
        frames = widened(data[roi])
        expected = np.log(frames - frames.min((1, 2), keepdims=True) + 1).sum(0)
        assert_allclose(fold(ts.LogSum(), data, rng, roi), expected, 1e-12, 1e-12, strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u8", "f2", "f4"])
def test_log_sum_of_the_widest_range_does_not_overflow(dtype):
    info = np.finfo(dtype) if dtype[0] == "f" else np.iinfo(dtype)
    data = np.tile(np.array([info.min, info.max], dtype), (700, 1, 1))
    expected = [[0, 700 * np.log(float(info.max) - float(info.min) + 1)]]
    for rng in (None, np.random.default_rng(1)):
        assert_allclose(fold(ts.LogSum(), data, rng), expected, 1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Sum", "Mean", "Std", "Min", "Max"])
def test_nan_and_inf_spread_as_in_numpy(name):
    data = np.ones((9, 2, 3), "f4")
    data[4, 0], data[0, 1, 0], data[8, 1, 0] = (np.nan, np.inf, -np.inf), np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        expected = getattr(np, name.lower())(data, axis=0)
    for seed in range(5):
        assert_array_equal(fold(getattr(ts, name)(), data, np.random.default_rng(seed)), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Sum", "LogSum", "Mean", "Std", "Min", "Max"])
def test_no_frames(name):
    result = fold(getattr(ts, name)(), np.ones((3, 4, 5), "u2"), roi=np.zeros(3, bool))
    assert_array_equal(result, np.full((4, 5), 0 if "Sum" in name else np.nan))


@pytest.mark.parametrize("reduction", [ts.Mean(), ts.Max()])
def test_a_live_view_is_nan_where_no_part_has_come(reduction):
    data = np.full((3, 4, 5), 7, "u2")
    reduction, meta = set_up(reduction, data)
    tile = make_tile(data, np.arange(3), (slice(0, 2), slice(0, 5)))
    view = reduction.finish(reduction.add(reduction.zero(meta), tile))
    assert (view[:2] == 7).all()
    assert np.isnan(view[2:]).all()


@pytest.mark.parametrize("sig_dims", [1, 3])
def test_frames_of_other_dimensions(sig_dims):
    rng = np.random.default_rng(0)
    data = rng.integers(0, 99, (11, *[6] * sig_dims), "u2")
    for name in ("Sum", "Std", "Max"):
        result = fold(getattr(ts, name)(), data, rng, sig_dims=sig_dims)
        assert_allclose(result, getattr(np, name.lower())(data, axis=0))
