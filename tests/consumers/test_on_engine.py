"""The built-ins through the engine, against NumPy and against LiberTEM."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, sparse

import tilestream as ts
from tests.consumers.folding import blanked

RNG = np.random.default_rng(0)
DATA = RNG.poisson(RNG.random((9, 8, 1, 1)) * 9 + np.arange(37), (9, 8, 40, 37)).astype("u2")
ROI = RNG.random((9, 8)) < 0.7
RINGS = np.stack([ts.masks.ring((40, 37), inner, inner + 6) for inner in (0, 6, 12)])
WEIGHTS = RNG.random((5, 40, 37))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("tile_shape", [(5, 40, 37), (16, 13, 20)])
def test_every_analysis_in_one_pass(engine, fuse, tile_shape):
    scan = ts.MemoryDataset(DATA, tile_shape=tile_shape, partitions=3).select(ROI)
    kinds = [ts.Sum, ts.Mean, ts.Std, ts.Min, ts.Max, ts.Stats, ts.Histogram, ts.FrameSum]
    jobs = {kind.__name__: kind() for kind in [*kinds, ts.CenterOfMass, ts.RadialProfile]}
    jobs |= {"rings": ts.Masks(RINGS), "weights": ts.Masks(WEIGHTS), "bright": ts.Sparsify(55)}
    out = engine.run(scan, jobs, fuse=fuse)

    frames = DATA[ROI]
    for name in ("Sum", "Min", "Max"):
        assert_array_equal(out[name], getattr(np, name.lower())(frames, axis=0), strict=True)
    assert_allclose(out["Mean"], frames.mean(0), 1e-12)
    assert_allclose(out["Std"], frames.std(0), 1e-12)
    assert (out["Stats"].sum, out["Stats"].max) == (frames.sum(), frames.max())
    assert_array_equal(out["Histogram"].counts, np.bincount(frames.ravel())[frames.min() :])
    assert_array_equal(out["FrameSum"], blanked(DATA.sum((2, 3)), ROI))
    for name, masks, tolerance in (("rings", RINGS, 0), ("weights", WEIGHTS, 1e-6)):
        expected = np.einsum("abyx,kyx->abk", DATA.astype(float), masks)
        assert_allclose(out[name], blanked(expected, ROI), tolerance)
    centres = [[ndimage.center_of_mass(frame) for frame in row] for row in DATA]
    assert_allclose(out["CenterOfMass"].shift, blanked(centres, ROI) - (20, 18), atol=1e-12)
    ring_means = DATA[..., ts.masks.ring((40, 37), 7, 8)].mean(-1)
    assert_allclose(out["RadialProfile"][..., 7], blanked(ring_means, ROI))
    bright = np.nonzero(((DATA > 55) & ROI[..., None, None]).reshape(-1, 40, 37))
    assert_array_equal([out["bright"][name] for name in ("frame", "y", "x")], bright)


@pytest.mark.parametrize("fuse", [True, False])
def test_analyses_of_whole_frames(engine, fuse):
    class Corner(ts.PerFrame):
        def compute(self, tile):
            return tile.data[:, -1, -1]

    jobs = {
        "log": ts.LogSum(),
        "corner": Corner(),
        "top": ts.MapFrames(numba.njit(lambda frame: frame[0, 0])),
        "peaks": ts.MapFrames(lambda frame: {"height": frame[frame > 55]}),
    }
    scan = ts.MemoryDataset(DATA, tile_shape=(7, 13, 20), partitions=3).select(ROI)
    out = engine.run(scan, jobs, fuse=fuse)
    frames = DATA[ROI].astype(float)
    assert_allclose(out["log"], np.log1p(frames - frames.min((1, 2), keepdims=True)).sum(0))
    assert_array_equal(out["corner"], blanked(DATA[..., -1, -1], ROI))
    assert_array_equal(out["top"], blanked(DATA[..., 0, 0], ROI))
    assert_array_equal(out["peaks"]["height"], frames[frames > 55])


def test_blanks_are_nan_and_count_in_no_mean(inline):
    ramp = ts.MemoryDataset(shape=(8, 1, 1), sync_offset=2)
    out = inline.run(ramp, {"each": ts.FrameSum(), "mean": ts.Mean()})
    assert_array_equal(out["each"], [3, 4, 5, 6, 7, 8, np.nan, np.nan])
    assert out["mean"] == 5.5


def test_an_empty_roi(engine):
    jobs = {"sum": ts.Sum(), "rings": ts.Masks(RINGS), "rows": ts.Sparsify()}
    out = engine.run(ts.open(DATA).select(np.zeros((9, 8), bool)), jobs)
    assert_array_equal(out["sum"], np.zeros((40, 37), "u8"), strict=True)
    assert_array_equal(out["rings"], np.full((9, 8, 3), np.nan), strict=True)
    assert out["rows"].num_rows == 0


def test_one_consumer_serves_several_datasets(inline):
    rings = ts.Masks(sparse.csr_array(RINGS.reshape(3, -1)))
    for data in (DATA, DATA[:2] / np.float32(4)):
        expected = np.einsum("abyx,kyx->abk", data.astype(float), RINGS)
        assert_array_equal(inline.run(ts.open(data), rings), expected)


@pytest.mark.filterwarnings("ignore:.where. used without")
def test_results_equal_those_of_libertem(inline):
    api = pytest.importorskip("libertem.api")
    from libertem.udf import com, logsum, masks, stddev, sumsigudf
    from libertem.udf.sum import SumUDF

    context = api.Context.make_with("inline")
    dataset = context.load("memory", data=DATA, sig_dims=2)
    for job, udf, key in [
        (ts.Sum(), SumUDF(), "intensity"),
        (ts.Std(), stddev.StdDevUDF(), "std"),
        (ts.LogSum(), logsum.LogsumUDF(), "logsum"),
        (ts.FrameSum(), sumsigudf.SumSigUDF(), "intensity"),
        (ts.Masks(WEIGHTS), masks.ApplyMasksUDF(lambda: WEIGHTS, use_torch=False), "intensity"),
    ]:
        theirs = context.run_udf(dataset, udf)
        assert_allclose(inline.run(ts.open(DATA), job), theirs[key].data, 1e-5)

    udf = com.CoMUDF.with_params(cy=19, cx=17, r=15, scan_rotation=33, flip_y=True)
    theirs = context.run_udf(dataset, udf)
    ours = inline.run(ts.open(DATA), ts.CenterOfMass((19, 17), radius=15, rotation=33, flip_y=True))
    assert_allclose(ours.shift, theirs["field"].data, atol=1e-4)
    for name in ("magnitude", "divergence", "curl"):
        assert_allclose(getattr(ours, name), theirs[name].data, atol=1e-4)
