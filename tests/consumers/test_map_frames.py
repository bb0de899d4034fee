import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.consumers.folding import blanked, fold, random_cases

RAMP = np.arange(4, dtype="u2").repeat(6).reshape(4, 2, 3)


def brightest(frame):
    return frame.max()


@pytest.mark.parametrize(
    "fn", [brightest, numba.njit(brightest), lambda f: (f.min(), 2j), lambda f: f[:2, :3]]
)
def test_regular_results_make_an_array(fn):
    for rng, data, roi in random_cases("u2"):
        expected = blanked([[fn(frame) for frame in row] for row in data], roi)
        assert_array_equal(fold(ts.MapFrames(fn), data, rng, roi), expected, strict=True)


def test_peak_lists_make_a_table():
    for rng, data, roi in random_cases("u2"):
        table = fold(ts.MapFrames(lambda f: np.argwhere(f > 65300), ragged=True), data, rng, roi)
        found = np.argwhere(((data > 65300) & roi[..., None, None]).reshape(-1, *data.shape[2:]))
        assert table.to_pydict() == {"frame": found[:, 0].tolist(), "value": found[:, 1:].tolist()}


@pytest.mark.parametrize(
    ("fn", "columns"),
    [
        (
            lambda f: list(range(f[0, 0])),
            {"frame": [1, 2, 2, 3, 3, 3], "value": [0, 0, 1, 0, 1, 2]},
        ),
        (lambda f: [(1, 2)] * (f[0, 0] // 3), {"frame": [3], "value": [[1, 2]]}),
        (lambda f: 7 if f[0, 0] == 2 else None, {"frame": [2], "value": [7]}),
        (lambda f: [1j] * (f[0, 0] // 3), {"frame": [3], "value": [[0, 1]]}),
        (lambda f: {"top": f.max()}, {"frame": [0, 1, 2, 3], "top": [0, 1, 2, 3]}),
        (lambda f: {"x": f[f > 2][:2], "k": "a"}, {"frame": [3, 3], "x": [3, 3], "k": ["a", "a"]}),
        (lambda f: np.ones(f[0, 0] // 3, "i4,f4"), {"frame": [3], "f0": [1], "f1": [1.0]}),
        (lambda f: None, {"frame": []}),
    ],
)
def test_other_results_that_make_a_table(fn, columns):
    for seed in range(4):
        table = fold(ts.MapFrames(fn), RAMP, np.random.default_rng(seed))
        assert table.to_pydict() == columns


def test_a_reused_buffer_does_not_change_earlier_results():
    buffer = np.zeros(3)
    result = fold(ts.MapFrames(lambda frame: np.sum(frame, 0, out=buffer)), RAMP)
    assert_array_equal(result, RAMP.sum(1))


def test_no_frames():
    none = np.zeros(4, bool)
    assert_array_equal(fold(ts.MapFrames(brightest), RAMP, roi=none), np.full(4, np.nan))
    assert fold(ts.MapFrames(brightest, ragged=True), RAMP, roi=none).num_rows == 0


@pytest.mark.parametrize(
    ("fn", "problem"),
    [
        (lambda f: np.ones(f[0, 0]), "ragged=False"),
        (lambda f: np.ones((2, f[0, 0] + 1)), "beyond their first axis"),
        (lambda f: {"a": [1], "b": [1, 2]}, "lengths"),
        (lambda f: {"frame": 1}, "taken"),
        (lambda f: ([1], [1, 2]), "different shapes"),
        (lambda f: object(), "not made of numbers"),
    ],
)
def test_results_with_no_form_are_refused(fn, problem):
    with pytest.raises(ts.JobError, match=problem):
        fold(ts.MapFrames(fn, ragged=False), RAMP)
