"""Built-ins take their frames straight from a mapped file, however they lie there."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import tilestream as ts
from tilestream.core.shapes import whole
from tilestream.readers import fetch

SHAPE = (301, 267)
RNG = np.random.default_rng(0)
RING, WEIGHTS = ts.masks.ring(SHAPE, 30, 160), RNG.random((5, *SHAPE))
SPOTS = sparse.random_array((3, RING.size), density=0.01, rng=RNG)


def cases(frames):
    """Each analysis, and NumPy's answer."""
    wide = frames.astype(np.float64)
    flat, (y, x) = wide.reshape(len(wide), -1), np.indices(SHAPE)
    rings = np.maximum(np.ceil(np.hypot(y - 150, x - 133)) - 1, 0).astype(int).ravel()
    moments = flat @ np.stack([y - 150, x - 133]).reshape(2, -1).T
    return [
        (ts.Sum(), wide.sum(axis=0)),
        (ts.Mean(), wide.mean(axis=0)),
        (ts.Std(), wide.std(axis=0)),
        (ts.Min(), wide.min(axis=0)),
        (ts.Max(), wide.max(axis=0)),
        (ts.LogSum(), np.log(wide - flat.min(axis=1)[:, None, None] + 1).sum(axis=0)),
        (ts.FrameSum(), flat.sum(axis=1)),
        (ts.Masks(RING), wide[:, RING].sum(axis=1)),
        (ts.Masks(WEIGHTS), flat @ WEIGHTS.reshape(5, -1).T),
        (ts.Masks(SPOTS), flat @ SPOTS.T),
        (ts.RadialProfile(), [np.bincount(rings, row) / np.bincount(rings) for row in flat]),
        (ts.CenterOfMass(), moments / flat.sum(axis=1, keepdims=True)),
    ]


def stored(path, frames, header, footer):
    rows = frames.reshape(len(frames), -1).view(np.uint8)
    np.pad(rows, ((0, 0), (header, footer)), constant_values=255).tofile(path)
    layout = {"frame_header": header, "frame_footer": footer, "sig_shape": SHAPE}
    return ts.open(path, format="raw", dtype=frames.dtype, **layout)


def use_views(monkeypatch, chosen):
    monkeypatch.setattr(fetch, "_in_single_pages", lambda window: not chosen)


@pytest.mark.parametrize(
    ("dtype", "header", "footer"), [(">u2", 384, 0), ("<f4", 0, 1024), (">f4", 0, 0), ("i1", 3, 4)]
)
def test_views_and_copies_give_the_right_result_and_the_same_bits(
    inline, tmp_path, monkeypatch, dtype, header, footer
):
    frames = np.random.default_rng(1).uniform(1, 127 if dtype == "i1" else 4000, (71, *SHAPE))
    dataset = stored(tmp_path / "scan.raw", frames := frames.astype(dtype), header, footer)
    use_views(monkeypatch, True)
    with dataset.pipeline.source.viewing() as view:
        assert_array_equal(view(np.arange(9, 71), whole(SHAPE)), frames[9:], strict=True)
    for analysis, expected in cases(frames):
        results = []
        for viewed in (True, False):
            use_views(monkeypatch, viewed)
            result = inline.run(dataset, analysis)
            results.append(getattr(result, "shift", result))
        assert_array_equal(*results, strict=True)
        assert_allclose(results[0], expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("sig_shape", [(301, 267), (701, 467), (1100, 1001)])
@pytest.mark.parametrize("names", ["Std", "Sum Std LogSum", "Sum Std FrameSum"])
def test_frames_of_any_size_and_several_analyses(inline, tmp_path, monkeypatch, sig_shape, names):
    frames = np.random.default_rng(3).random((19, *sig_shape), np.float32)
    np.save(tmp_path / "scan.npy", frames.astype(">f4"))
    results = []
    for viewed in (True, False):
        use_views(monkeypatch, viewed)
        analyses = {name: getattr(ts, name)() for name in names.split()}
        results.append(inline.run(ts.open(tmp_path / "scan.npy"), analyses))
    np.testing.assert_equal(*results)
    assert_allclose(results[0]["Std"], frames.std(axis=0, dtype=np.float64))


def test_selections_offsets_and_several_files(inline, tmp_path, monkeypatch):
    use_views(monkeypatch, True)
    frames = np.random.default_rng(2).integers(2**16, size=(60, *SHAPE)).astype(">u2")
    for number, part in enumerate(np.split(frames, [25])):
        np.save(tmp_path / f"{number}.npy", part)
    dataset = ts.open(tmp_path / "*.npy", nav_shape=(57,), sync_offset=3)
    for roi in (np.arange(57) >= 0, np.arange(57) >= 30, np.arange(57) % 9 > 0):
        assert_array_equal(inline.run(dataset.select(roi), ts.Sum()), frames[3:][roi].sum(axis=0))


def test_a_subclass_gets_ordinary_tiles(inline, tmp_path, monkeypatch):
    class Checked(ts.FrameSum):
        def compute(self, tile):
            return np.full(len(tile), tile.data.dtype.isnative and tile.data.flags.c_contiguous)

    use_views(monkeypatch, True)
    dataset = stored(tmp_path / "scan.raw", np.ones((20, *SHAPE), ">u2"), 8, 8)
    assert_array_equal(inline.run(dataset, Checked()), np.ones(20))
