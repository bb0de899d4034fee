import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

import tilestream as ts
from tilestream.cli import catalog
from tilestream.results.labelled import snake_case


@pytest.mark.parametrize(
    "name", ["eiger/bitshuffle.h5", "nexus/tooth.h5", "hspy/stem_abf_data_imagestack.hspy"]
)
def test_real_files_give_their_known_totals(cli, scan, samples, name):
    entries = json.loads((samples / "manifest.json").read_text())
    (total,) = (entry["total"] for entry in entries if entry["path"] == name)
    printed = cli(f"run {samples / name} --sum --stats --ring 20 60 -o out.h5").stdout
    assert float(re.search(r"^sum .* total (\S+)$", printed, re.M)[1]) == total
    assert float(re.search(r"^stats/sum +(\S+)$", printed, re.M)[1]) == total
    with h5py.File("out.h5") as file:
        assert file["sum"][...].sum() == file["stats/sum"][()] == total
        assert file["ring"].shape == ts.open(samples / name).nav_shape


def test_analyses_take_their_arguments(cli, scan):
    cli(
        "run scan.npy --center 2 5.5 --ring 1 3 --ring 3,9 --disk 2 --com --com-flip-y "
        "--histogram-bins 4 --histogram-range -0.5 1e3 --sparsify 990 -o out.h5"
    )
    out = ts.load("out.h5")
    y, x = np.mgrid[:8, :8]
    d = np.hypot(y - 2, x - 5.5)
    for name, mask in {"ring": (d > 1) & (d <= 3), "ring_2": d > 3, "disk": d <= 2}.items():
        np.testing.assert_array_equal(out[name], (scan * mask).sum((2, 3)))
    mean_y = (scan * y).sum((2, 3)) / scan.sum((2, 3))
    np.testing.assert_allclose(out["center_of_mass"].shift[..., 0], 2 - mean_y)
    np.testing.assert_array_equal(out["histogram"].counts, np.histogram(scan, 4, (-0.5, 1e3))[0])
    assert out["sparsify"].num_rows == (scan > 990).sum()
    assert [dim.space for dim in out.dims["ring"]] == ["nav", "nav"]


def test_views_apply_in_the_order_typed(cli, scan):
    np.save("dark.npy", dark := np.arange(64.0).reshape(8, 8))
    tifffile.imwrite("roi.tif", 255 * np.eye(8, dtype=np.uint8))
    cli(
        "run scan.npy --dark dark.npy --crop 2: :-2 --gain 2 --bin 2 --select roi.tif --sum -o a.h5"
    )
    frames = ((scan - dark) * 2)[np.eye(8, dtype=bool)][:, 2:, :-2]
    np.testing.assert_allclose(ts.load("a.h5")["sum"], frames.reshape(8, 3, 2, 3, 2).sum((0, 2, 4)))
    cli("run scan.npy --bin 2 --crop 1:3 --select 0:2 5: --sum -o b.h5")
    binned = scan[:2, 5:].reshape(6, 4, 2, 4, 2).sum((0, 2, 4))
    np.testing.assert_array_equal(ts.load("b.h5")["sum"], binned[1:3])


def test_an_argument_can_name_an_array_inside_a_file(cli, scan):
    cli("run scan.npy --min --max -o both.h5")
    cli("run scan.npy --dark both.h5:/min --sum -o out.h5")
    np.testing.assert_array_equal(ts.load("out.h5")["sum"], (scan - scan.min((0, 1))).sum((0, 1)))


def test_flats_can_be_an_array_inside_a_file(cli, scan):
    np.save("projections.npy", scan[0])
    ts.save("fields.h5", {"white": scan[1], "other": scan[2]})
    cli("convert projections.npy out.npy --tomo --flats fields.h5:/white --normalize")
    np.testing.assert_allclose(np.load("out.npy"), -np.log(scan[0] / scan[1].mean(0)), atol=1e-5)


def test_a_mask_beside_the_frame_warns(cli, scan):
    assert "Warning: --ring: this ring covers nothing" in cli("run scan.npy --ring 20 60").stderr


def test_advice_can_be_typed_as_it_stands(cli, scan):
    assert "--sig-shape 256 256" in cli("info scan.npy --format raw", 1).stderr


