import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import tilestream as ts
from tests.consumers.folding import DTYPES, blanked, fold, random_cases, set_up, widened


def binary(rng, shape):
    return rng.random((3, *shape)) < 0.6


def overlapping(rng, shape):
    return rng.normal(size=(7, *shape)) * (rng.random((7, *shape)) < 0.9)


def apart(rng, shape):
    bands = np.arange(np.prod(shape)).reshape(shape) // 50 % 3
    return np.stack([(bands == k) * rng.normal(size=shape) for k in range(3)]).astype("f4")


def scattered(rng, shape):
    return rng.normal(size=(20, *shape)) * (rng.random((20, *shape)) < 0.02)


def phases(rng, shape):
    return np.exp(1j * rng.normal(size=(2, *shape)))


def assert_within_bounds(result, data, masks, roi):
    expected = blanked(np.tensordot(widened(data), widened(masks), ((-2, -1), (1, 2))), roi)
    bound = 1e-6 * np.tensordot(abs(widened(data)), abs(widened(masks)), ((-2, -1), (1, 2)))
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert np.isnan(result[~roi]).all()
    assert (abs(result - expected) <= bound)[roi].all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_frame_sums_and_binary_masks_are_exact_on_integers(dtype):
    tolerance = 1e-8 if np.dtype(dtype).kind in "fc" else 0
    for rng, data, roi in random_cases(dtype):
        masks = binary(rng, data.shape[2:])
        expected = blanked(np.einsum("abyx,kyx->abk", widened(data), masks), roi)
        assert_allclose(fold(ts.Masks(masks), data, rng, roi), expected, 0, tolerance, strict=True)
        expected = blanked(widened(data).sum((2, 3)), roi)
        assert_allclose(fold(ts.FrameSum(), data, rng, roi), expected, 0, tolerance, strict=True)


@pytest.mark.parametrize("dtype", ["u2", "i4", "f4", "c8"])
@pytest.mark.parametrize("make", [overlapping, apart, scattered, phases])
def test_weighted_masks_in_every_form(dtype, make):
    for rng, data, roi in random_cases(dtype):
        masks = make(rng, data.shape[2:])
        matrix = sparse.csr_matrix(masks.reshape(len(masks), -1))
        for form in (masks, list(masks), matrix, [sparse.coo_array(mask) for mask in masks]):
            assert_within_bounds(fold(ts.Masks(form), data, rng, roi), data, masks, roi)


@pytest.mark.parametrize("dtype", ["bool", "u2", "f4", "c8"])
@pytest.mark.parametrize("make", [binary, overlapping, scattered, phases])
def test_sparse_tiles(dtype, make):
    for rng, data, roi in random_cases(dtype, 3):
        data = data * (rng.random(data.shape) < 0.1)
        masks = make(rng, data.shape[2:])
        matrix = sparse.csr_array(masks.reshape(len(masks), -1))
        assert_within_bounds(fold(ts.Masks(matrix), data, rng, roi, sparse=True), data, masks, roi)
        expected = blanked(widened(data).sum((2, 3)), roi)
        assert_allclose(fold(ts.FrameSum(), data, rng, roi, sparse=True), expected, strict=True)


@pytest.mark.parametrize(("dtype", "value"), [("u2", 65535), ("i2", -32768), ("u4", 2**32 - 1)])
def test_saturated_frames_do_not_wrap(dtype, value):
    data = np.full((5, 700, 701), value, dtype)
    for reduction in (ts.FrameSum(), ts.Masks(np.ones((700, 701)))):
        assert_array_equal(fold(reduction, data), np.full(5, float(value * 700 * 701)), strict=True)


@pytest.mark.parametrize(
    ("pixel", "weight"),
    [(65535, 0.1), (3e38, 1.1), (1e-44, 0.3), (1e-30, 1e-30), (7, 1e-300), (7, 1e250)],
)
def test_the_error_bound_holds_at_the_edges_of_float32(pixel, weight):
    data, masks = np.full((5, 300, 300), pixel, "f4"), np.full((4, 300, 300), weight)
    assert_within_bounds(fold(ts.Masks(masks), data), data, masks, np.ones(5, bool))


def test_the_far_tail_of_a_mask_counts():
    data, masks = np.zeros((2, 20, 20), "u2"), np.exp(-(ts.masks.distances((20, 20))[None] ** 2))
    data[:, 0, 0] = 9
    assert_within_bounds(fold(ts.Masks(masks), data), data, masks, np.ones(2, bool))


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("make", [binary, overlapping, apart, scattered])
def test_nan_and_inf_count_only_under_a_weight(make, is_sparse):
    rng = np.random.default_rng(0)
    data, masks = rng.random((21, 19, 23), "f4"), make(rng, (19, 23))
    data.flat[rng.integers(data.size, size=30)] = [np.nan, np.inf, -np.inf] * 10
    with np.errstate(invalid="ignore"):
        expected = np.where(masks, widened(data)[:, None] * masks, 0).sum((2, 3))
    assert_allclose(fold(ts.Masks(masks), data, rng, sparse=is_sparse), expected, 0, 1e-4)


def test_result_shapes():
    data, mask = np.ones((2, 3, 4, 5), "u2"), np.ones((4, 5))
    for roi, value in ((None, 20.0), (np.zeros(6, bool), np.nan)):
        for masks, shape in ((mask, ()), (sparse.csr_array(mask), ()), ([mask], (1,))):
            result = fold(ts.Masks(masks), data, roi=roi)
            assert_array_equal(result, np.full((2, 3, *shape), value), strict=True)
    assert (fold(ts.Masks([0 * mask]), data) == 0).all()


@pytest.mark.parametrize("sig_shape", [(70,), (5, 6, 7)])
@pytest.mark.parametrize("make", [binary, overlapping, scattered])
def test_frames_of_other_dimensions(sig_shape, make):
    rng = np.random.default_rng(3)
    data, masks = rng.integers(0, 9, (13, *sig_shape), "u2"), make(rng, sig_shape)
    expected = data.reshape(13, -1) @ masks.reshape(len(masks), -1).T
    assert_allclose(fold(ts.Masks(masks), data, rng, sig_dims=len(sig_shape)), expected, 0, 1e-3)


def test_binary_masks_travel_as_bits():
    reduction, _ = set_up(ts.Masks(np.ones((3, 256, 256))), np.empty((1, 256, 256), "u2"))
    assert len(pickle.dumps(reduction)) < 3 * 256 * 256 / 8 + 1000


@pytest.mark.parametrize("masks", [np.ones((5, 4)), np.ones((2, 20)), sparse.eye(21)])
def test_masks_that_do_not_fit_are_refused(masks):
    with pytest.raises(ts.JobError, match=r"do not fit frames of \(4, 5\)"):
        fold(ts.Masks(masks), np.ones((2, 4, 5)))


@pytest.mark.parametrize("masks", [[], "disk", [np.ones(2), np.ones(3)], [[np.nan]], lambda: 1])
def test_what_is_no_mask_is_refused(masks):
    with pytest.raises(ts.TilestreamError, match="Masks"):
        ts.Masks(masks)
