import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import tilestream as ts
from tests.consumers.folding import blanked, fold, random_cases, widened


def beams(y, x):
    """Frames of 9x17 whose centres of mass lie at (y, x) from the middle."""
    rows = np.maximum(0, 1 - abs(np.arange(9) - 4 - y[..., None]))
    columns = np.maximum(0, 1 - abs(np.arange(17) - 8 - x[..., None]))
    return rows[..., :, None] * columns[..., None, :]


@pytest.mark.parametrize("dtype", ["bool", "i2", "u2", "u4", "f2", "f8"])
def test_shift_equals_scipy(dtype):
    for rng, data, roi in random_cases(dtype):
        shape = data.shape[2:]
        data, center, mask = abs(data), rng.random(2) * shape, rng.random(shape) < 0.8
        near = np.hypot(*(np.indices(shape) - center[:, None, None])) <= 20
        for options, kept, origin in (
            ({}, True, np.array(shape) // 2),
            ({"center": center, "radius": 20, "mask": mask}, mask & near, center),
        ):
            frames = widened(data) * kept
            expected = [[ndimage.center_of_mass(frame) - origin for frame in row] for row in frames]
            com = fold(ts.CenterOfMass(**options), data, rng, roi)
            assert_allclose(com.shift, blanked(expected, roi), 0, 1e-9, strict=True)
            assert_allclose(com.intensity, blanked(frames.sum((2, 3)), roi))
            assert_allclose(com.magnitude, np.linalg.norm(com.shift, axis=-1))


@pytest.mark.parametrize(
    ("shift", "options", "expected"),
    [
        ((0, 1), {"rotation": 90}, (1, 0)),
        ((1, 2), {"flip_y": True}, (-1, 2)),
        ((1, 2), {"flip_y": True, "rotation": 90}, (2, 1)),
    ],
)
def test_flip_and_then_rotation(shift, options, expected):
    com = fold(ts.CenterOfMass(**options), beams(*np.array(shift)[:, None]))
    assert_allclose(com.shift, [expected], atol=1e-12)
    assert com.divergence is com.curl is com.phase is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("descan", [None, "plane"])
def test_empty_frames_are_zero_and_missing_ones_nan(descan):
    data = np.zeros((2, 2, 20, 20), "f4")
    data[:, :, 0, 0] = np.nan  # outside the radius
    com = fold(ts.CenterOfMass(radius=5, descan=descan), data, roi=np.arange(4) > 0)
    assert_array_equal(com.shift[..., 0], [[np.nan, 0], [0, 0]])
    com = fold(ts.CenterOfMass(descan=descan), data, roi=np.zeros(4, bool))
    assert all(np.isnan(field).all() for field in (com.shift, com.curl, com.phase))


def test_divergence_and_curl_equal_numpy():
    y, x = np.random.default_rng(0).uniform(-3, 3, (2, 6, 7))
    com = fold(ts.CenterOfMass(), beams(y, x))
    assert_allclose(com.divergence, np.gradient(y, axis=0) + np.gradient(x, axis=1), atol=1e-12)
    assert_allclose(com.curl, np.gradient(y, axis=1) - np.gradient(x, axis=0), atol=1e-12)


@pytest.mark.parametrize("roi", [np.ones((20, 25), bool), ts.masks.ring((20, 25), 2.5, 8.5)])
def test_phase_is_the_surface_whose_slope_is_the_shift(roi):
    i, j = np.indices(roi.shape)
    phase = 0.05 * i**2 - 0.04 * i * j + 0.03 * j**2 + j
    com = fold(ts.CenterOfMass(), beams(0.1 * i - 0.04 * j, 0.06 * j - 0.04 * i + 1), roi=roi)
    assert_allclose(com.phase, blanked(phase - phase[roi].mean(), roi), atol=1e-6)
    assert_allclose(com.divergence, np.where(roi, 0.16, np.nan))


def test_descan_is_fitted_to_the_frames_that_hold_something():
    i, j = np.indices((6, 7))
    y, x, roi = 0.3 * i - 0.1 * j + 1, 0.2 * j - 2, i + j > 2
    data = beams(y, x)
    data[4, 4] = 0
    lit = roi & data.any((2, 3))
    flat = fold(ts.CenterOfMass(descan="plane"), data, roi=roi).magnitude
    assert_allclose(flat, np.where(roi, 0, np.nan), atol=1e-12)
    centred = fold(ts.CenterOfMass(descan="mean"), data, roi=roi).shift
    assert_allclose(centred[lit, 0], y[lit] - y[lit].mean(), atol=1e-12)


@pytest.mark.parametrize(
    "options", [{"center": (1,)}, {"radius": -1}, {"mask": np.ones(3)}, {"mask": np.eye(4) / 2}]
)
def test_options_that_do_not_fit_are_refused(options):
    with pytest.raises(ts.JobError, match=f"CenterOfMass: {next(iter(options))}"):
        fold(ts.CenterOfMass(**options), np.ones((2, 4, 4)))


def test_spectra_are_refused():
    with pytest.raises(ts.JobError, match="2-D frames"):
        fold(ts.CenterOfMass(), np.ones((2, 4)), sig_dims=1)