def test_json_is_exact_and_strict(cli, scan):
    np.save("big.npy", np.full((2, 3, 3), 2**62 + 1, np.uint64))
    out = json.loads(cli("run big.npy --sum --stats --json -o out.h5").stdout)
    exact = 18 * (2**62 + 1)
    assert out["results"]["sum"]["total"] == out["results"]["stats"]["sum"] == exact
    assert ts.load(out["output"])["stats"].sum == exact
    np.save("nan.npy", np.full((2, 3, 3), np.nan))
    assert json.loads(cli("run nan.npy --stats --json").stdout)["results"]["stats"]["min"] is None


def test_every_view_and_analysis_has_a_flag(cli):
    text = cli("run --help").stdout
    analyses = [n for n, kind in catalog.consumers().items() if issubclass(kind, ts.Reduction)]
    assert {"Sum", "Masks", "CenterOfMass"} < set(analyses)
    for name in {*analyses, *catalog.views(), "dark"} - {"correct"}:
        assert f"  --{snake_case(name).replace('_', '-')}" in text


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 2, "Name an analysis"),
        ("--ring 20", 2, "--ring takes inner and outer"),
        ("--sum --center 1 2", 2, "--center needs"),
        ("--ring 6 2", 1, "--ring: A ring needs inner < outer"),
        ("--sum --bin two", 1, "--bin: expected a whole number"),
        ("--sum --crop 1:b", 1, "--crop: '1:b' is not a range"),
        ("--com-descan plain", 1, "Did you mean 'plane'?"),
        ("--sum --dark absent.npy", 1, "absent.npy cannot be read"),
        ("--sum --flats kept.h5", 1, "--flats: it needs a source opened with --tomo"),
        ("--sum --memory lots", 1, "--memory: "),
        ("--sum --plot a.gif", 1, ".png"),
        ("--sum -o a.txt", 1, "HDF5"),
        ("--sum -o nowhere/a.h5", 1, "there is no folder"),
        ("--sum -o kept.h5", 1, "--overwrite"),
        ("--sum --dark kept.h5 -o kept.h5 --overwrite", 1, "is the input"),
    ],
)
def test_bad_input_is_refused_before_any_engine(cli, scan, monkeypatch, flags, status, words):
    with h5py.File("kept.h5", "w") as file:
        file["dark"] = scan[0, 0]
    before = Path("kept.h5").read_bytes()
    monkeypatch.setattr("tilestream.cli.execution.started", None)
    result = cli(f"run scan.npy {flags}", status)
    assert words in result.stderr.splitlines()[-1]
    assert not result.stdout
    assert Path("kept.h5").read_bytes() == before


def test_overwrite_replaces_results_and_picture(cli, scan):
    cli("run scan.npy --sum -o out.h5 --plot out.png")
    cli("run scan.npy --max -o out.h5 --plot out.png --overwrite")
    assert list(ts.load("out.h5")) == ["max"]
    assert sorted(path.name for path in Path().iterdir()) == ["out.h5", "out.png", "scan.npy"]


def test_a_traceback_shows_only_the_users_code(cli, scan):
    Path("mine.py").write_text("def fail(frame):\n    return 1 // 0\n")
    error = cli("run scan.npy --map-frames mine.py:fail -o out.h5", 1).stderr
    assert "ZeroDivisionError" in error.splitlines()[0]
    assert re.findall(r'File ".*/(.*)", line (\d+)', error) == [("mine.py", "2")]
    assert not Path("out.h5").exists()


def test_a_librarys_traceback_is_left_out(cli, scan):
    (line,) = cli("run scan.npy --map-frames json:loads", 1).stderr.splitlines()
    assert "raised TypeError" in line


def test_each_repeated_flag_keeps_its_own_value(cli, scan):
    cli("run scan.npy --dark 1 --bin 2 --dark 10 --max -o a.h5")
    binned = (scan - 1.0).reshape(64, 4, 2, 4, 2).sum((2, 4))
    np.testing.assert_array_equal(ts.load("a.h5")["max"], binned.max(0) - 10)
    first, second = "--rescale 0 999 --rescale-dtype uint8", "--rescale 0 9 --rescale-dtype uint16"
    described = cli(f"check scan.npy {first} {second} --max --yaml").stdout
    assert re.findall(r"uint\d+", described) == ["uint8", "uint16"]
