import numpy as np
import pytest

import tilestream as ts
from tests.helpers import assemble, ramp


def values(engine, dataset):
    return assemble(dataset, engine.tiles(dataset))[..., 0, 0].ravel()


def roi(count, *positions):
    return np.isin(np.arange(count), positions)


@pytest.mark.parametrize(
    ("offset", "positions", "expected"),
    [
        (2, range(8), [3, 4, 5, 6, 7, 8, None, None]),
        (-2, range(8), [None, None, 1, 2, 3, 4, 5, 6]),
        (-2, (0, 5), [None] * 5 + [4, None, None]),
        (2, (0, 7), [3] + [None] * 7),
    ],
)
def test_selection_is_in_positions_after_the_offset(inline, offset, positions, expected):
    dataset = ts.open(ramp(8), sync_offset=offset).select(roi(8, *positions))
    np.testing.assert_array_equal(values(inline, dataset), np.array(expected, float))


def test_an_offset_that_ends_on_a_tile_edge_gives_no_empty_tile(inline):
    dataset = ts.MemoryDataset(ramp(8), tile_shape=(4, 4, 4), partitions=2, sync_offset=4)
    assert sum(map(len, tiles := list(inline.tiles(dataset)))) == 4
    assert all(map(len, tiles))


@pytest.mark.parametrize(("stored", "shown"), [(18, 16), (14, 14)])
def test_too_many_or_too_few_frames_open_with_one_warning(inline, stored, shown):
    with pytest.warns(ts.TilestreamWarning, match=f"{stored} frames.*16 positions") as caught:
        dataset = ts.open(ramp(stored), nav_shape=(4, 4))
    assert [warning.filename for warning in caught] == [__file__]
    expected = [*range(1, shown + 1), *[np.nan] * (16 - shown)]
    np.testing.assert_array_equal(values(inline, dataset), expected)


def test_corrections_leave_the_input_and_later_changes_to_their_own_arrays_alone(inline):
    data, dark = ramp(6), np.ones((4, 4), np.float32)
    dataset = ts.open(data).correct(dark, 2 * dark, [(1, 1)])
    dark[:] = 100
    for _ in range(2):
        np.testing.assert_array_equal(inline.run(dataset, ts.Sum()), np.full((4, 4), 30))
    np.testing.assert_array_equal(data, ramp(6))


def test_a_dead_pixel_on_the_edge_of_a_tile_is_repaired_as_in_a_whole_frame(inline):
    data = np.random.default_rng(0).random((3, 16, 16), np.float32)
    dataset = ts.MemoryDataset(data, tile_shape=(2, 8, 16)).correct(bad_pixels=[(7, 3)])
    expected = data.copy()
    expected[:, 7, 3] = (data[:, 6:9, 2:5].sum(axis=(1, 2)) - data[:, 7, 3]) / 8
    np.testing.assert_allclose(assemble(dataset, inline.tiles(dataset)), expected, rtol=1e-6)
    np.testing.assert_allclose(dataset.crop(slice(8))[:], expected[:, :8], rtol=1e-6)


def test_bad_pixels_can_be_zeroed():
    assert ts.open(ramp(1)).correct(bad_pixels=np.eye(4, dtype=bool), repair="zero")[0].sum() == 12


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i4", "u4", "f2"])
def test_binning_never_wraps(dtype):
    top = 1 if dtype == "?" else 65504 if dtype == "f2" else np.iinfo(dtype).max
    binned = ts.open(np.full((1, 35, 35), top, dtype)).bin(17)
    assert binned[0].tolist() == [[top * 17 * 17] * 2] * 2


def test_binning_that_would_wrap_64_bits_is_an_error():
    with pytest.raises(ts.SourceError, match="overflows"):
        ts.open(np.full((1, 2, 2), 2**62)).bin(2)[0]


@pytest.mark.parametrize("sig_dims", [1, 3])
def test_views_take_any_number_of_signal_axes(sig_dims):
    data = np.arange(2 * 4 * 6 * 8).reshape(2, 4, 6, 8)
    expected = data
    for axis in range(4 - sig_dims, 4):
        expected = np.add.reduceat(expected, range(0, data.shape[axis], 2), axis)
    np.testing.assert_array_equal(ts.open(data, sig_dims=sig_dims).bin(2)[...], expected)


