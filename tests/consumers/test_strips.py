import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilestream as ts


@pytest.mark.parametrize("partition_size", [None, "3MiB"])
def test_frames_that_exceed_the_cache_are_reduced_in_strips(inline, tmp_path, partition_size):
    rng = np.random.default_rng(0)
    data = rng.integers(0, 2**16, (7, 1501, 1499), "u2")
    np.save(tmp_path / "big.npy", data)
    roi, mask = np.arange(7) != 2, rng.random(data.shape[1:]) < 0.5
    dataset = ts.open(tmp_path / "big.npy").select(roi)
    analyses = {"sum": ts.Sum(), "max": ts.Max(), "mean": ts.Mean(), "mask": ts.Masks(mask)}
    assert "strips" in str(inline.plan(dataset, analyses, partition_size=partition_size))
    out = inline.run(dataset, analyses, partition_size=partition_size)
    assert_array_equal(out["sum"], data[roi].sum(axis=0), strict=True)
    assert_array_equal(out["max"], data[roi].max(axis=0), strict=True)
    assert_allclose(out["mean"], data[roi].mean(axis=0))
    assert_array_equal(out["mask"], np.where(roi, data[:, mask].sum(axis=1), np.nan))
    assert all(result.flags.writeable for result in out.values())


def test_a_subclass_with_code_of_its_own_gets_whole_frames(inline, tmp_path):
    class Contrast(ts.Masks):
        def compute(self, tile):
            sums = super().compute(tile)
            return sums / sums.sum(axis=1, keepdims=True)

    data = np.random.default_rng(0).integers(1, 9, (3, 1501, 1499), "u2")
    np.save(tmp_path / "big.npy", data)
    upper = np.indices(data.shape[1:])[0] < 700
    shares = inline.run(ts.open(tmp_path / "big.npy"), Contrast([upper, ~upper]))
    assert_allclose(shares[:, 0], data[:, :700].sum(axis=(1, 2)) / data.sum(axis=(1, 2)))
