import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.consumers.folding import blanked, fold, make_tile, random_cases, set_up
from tilestream.core.shapes import whole


class Computes(ts.PerFrame):
    def __init__(self, compute):
        self.function = compute

    def compute(self, tile):
        return self.function(tile.data)


class Lit(ts.PerFrame):
    whole_frames = False

    def compute(self, tile):
        return np.count_nonzero(tile.data, axis=(1, 2))


def first_row(data):
    return data[:, 0]


def test_values_land_at_their_positions():
    for rng, data, roi in random_cases("u1"):
        rows = fold(Computes(first_row), data, rng, roi)
        assert_array_equal(rows, blanked(data[:, :, 0], roi), strict=True)
        assert_array_equal(fold(Lit(), data, rng, roi), blanked((data != 0).sum((2, 3)), roi))


def test_a_state_covers_only_its_frames():
    data = np.broadcast_to(1, (10**9, 2, 2))
    lit, meta = set_up(Lit(), data)
    state = lit.add(lit.zero(meta), make_tile(data, np.array([5, 10**8]), whole((2, 2))))
    assert len(pickle.dumps(state)) < 1000


def test_the_parts_of_frames_do_not_pile_up():
    data = np.ones((50, 300, 1))
    lit, meta = set_up(Lit(), data)
    state = lit.zero(meta)
    for y in range(300):
        assert np.isnan(lit.finish(pickle.loads(pickle.dumps(state)))).all()
        tile = make_tile(data, np.arange(50), (slice(y, y + 1), slice(0, 1)))
        state = lit.merge(state, lit.add(lit.zero(meta), tile))
    assert (lit.finish(state) == 300).all()


def test_live_views_change_no_bit():
    data = np.random.default_rng(0).normal(size=(99, 60, 1))
    sums, meta = set_up(ts.FrameSum(), data)
    watched, left_alone = sums.zero(meta), sums.zero(meta)
    for y in range(60):
        tile = make_tile(data, np.arange(3), (slice(y, y + 1), slice(0, 1)))
        watched, left_alone = sums.add(watched, tile), sums.add(left_alone, tile)
        sums.finish(copy.deepcopy(watched))
    assert_array_equal(sums.finish(watched), sums.finish(left_alone))


def test_many_partitions():
    data = np.arange(100_000.0).reshape(-1, 1, 1)
    rows, meta = set_up(Computes(first_row), data)
    state = rows.zero(meta)
    for frame in np.arange(len(data))[:, None]:
        state = rows.merge(
            state, rows.add(rows.zero(meta), ts.Tile(data[frame], frame, whole((1, 1))))
        )
    assert_array_equal(rows.finish(state), data[:, 0])


@pytest.mark.parametrize("compute", [np.sum, lambda data: None, lambda data: ["a"] * len(data)])
def test_wrong_values_are_refused(compute):
    with pytest.raises(ts.JobError, match="one entry a frame"):
        fold(Computes(compute), np.ones((3, 2, 2)))


def square(data):
    return np.eye(len(data))


def test_values_of_changing_shape_are_refused():
    with pytest.raises(ts.JobError, match="use MapFrames"):
        fold(Computes(square), np.ones((31, 2, 2)), np.random.default_rng(0))
