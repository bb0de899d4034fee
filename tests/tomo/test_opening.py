import h5py
import hdf5plugin
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import tilestream as ts
from tests.tomo.building import KEYS, dxchange, frames_for, nxtomo, sorted_out

pytestmark = pytest.mark.filterwarnings("error::tilestream.TilestreamWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scan.nxs"


def assert_holds(scan, projections, darks, flats, degrees=None):
    for dataset, expected in zip(
        (scan, scan.darks, scan.flats), (projections, darks, flats), strict=True
    ):
        if expected is None:
            assert dataset is None
        else:
            assert_array_equal(dataset[...], expected, strict=True)
    if degrees is not None:
        assert_allclose(scan.angles, np.radians(degrees))


@pytest.mark.parametrize("chunks", [None, (1, 6, 10), (3, 4, 5), (40, 1, 10)], ids=str)
def test_keys_come_in_any_order_and_frames_stay_on_the_direct_path(path, inline, chunks):
    keys = np.random.default_rng(1).choice([0, 0, 0, 1, 2, 3], 40)
    storage = {"chunks": chunks, **hdf5plugin.Bitshuffle()} if chunks else {}
    frames = nxtomo(path, keys, **storage)
    scan = ts.tomo.open(path)
    assert_holds(scan, *sorted_out(frames, keys), 10 * np.flatnonzero(keys == 0))
    assert scan.pipeline.source.storage["direct"]
    assert inline.plan(scan, ts.Sum(), partition_size=200).decodes == 1
    total = inline.run(scan.reslice(1), ts.FrameSum(), partition_size=200)
    assert_array_equal(total, frames[keys == 0].sum(axis=(0, 2)))


def test_single_frames_can_be_left_out(path):
    frames = nxtomo(path)
    scan = ts.tomo.open(path, skip_darks=[0], skip_flats=[-1], skip_projections=[1, 2])
    assert_holds(scan, frames[[2, 6]], None, frames[[1]], [20, 60])


def test_esrf_entries_alignment_frames_and_virtual_datasets(path, tmp_path):
    frames = nxtomo(tmp_path / "raw.h5")
    nxtomo(path, entry="entry0000"), nxtomo(path, entry="entry0001")
    with h5py.File(path, "a") as file:
        for name, shape, dtype in (
            ("instrument/detector/data", frames.shape, frames.dtype),
            ("sample/rotation_angle", (7,), float),
        ):
            layout = h5py.VirtualLayout(shape, dtype)
            layout[:] = h5py.VirtualSource("raw.h5", f"entry/{name}", shape)
            del file[f"entry0001/{name}"]
            file.create_virtual_dataset(f"entry0001/{name}", layout)
        file["entry0001/instrument/detector/image_key_control"] = [2, 1, 0, 0, 1, 0, -1]
    with pytest.raises(ts.SourceError, match=r"2 scans.*entry0000.*entry0001"):
        ts.tomo.open(path)
    for key in ("entry0001", "/entry0001/data/data", "entry0001/instrument/detector"):
        scan = ts.tomo.open(path, key=key)
        assert_holds(scan, frames[[2, 3, 5]], frames[[0]], frames[[1, 4]], [20, 30, 50])
    (tmp_path / "raw.h5").unlink()
    with pytest.raises(ts.SourceError, match=r"raw\.h5"):
        ts.tomo.open(path, key="entry0001")


def test_diamond_subentry_with_external_frames_and_float_keys(path, tmp_path):
    frames = nxtomo(tmp_path / "pco.hdf")
    with h5py.File(path, "w") as file:
        link = h5py.ExternalLink("pco.hdf", "/entry/instrument/detector/data")
        file["entry1/instrument/pco/data"] = link
        file["entry1/instrument/image_key/image_key"] = KEYS.astype(float)
        entry = file.create_group("entry1/tomo_entry")
        entry.attrs["NX_class"], entry["definition"] = "NXsubentry", np.array([b"NXtomo"])
        entry["instrument/detector/data"] = link
        entry["instrument/detector/image_key"] = file["entry1/instrument/image_key/image_key"]
        entry["data/data"], entry["data/rotation_angle"] = link, 10 * np.arange(7.0)
    assert_holds(ts.tomo.open(path), *sorted_out(frames), [20, 30, 50, 60])
    assert_holds(ts.tomo.open(path, key="entry1/instrument/pco/data"), *sorted_out(frames))
    (tmp_path / "pco.hdf").unlink()
    with pytest.raises(ts.SourceError, match=r"pco\.hdf, which is missing"):
        ts.tomo.open(path)


def test_a_series_of_scans_is_flattened(path):
    keys = np.tile(KEYS, 2)
    frames = frames_for(keys)
    nxtomo(
        path,
        keys.reshape(2, 7),
        frames=frames.reshape(2, 7, 6, 10),
        degrees=np.arange(14.0).reshape(2, 7),
        chunks=(2, 2, 6, 10),
    )
    assert_holds(ts.tomo.open(path), *sorted_out(frames, keys), np.flatnonzero(keys == 0))


def test_a_scan_that_was_stopped_keeps_what_was_written(path, tmp_path):
    frames = nxtomo(path, frames=frames_for(KEYS)[:6])
    with pytest.warns(ts.TilestreamWarning, match="7 image keys for 6 frames"):
        assert_holds(ts.tomo.open(path), *sorted_out(frames, KEYS[:6]), [20, 30, 50])
    with h5py.File(path, "a") as file:
        del file["entry/instrument/detector/data"]
        detector = file["entry/instrument/detector"]
        detector.create_dataset("data", (7, 6, 10), "u2", chunks=(1, 6, 10))[:6] = frames
    with pytest.warns(ts.TilestreamWarning, match="never written"):
        scan = ts.tomo.open(path)
    assert_holds(scan, *sorted_out(frames, KEYS[:6]), [20, 30, 50])
    assert scan.reslice(1).shape == (6, 3, 10)


@pytest.mark.parametrize(("units", "factor"), [("degrees", 1), (b"rad", np.pi / 180), (None, 1)])
def test_dxchange_angles_follow_their_units(path, units, factor):
    arrays = dxchange(path, theta=45.0 * factor * np.arange(4))
    with h5py.File(path, "a") as file:
        file["exchange/theta"].attrs.update({"units": units} if units else {})
    scan = ts.tomo.open(path)
    assert_holds(scan, arrays["data"], arrays["data_dark"], arrays["data_white"], [0, 45, 90, 135])
    assert scan.metadata["axes"][0] == {"name": "angle", "scale": 45, "offset": 0, "units": "deg"}


def test_dxchange_with_odd_or_missing_parts(path):
    darks, flat = frames_for(np.full(6, 2)), np.full((6, 10), 2999.5, np.float32)
    arrays = dxchange(path, theta=None, data_dark=darks.reshape(2, 3, 6, 10), data_white=flat)
    with pytest.warns(ts.TilestreamWarning, match="no theta"):
        assert_holds(ts.tomo.open(path), arrays["data"], darks, flat[None], [0, 60, 120, 180])
    dxchange(path, data_dark=np.empty((0, 6, 10)), data_white=None, theta=np.linspace(0, 3.14, 4))
    with pytest.warns(ts.TilestreamWarning, match="If it holds radians"):
        assert_holds(ts.tomo.open(path), arrays["data"], None, None)


def test_dxchange_in_sinogram_order(path):
    stacks = dxchange(path)
    dxchange(path, data=stacks["data"].swapaxes(0, 1), data_dark=stacks["data_dark"].swapaxes(0, 1))
    with h5py.File(path, "a") as file:
        file["exchange/data"].attrs["axes"] = "y:theta:x"
        file["exchange/data_dark"].attrs["axes"] = "y:theta_dark:x"
    assert_holds(ts.tomo.open(path), stacks["data"], stacks["data_dark"], stacks["data_white"])


def test_projections_that_area_detector_dropped_lose_their_angles(path):
    dxchange(path, theta=30.0 * np.arange(6))
    with pytest.raises(ts.SourceError, match="6 angles for 4 projections"):
        ts.tomo.open(path)
    with h5py.File(path, "a") as file:
        file["defaults/NDArrayUniqueId"] = [7, 8, 9, 11, 13]
        file["defaults/HDF5FrameLocation"] = [b"/exchange/data_dark", *[b"/exchange/data"] * 4]
    with pytest.warns(ts.TilestreamWarning, match="lacks 2"):
        assert_allclose(np.degrees(ts.tomo.open(path).angles), [0, 30, 90, 150])


@pytest.mark.parametrize("name", ["data_dark", "data_white", "theta"])
def test_a_part_whose_file_is_missing_is_an_error_not_absent(path, name):
    dxchange(path, **{name: h5py.ExternalLink("gone.h5", "/x")})
    with pytest.raises(ts.SourceError, match=r"gone\.h5"):
        ts.tomo.open(path)
    assert ts.tomo.open(path, darks=False, flats=False, angles=range(4)).darks is None


def test_darks_and_flats_from_elsewhere(path, tmp_path, inline):
    frames = nxtomo(path)[KEYS == 0]
    keyed = nxtomo(tmp_path / "keyed.nxs", frames=frames_for(KEYS, seed=1))
    plain = nxtomo(tmp_path / "plain.nxs", np.zeros(3, int))
    white = dxchange(tmp_path / "aps.h5")["data_white"]
    for index, frame in enumerate(plain):
        tifffile.imwrite(tmp_path / f"flat_{index}.tif", frame)
    for given, expected in [
        (tmp_path / "keyed.nxs", keyed[[1, 4]]),
        (str(tmp_path / "plain.nxs"), plain),
        (tmp_path / "aps.h5", white),
        (tmp_path / "flat_*.tif", plain),
        ([tmp_path / "flat_0.tif", tmp_path / "flat_2.tif"], plain[::2]),
        (ts.open(plain).select(np.array([True, False, True])), plain[::2]),
        (ts.open(plain[0]), plain[:1]),
        (plain, plain),
        (plain[0], plain[:1]),
        (2.5, np.full((1, 6, 10), 2.5)),
    ]:
        assert_holds(ts.tomo.open(path, flats=given, darks=False), frames, None, expected)
    scan = ts.tomo.open(path, flats=tmp_path / "aps.h5").normalize()
    with pytest.raises(ts.TilestreamError, match=r"aps\.h5"):
        inline.run(scan, ts.WriteHDF5(tmp_path / "aps.h5", overwrite=True))


def test_any_stack_can_be_the_projections():
    projections, darks, flats = sorted_out(frames_for(KEYS))
    scan = ts.tomo.open(projections, darks=darks, flats=flats)
    assert_holds(scan, projections, darks, flats)
    with pytest.raises(ts.SourceError, match="no angles"):
        _ = scan.angles


@pytest.mark.parametrize("layout", [None, "httomo"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_saved_scan_opens_again_as_projections(path, tmp_path, inline, layout, axis):
    frames = nxtomo(path)
    saved = inline.run(
        ts.tomo.open(path).reslice(axis), ts.WriteHDF5(tmp_path / "saved.h5", layout=layout)
    )
    assert_holds(ts.tomo.open(saved), frames[KEYS == 0], None, None, [20, 30, 50, 60])


@pytest.mark.parametrize(
    ("written", "options", "message"),
    [
        ({"keys": np.array([0, 1, 7])}, {}, "image key 7"),
        ({"keys": np.array([1, 2, 3])}, {}, "no projections"),
        ({"keys": KEYS[:5], "frames": frames_for(KEYS)}, {}, "5 image keys for 7 frames"),
        ({"degrees": [0, 1, 2, np.nan, 4, 5, 6]}, {}, "angle of projection 1"),
        ({}, {"angles": [1, 2]}, "2 angles for 4 projections among 7"),
        ({}, {"angles": "theta"}, "real numbers"),
        ({}, {"angles_key": "entry/definition"}, "not an array of numbers"),
        ({}, {"skip_flats": [2]}, "among the 2 flats"),
        ({}, {"darks": np.ones((3, 3))}, r"darks .* have shape \(3, 3\)"),
        ({}, {"flats": "nowhere.h5"}, "nowhere"),
        ({}, {"key": "entry2"}, "has no /entry2"),
        ({}, {"sync_offset": 1}, "no option 'sync_offset'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(path, written, options, message):
    nxtomo(path, **written)
    with pytest.raises(ts.SourceError, match=message):
        ts.tomo.open(path, **options)


def test_the_tooth_from_aps(samples):
    with h5py.File(samples / "nexus/tooth.h5") as file:
        parts = [file["exchange"][n][()] for n in ("data", "data_dark", "data_white", "theta")]
    assert_holds(ts.tomo.open(samples / "nexus/tooth.h5"), *parts)


def test_a_scan_from_diamond_that_is_not_declared_nxtomo(samples):
    with h5py.File(samples / "nexus/k11-18014.nxs") as file:
        frames, degrees = (file["entry/imaging"][n][()] for n in ("data", "gts_theta_value"))
        keys = file["entry/instrument/imaging/image_key"][()]
    scan = ts.tomo.open(samples / "nexus/k11-18014.nxs")
    assert_holds(scan, *sorted_out(frames, keys), degrees[keys == 0])
