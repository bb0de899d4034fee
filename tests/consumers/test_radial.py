import numpy as np
import pytest
from numpy.testing import assert_allclose

import tilestream as ts
from tests.consumers.folding import blanked, fold, random_cases, widened


@pytest.mark.parametrize("dtype", ["u2", "f4", "c8"])
@pytest.mark.parametrize("width", [0.5, 1, 7])
def test_profile_is_the_mean_of_each_ring(dtype, width):
    for rng, data, roi in random_cases(dtype, 4):
        shape = data.shape[2:]
        center, mask = rng.random(2) * shape, rng.random(shape) < 0.8
        for options in ({}, {"center": center, "radius": 17.2, "mask": mask}):
            origin = options.get("center", np.array(shape) // 2)
            d = np.linalg.norm(np.indices(shape) - origin[:, None, None], axis=0)
            reach = options.get("radius", d.max())
            means = []
            for inner in np.arange(0, reach, width):
                ring = ((d > inner) | (inner == 0)) & (d <= min(inner + width, reach))
                ring &= options.get("mask", True)
                means.append(widened(data)[..., ring].sum(-1) * (1 / (ring.sum() or np.nan)))
            for sparse in (False, True):
                result = fold(
                    ts.RadialProfile(width=width, **options), data, rng, roi, sparse=sparse
                )
                assert_allclose(result, blanked(np.stack(means, -1), roi), 1e-9, 1e-9, strict=True)


@pytest.mark.parametrize("width", [0, -1, 1e-9, np.nan])
def test_impossible_widths_are_refused(width):
    with pytest.raises(ts.JobError, match="positive width"):
        fold(ts.RadialProfile(width=width), np.ones((2, 4, 4)))