@pytest.mark.parametrize("sig_shape", [(8, 6), (48,), (4, 6), (2, 6, 8)])
def test_sig_shape_divides_the_same_pixels_anew(inline, sig_shape):
    data = np.arange(4 * 6 * 8).reshape(4, 6, 8)
    dataset = ts.open(data, sig_shape=sig_shape)
    np.testing.assert_array_equal(
        assemble(dataset, inline.tiles(dataset)), data.reshape(-1, *sig_shape)
    )


@pytest.mark.parametrize(
    "key",
    [
        np.s_[1, 2],
        np.s_[-1],
        np.s_[::-2, 1:],
        np.s_[..., 3],
        np.s_[1, 2, 4:0:-2, -1],
        np.s_[[2, 0, 2], 1],
        np.s_[0:0],
        np.s_[:, :, 2:2],
        np.s_[np.eye(3, 4, dtype=bool)],
        np.s_[1, 1, np.eye(5, 6, dtype=bool)],
        np.s_[[0, 1], 0, [2, 3]],
        np.s_[[[2], [0]], :, [4, -4, 2], 1::2],
        np.s_[0, :, :, [1, 2]],
        np.s_[:, [0, 1], :, 0],
        np.s_[:, [0, 1], ..., 0, :],
        np.s_[:, [0, 1], 2],
        np.s_[np.eye(3, 4, dtype=bool), [1, 2, 3]],
        np.s_[0, :0, :, [1, 2]],
    ],
    ids=str,
)
def test_indexing_is_numpys(key):
    data = np.arange(3 * 4 * 5 * 6, dtype=np.uint16).reshape(3, 4, 5, 6)
    np.testing.assert_array_equal(ts.open(data)[key], data[key], strict=True)


@pytest.mark.parametrize("key", [np.s_[None, 1:3], np.s_[[0, 2], None, 1]], ids=str)
def test_indexing_a_lone_frame(key):
    data = np.arange(20).reshape(4, 5)
    np.testing.assert_array_equal(ts.open(data, sig_dims=2)[key], data[key], strict=True)


def test_indexing_out_of_range_is_an_index_error():
    with pytest.raises(IndexError):
        ts.open(ramp(3))[3]


def test_crop_and_bin_keep_the_calibration_true(samples):
    dataset = ts.open(samples / "hspy/stem_abf_data_imagestack.hspy")
    before, after = (
        each.metadata["axes"][1] for each in (dataset, dataset.crop(slice(10, 50)).bin(2))
    )
    assert after["scale"] == 2 * before["scale"]
    assert after["offset"] == pytest.approx(before["offset"] + 10.5 * before["scale"])


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda ds: ds.select(np.ones(3, bool)), r"nav_shape \(2, 4\)"),
        (lambda ds: ds.select(np.ones((2, 4), int)), "boolean"),
        (lambda ds: ds.correct(dark=np.ones((4, 5))), r"dark frame has shape \(4, 5\)"),
        (lambda ds: ds.correct(gain=np.ones(4)), "gain frame has shape"),
        (lambda ds: ds.correct(bad_pixels=[(4, 0)]), "outside"),
        (lambda ds: ds.crop(slice(9, 12)), "no pixel"),
        (lambda ds: ds.crop(slice(0, 4, 2)), "without a step"),
        (lambda ds: ds.bin(5), "does not fit"),
        (lambda ds: ds.bin(1.5), "whole number"),
        (lambda ds: ds.astype(str), "pixels must be"),
        (lambda ds: ds.map(np.negative, halo=1), "one navigation axis"),
        (lambda ds: ts.open(ramp(8), sync_offset=8), "leaves no frame"),
        (lambda ds: ts.open(ramp(8), nav_shape=(2, 0)), "above 0"),
        (lambda ds: ts.open(ramp(8), sig_shape=(5, 5)), "do not divide"),
        (lambda ds: ts.open(ramp(8), sig_dims=4), "cannot have 4"),
        (lambda ds: ts.open(np.array([[None]])), "object"),
        (lambda ds: ts.open(np.ma.masked_equal(ramp(2), 1)), "masked"),
    ],
)
def test_what_has_no_meaning_is_refused_at_once(view, message):
    with pytest.raises(ts.SourceError, match=message):
        view(ts.open(ramp(8), nav_shape=(2, 4)))
