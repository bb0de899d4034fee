import json
import os
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest

import tilestream as ts


def test_results_come_back_as_they_were(tmp_path, results, scan):
    loaded = ts.load(ts.save(tmp_path / "a.h5", results, scan))
    assert list(loaded) == list(results)
    assert loaded["sum"].dtype == results["sum"].dtype
    for name in ("sum", "frame_sum", "stack", "radial"):
        np.testing.assert_array_equal(loaded[name], results[name])
    np.testing.assert_array_equal(loaded["com"].shift, results["com"].shift)
    np.testing.assert_array_equal(loaded["histogram"].edges, results["histogram"].edges)
    assert loaded["stats"] == results["stats"]
    assert loaded["peaks"].equals(results["peaks"])
    assert loaded.provenance["views"] == list(scan.views)
    assert loaded.provenance["consumers"]["com"] == "CenterOfMass"
    again = ts.load(ts.save(tmp_path / "b.h5", loaded))
    assert (again.dims, again.provenance) == (loaded.dims, loaded.provenance)
    loaded["sum"], loaded["new"] = loaded["sum"][0], np.eye(2)
    changed = ts.load(ts.save(tmp_path / "c.h5", loaded))
    assert [dim.space for dim in changed.dims["sum"] + changed.dims["new"]] == [None] * 3


def test_stock_h5py_sees_names_scales_and_provenance(tmp_path, results, scan):
    with h5py.File(ts.save(tmp_path / "a.h5", results, scan)) as file:
        assert [dim.label for dim in file["sum"].dims] == ["ky", "kx"]
        assert [dim.label for dim in file["stack"].dims] == ["ry", "rx", "mask"]
        scale = file["com/phase"].dims[0][0]
        assert (scale[:2].tolist(), scale.attrs["units"]) == ([10, 12], "nm")
        assert file["stats/count"][()] == 56 * 64
        assert file.attrs["tilestream_results_version"] == 1
        assert json.loads(file.attrs["tilestream_provenance"])["frame_count"] == 56


def test_the_users_own_results(tmp_path):
    @dataclass
    class Fit:
        z: complex
        note: str

    mine = {"fit": Fit(1j, "µ"), "each": [1, None, {"p": Path("/a")}], "big": -(2**70)}
    assert ts.load(ts.save(tmp_path / "a.h5", mine)) == mine | {"fit": {"z": 1j, "note": "µ"}}


def test_a_failed_save_keeps_the_earlier_file(tmp_path):
    path = ts.save(tmp_path / "a.h5", {"x": 1})
    with pytest.raises(ts.TilestreamError, match="already exists"):
        ts.save(path, {"x": 2})
    for bad, words in (({"x": object()}, "cannot be saved"), ({"a/b": 1}, "slash")):
        with pytest.raises(ts.TilestreamError, match=words):
            ts.save(path, bad, overwrite=True)
    assert ts.load(path) == {"x": 1}
    assert os.listdir(tmp_path) == ["a.h5"]


def test_the_input_is_never_the_output(tmp_path, data):
    np.save(path := tmp_path / "scan.npy", data)
    with pytest.raises(ts.TilestreamError, match="is the input"):
        ts.save(path, {"x": 1}, ts.open(path), overwrite=True)


def test_load_refuses_what_it_does_not_know(tmp_path):
    path = ts.save(tmp_path / "a.h5", {"x": 1})
    with h5py.File(path, "a") as file:
        file.attrs["tilestream_results_version"] = 2
    with pytest.raises(ts.SourceError, match="Upgrade"):
        ts.load(path)
    h5py.File(path, "w").close()
    with pytest.raises(ts.SourceError, match="no saved results"):
        ts.load(path)
    with pytest.raises(ts.SourceError, match=r"absent\.h5"):
        ts.load(tmp_path / "absent.h5")
