import os

import h5py
import numpy as np
import psutil
import pytest

import tilestream as ts
from tests.readers.checks import assert_reads, read
from tests.readers.hdf5.building import BITSHUFFLE, ramp, write, write_master, write_virtual
from tilestream.core.errors import TilestreamWarning
from tilestream.core.shapes import whole
from tilestream.readers.hdf5 import open_source


@pytest.mark.parametrize("key", [None, "entry/data", "/entry"])
def test_a_master_is_one_stack_whose_spare_links_may_dangle(tmp_path, key):
    source = open_source(write_master(tmp_path, links=5), key=key)
    assert_reads(source, ramp(24))
    assert (source.chunks, source.blank, len(source.files)) == ((1, 4, 6), None, 4)
    assert source.storage["direct"]
    assert source.metadata["acquisition"]["ntrigger"] == 2


def test_frames_past_the_declared_count_are_left_out(tmp_path):
    assert_reads(open_source(write_master(tmp_path, declared=14)), ramp(14))


def test_files_that_are_stored_differently(tmp_path):
    path = write_master(tmp_path, (10, 10, 4, 4))
    options = [{"chunks": (4, 4, 6), **BITSHUFFLE}] * 2 + [{}]
    for number, (length, start) in enumerate([(10, 0), (10, 10), (4, 20)]):
        name = tmp_path / f"scan_data_00000{number + 1}.h5"
        write(name, ramp(length, start), "entry/data/data", **options[number])
    source = open_source(path)
    assert_reads(source, ramp(28))
    assert source.chunks == ((4, 4, 2, 4, 4, 2, *[1] * 8), 4, 6)


@pytest.mark.parametrize("damage", ["missing", "cut", "short"])
@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_lost_file_is_named_and_partial_keeps_the_rest_in_place(tmp_path, damage, number):
    path, lost = write_master(tmp_path), tmp_path / f"scan_data_00000{number}.h5"
    if damage == "short":
        with h5py.File(lost, "a") as file:
            file["entry/data/data"].resize(2, axis=0)
    elif damage == "cut":
        os.truncate(lost, 3000)
    else:
        lost.unlink()
    with pytest.raises(ts.SourceError, match=rf"{lost.name}.*partial=True"):
        open_source(path)
    with pytest.warns(TilestreamWarning, match=lost.name):
        source = open_source(path, partial=True)
    first = 10 * (number - 1)
    kept = np.setdiff1d(np.arange(24), np.arange(first + 2 * (damage == "short"), first + 10))
    assert source.frame_count == kept[-1] + 1
    assert source.blank is None or np.flatnonzero(~source.blank).tolist() == kept.tolist()
    np.testing.assert_array_equal(read(source, kept), ramp(24)[kept])


@pytest.mark.parametrize("places", [(np.s_[:4], np.s_[4:]), (np.s_[::2], np.s_[1::2])])
def test_a_virtual_dataset_beside_the_links_may_know_their_order(tmp_path, places):
    mappings = [(at, ".", f"entry/data/data_00000{n}", (4, 4, 6)) for n, at in enumerate(places, 1)]
    path = write_master(tmp_path, (4, 4))
    write_virtual(path, (8, 4, 6), mappings, key="entry/data/data", mode="a")
    with h5py.File(path) as file:
        assert_reads(open_source(path), file["entry/data/data"][()])


def test_files_that_do_not_match(tmp_path):
    path = write_master(tmp_path)
    write(tmp_path / "scan_data_000002.h5", ramp(10, sig=(4, 5)), "entry/data/data")
    with pytest.raises(ts.SourceError, match=r"000002.*\(10, 4, 5\)"):
        open_source(path)


def test_a_damaged_chunk_is_blamed_on_its_own_file(tmp_path):
    path = write_master(tmp_path)
    with h5py.File(tmp_path / "scan_data_000002.h5", "a") as file:
        file["entry/data/data"].id.write_direct_chunk((3, 0, 0), b"short")
    with pytest.raises(ts.SourceError, match=r"000002.h5 is damaged.*\(3, 0, 0\)"):
        read(open_source(path))


def test_few_of_many_files_are_open_at_a_time(tmp_path):
    path, process = write_master(tmp_path, (2,) * 150), psutil.Process()
    read(open_source(path), [0])
    before = process.num_fds()
    source = open_source(path)
    assert process.num_fds() == before
    with source.reading() as reader:
        np.testing.assert_array_equal(reader(np.arange(300)[::-1], whole((4, 6))), ramp(300)[::-1])
        assert process.num_fds() <= before + 32
    assert process.num_fds() == before


def test_only_the_mask_tells_a_gap_from_saturation(tmp_path):
    mask = np.zeros((4, 6), "u4")
    mask[0, 0], mask[0, 1] = 1, 1 << 31
    path = write_master(tmp_path, (2,), mask=mask)
    write(tmp_path / "scan_data_000001.h5", np.full((2, 4, 6), 65535, "u2"), "entry/data/data")
    assert ts.open(path)[0][0, :2].tolist() == [0, 65535]
    assert ts.open(path, detector_mask=False)[0][0, :2].tolist() == [65535, 65535]
    with pytest.warns(TilestreamWarning, match="mask .* is not applied"):
        ts.open(path, sig_dims=1)


def test_a_mask_for_each_frame_is_not_skipped_in_silence(tmp_path):
    path = write_master(tmp_path, (2,), mask=np.ones((2, 4, 6), "u4"))
    with pytest.warns(TilestreamWarning, match="one a frame"):
        assert open_source(path).detector_mask is None


def test_a_compressed_mask_in_another_file(tmp_path):
    write(tmp_path / "meta.h5", np.eye(4, 6, dtype="u4"), "mask", **BITSHUFFLE)
    path = write_master(tmp_path, mask=h5py.ExternalLink("meta.h5", "mask"))
    np.testing.assert_array_equal(open_source(path).detector_mask, np.eye(4, 6))
    (tmp_path / "meta.h5").unlink()
    with pytest.warns(TilestreamWarning, match=r"mask is not applied.*meta\.h5"):
        assert open_source(path).detector_mask is None


def test_an_arina_scan_has_its_shape_beside_it(tmp_path):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file.create_group("STEM Metadata").attrs.update(NumPixelsX=6, NumPixelsY=[4])
    assert open_source(write_master(tmp_path)).scan_shape == (4, 6)
