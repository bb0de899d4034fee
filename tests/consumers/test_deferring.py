import numpy as np
import pytest
from numpy.testing import assert_allclose

import tilestream as ts

SHAPE = (24, 40)


class OwnSum(ts.Sum):
    pass


def scan(dtype, **options):
    rng = np.random.default_rng(0)
    dark = rng.uniform(30_000, 31_000, SHAPE).astype("f4")
    data = (dark + rng.poisson(2, (4, 5, *SHAPE))).astype(dtype)
    bad = rng.random(SHAPE) < 0.05
    bad[:3, :3] = True
    dataset = ts.MemoryDataset(data, tile_shape=(3, 10, 40), partitions=3)
    corrected = dataset.correct(dark, rng.uniform(0.5, 2, SHAPE), bad, **options)
    return corrected.select(rng.random((4, 5)) < 0.8), rng.normal(size=(3, *SHAPE))


@pytest.mark.parametrize("repair", ["mean", "zero"])
@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
def test_sums_of_raw_pixels_equal_those_of_corrected_ones_under_a_large_dark(inline, dtype, repair):
    dataset, weights = scan(dtype, repair=repair)
    frames = np.full((20, *SHAPE), np.nan)
    for tile in inline.tiles(dataset):
        frames[tile.frames, *tile.sig] = tile.data
    frames = frames.reshape(dataset.shape)
    out = inline.run(dataset, {"sum": ts.Sum(), "mean": ts.Mean()})
    assert_allclose(out["sum"], np.nansum(frames, (0, 1)), 0, 1e-5, strict=True)
    assert_allclose(out["mean"], np.nanmean(frames, (0, 1)), 0, 1e-6, strict=True)
    for masks in (weights, weights > 0, weights[0]):
        expected = np.tensordot(frames, masks, ((-2, -1), (-2, -1)))
        assert_allclose(inline.run(dataset, ts.Masks(masks)), expected, 0, 1e-4, strict=True)


def test_readers_skip_the_correction_only_if_no_consumer_needs_it(inline):
    dataset, weights = scan("u2")
    linear = {"sum": ts.Sum(), "masks": ts.Masks(weights)}
    assert inline.plan(dataset, linear).frame_bytes == 2 * np.prod(SHAPE)
    for other in (ts.Max(), OwnSum()):
        assert inline.plan(dataset, linear | {"other": other}).frame_bytes == 4 * np.prod(SHAPE)


def test_no_frames_add_up_to_zero(inline):
    dataset, _ = scan("u2")
    assert not inline.run(dataset.select(np.zeros((4, 5), bool)), ts.Sum()).any()
