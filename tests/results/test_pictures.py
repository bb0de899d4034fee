import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tilestream as ts
from tilestream.results.drawing import limits


def by_title(figure):
    return {ax.get_title(): ax for ax in figure.axes}


def test_each_result_is_drawn_on_its_own_axes(tmp_path, results, scan):
    axes = by_title(ts.plot(results, scan, tmp_path / "a.png"))
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert axes["sum"].get_xlabel() == "kx ($1/nm)"
    assert axes["frame_sum"].get_ylabel() == "ry (nm)"
    assert list(axes["frame_sum"].images[0].get_extent()) == [-1, 15, 25, 9]
    assert axes["peaks: rows at each position"].images[0].get_array().mask[0].all()
    assert {"stack [7]", "com: shift", "com: phase", "radial: mean", "stats"} < set(axes)
    loaded = ts.load(ts.save(tmp_path / "a.h5", results, scan))
    assert list(by_title(ts.plot(loaded))) == list(axes)


def test_the_wheel_has_the_colour_of_each_direction(inline):
    frames = np.zeros((2, 2, 3, 3), np.uint16)
    frames[0, :, 2, 1] = frames[1, :, 1, 0] = 1  # down, and left
    scan = ts.open(frames)
    ax = by_title(ts.plot(inline.run(scan, ts.CenterOfMass()), scan))["center_of_mass: shift"]
    image, wheel = ax.images[0].get_array(), ax.child_axes[0].images[0].get_array()
    np.testing.assert_allclose(image[:, 0], [wheel[-1, 64, :3], wheel[64, 0, :3]])


def test_limits_ignore_hot_pixels_gaps_and_nan():
    image = np.random.default_rng(0).uniform(10, 20, (100, 100))
    image[0, :3] = 1e6, np.nan, -np.inf
    assert limits(image) == pytest.approx((10, 20), abs=0.2)
    image[40:50] = 2**32 - 1
    assert limits(image) == pytest.approx((10, 20), abs=0.2)
    assert limits(np.eye(1, 1000)) == (0, 1)


def test_awkward_values_and_titles_draw():
    awkward = {
        r"$\bad{$": np.full((3, 3), np.nan),
        "flat": np.zeros((2, 2), bool),
        "one": np.ones(1),
        "complex": np.ones((1, 3000), complex),
        "deep": np.ones((2, 2, 2, 1500), np.uint64),
    }
    figure = ts.plot(awkward)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert len(figure.axes) == 6


def test_refusals(tmp_path):
    with pytest.raises(ts.TilestreamError, match="nothing to draw"):
        ts.plot({"n": 3})
    (tmp_path / "a.png").write_text("mine")
    with pytest.raises(ts.TilestreamError, match="already exists"):
        ts.plot(np.eye(2), path=tmp_path / "a.png")


def test_watching_updates_one_display_as_the_image_fills(inline, data, monkeypatch):
    shown = []

    def display(figure, display_id):
        shown.append(figure)
        return SimpleNamespace(update=shown.append)

    notebook = SimpleNamespace(get_ipython=object, display=SimpleNamespace(display=display))
    ts.plot(np.eye(2))  # matplotlib looks at IPython once, for its first figure
    monkeypatch.setitem(sys.modules, "IPython", notebook)
    slow = ts.MemoryDataset(data, tile_shape=(4, 8, 8), partitions=16, tile_delay=0.08)
    result = ts.watch(inline.submit(slow, ts.FrameSum()), interval=0.05)
    np.testing.assert_array_equal(result, data.sum((2, 3)))
    known = [figure.axes[0].images[0].get_array().count() for figure in shown]
    assert known == sorted(known)
    assert known[0] < known[-1] == 64
    assert shown[0].axes[0].get_xlabel() == "scan_x"


def test_watching_into_a_file(inline, scan, tmp_path):
    job = inline.submit(scan, {"sum": ts.Sum()})
    with pytest.raises(ts.TilestreamError, match="Outside a notebook"):
        ts.watch(job)
    assert list(ts.watch(job, tmp_path / "live.svg")) == ["sum"]
    assert "56 of 56 frames" in (tmp_path / "live.svg").read_text()
