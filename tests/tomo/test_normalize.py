from functools import partial

import h5py
import hdf5plugin
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import tilestream as ts
from tests.helpers import assemble
from tests.tomo.building import KEYS, attenuation, frames_for, nxtomo, sorted_out, transmission

assert_close = partial(assert_allclose, rtol=1e-6, atol=1e-9, strict=True)


def opened(projections, darks, flats):
    return ts.tomo.open(projections, darks=darks, flats=flats)


def test_a_dead_pixel_and_one_below_the_dark_give_finite_values(tmp_path, engine):
    frames = frames_for(KEYS)
    frames[KEYS != 0, 1, 1], frames[2, 1, 1], frames[3, 2, 2] = 100, 100, 0
    nxtomo(tmp_path / "scan.nxs", frames=frames, chunks=(2, 3, 5))
    scan = ts.tomo.open(tmp_path / "scan.nxs")
    actual = np.concatenate(list(engine.tiles(scan.normalize(), ordered=True)))
    assert len(actual) == 4
    assert np.isfinite(actual).all()
    assert_close(actual, attenuation(*sorted_out(frames)))
    assert_array_equal(scan.normalize(minus_log=False)[...], transmission(*sorted_out(frames)))
    clipped = transmission(*sorted_out(frames)).clip(0.01, 2)
    assert_close(scan.normalize(clip=(0.01, 2))[...], -np.log(clipped))


def test_the_logarithm_is_right_to_a_few_units_in_the_last_place():
    values = np.concatenate([np.geomspace(1e-37, 3e38, 50_000), np.linspace(0.5, 2, 50_001)])
    values = values.astype(np.float32).reshape(1, 1, -1)
    actual = opened(values, False, 1).normalize(clip=(2e-38, np.inf))[...]
    np.testing.assert_array_max_ulp(actual, -np.log(values.astype(float)), 3, np.float32)


@pytest.mark.parametrize("minus_log", [False, True])
def test_no_value_gives_nan_or_infinity(minus_log):
    values = np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 0, 1e-45, 1, 5], np.float32)
    data, dark, flat = (a.reshape(1, 27, 27) for a in np.meshgrid(values, values, values))
    actual = opened(data, dark, flat).normalize(minus_log)[...]
    assert np.isfinite(actual).all()
    assert not actual[np.isnan(data)].any()


def test_views_before_normalize_apply_to_darks_and_flats_of_any_dtype():
    projections, darks, flats = sorted_out(frames_for(KEYS))
    stacks = projections, darks + 0.25, flats
    dezinger = partial(ndimage.median_filter, size=3)
    scan = opened(*stacks).crop(slice(1, 5), slice(2, 10)).map(dezinger, halo=1).bin(2)
    stacks = [dezinger(s[:, 1:5, 2:]).reshape(-1, 2, 2, 4, 2).sum(axis=(2, 4)) for s in stacks]
    assert_array_equal(scan.darks[...], stacks[1])
    later = scan.normalize().crop(slice(1), slice(1, 3))
    assert_close(later[...], attenuation(*stacks)[:, :1, 1:3])
    assert_array_equal(later.flats[...], stacks[2][:, :1, 1:3])


def test_absent_darks_count_as_0_and_absent_flats_divide_by_1():
    projections, darks, flats = sorted_out(frames_for(KEYS))
    actual = opened(projections, None, flats).normalize()[...]
    assert_close(actual, attenuation(projections, 0 * darks, flats))
    with pytest.warns(ts.TilestreamWarning, match="no flats"):
        scan = opened(projections, darks, None).normalize(minus_log=False)
    assert_array_equal(scan[...], projections - darks.astype(np.float32))


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda scan: scan.reslice(1).normalize(), "normalize before reslice"),
        (lambda scan: scan.normalize().normalize(), "already normalised"),
        (lambda scan: scan.normalize(clip=(0, 1)), "above 0"),
        (lambda scan: scan.normalize(False, clip=3), "lowest and the highest"),
        (lambda scan: scan.astype("c8").normalize(), "complex"),
        (lambda scan: opened(scan[...], scan.flats, scan.darks).normalize(), "swapped"),
    ],
)
def test_what_has_no_meaning_is_refused(view, message):
    with pytest.raises(ts.SourceError, match=message):
        view(opened(*sorted_out(frames_for(KEYS))))


@pytest.mark.parametrize("memory", [2000, "1MiB"])
def test_from_a_raw_scan_to_filtered_sinograms_in_httomos_layout(tmp_path, memory):
    keys = np.repeat([2, 1, 0, 1], [2, 2, 19, 2])
    frames = nxtomo(tmp_path / "scan.nxs", keys, chunks=(1, 6, 10), compression="gzip")
    median = partial(ndimage.median_filter, size=3)
    sinograms = ts.tomo.open(tmp_path / "scan.nxs").normalize().reslice(1).map(median, halo=1)
    expected = median(attenuation(*sorted_out(frames, keys)))
    with ts.Engine("inline", memory=memory, workers=2) as engine:
        engine.run(sinograms, ts.WriteHDF5(tmp_path / "out.h5", layout="httomo"))
        actual = assemble(sinograms, engine.tiles(sinograms))
    assert_allclose(actual, expected.swapaxes(0, 1), rtol=1e-6)
    with h5py.File(tmp_path / "out.h5") as file:
        assert_close(file["data"][()], expected)
        assert file["data"].chunks == (19, 1, 10)
        assert_allclose(file["angles"], np.radians(10 * np.arange(4, 23)))
        assert_array_equal(file["data_dims/detector_x_y"], [10, 6])


def test_noisy_floats_are_saved_exactly_and_as_small_as_the_filter_makes_them(tmp_path, inline):
    """Big chunks of them take the encoder's and the file's own fast paths."""
    projections = opened(*sorted_out(frames_for(KEYS, (901, 1001)))).normalize()
    path = inline.run(projections, ts.WriteHDF5(tmp_path / "out.h5", chunks=1))
    with h5py.File(path) as file, h5py.File.in_memory() as memory:
        assert_array_equal(file["data"], expected := projections[...])
        theirs = memory.create_dataset(
            "data", data=expected, chunks=file["data"].chunks, **hdf5plugin.Bitshuffle()
        )
        assert file["data"].id.get_storage_size() < 1.02 * theirs.id.get_storage_size()
