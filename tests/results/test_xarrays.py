import numpy as np
import pytest

import tilestream as ts

pytest.importorskip("xarray")


def test_axes_follow_the_consumer_where_shapes_are_alike(results, scan, data):
    out = ts.to_xarray(results, scan)
    assert out["sum"].dims == ("ky", "kx")
    assert out["frame_sum"].dims == out["com_phase"].dims == ("ry", "rx")
    assert out["stack"].dims == ("ry", "rx", "mask")
    assert out["frame_sum"].sel(ry=12, rx=4) == data[1, 2].sum()
    assert out["radial"]["radius"][:2].values.tolist() == [0.5, 1.5]
    assert out["ry"].attrs == {"units": "nm"}
    assert out["stats_max"] == data[1:].max()
    assert out["histogram_counts"].coords["dim_0"].values.tolist() == [125, 375, 625, 875]
    assert out["peaks_at"].shape == ((data[1:] > 990).sum(), 2)


def test_one_result_keeps_its_axes_through_views(inline, scan):
    view = scan.crop(slice(2, 8)).bin(2)
    mean = ts.to_xarray(inline.run(view, ts.Mean()), view)
    assert mean.name == "mean"
    assert mean["ky"].values.tolist() == [-0.75, 0.25, 1.25]


def test_other_arrays_get_axes_only_when_told(results, scan):
    logs = np.log(results["sum"])
    assert ts.to_xarray(logs, scan).dims == ("dim_0", "dim_1")
    assert ts.to_xarray({"log": logs}, scan, axes={"log": "sig"})["log"].dims == ("ky", "kx")
    with pytest.raises(ts.TilestreamError, match="nav_shape"):
        ts.to_xarray(logs[1:], scan, axes="nav")


def test_a_reduction_can_declare_its_axes(inline, scan):
    class First(ts.Reduction):
        result_axes = "sig"

        def zero(self, meta):
            return np.zeros(meta.sig_shape)

        def add(self, state, tile):
            return state

        merge = add

    assert ts.to_xarray(inline.run(scan, First()), scan).dims == ("ky", "kx")


def test_names_of_axes_never_collide(inline, data):
    scan = ts.open(data)
    consumers = {
        "x": ts.Sum(),
        "a": ts.Masks(np.ones((2, 8, 8))),
        "b": ts.Masks(np.ones((3, 8, 8))),
    }
    out = ts.to_xarray(inline.run(scan, consumers), scan)
    assert out["x"].dims == ("y", "axis_x")
    assert (out["a"].dims[-1], out["b"].dims[-1]) == ("mask", "b_mask")
