import h5py
import numpy as np
import pytest
from h5py import h5s
from numpy import s_

import tilestream as ts
from tests.readers.checks import assert_reads, noise, read
from tests.readers.hdf5.building import BITSHUFFLE, create, ramp, write, write_virtual
from tilestream.core.errors import TilestreamWarning
from tilestream.readers.hdf5 import open_source

SHAPE = (6, 4, 6)
A, B, C = (("a.h5", "data", SHAPE), ("b.h5", "data", SHAPE), ("c 100%%.h5", "data", SHAPE))
HALVES = [(s_[:6], *A), (s_[6:], *B)]


@pytest.fixture
def path(tmp_path):
    write(tmp_path / "a.h5", noise(SHAPE, seed=1), chunks=(2, 4, 6), **BITSHUFFLE)
    write(tmp_path / "b.h5", noise(SHAPE, seed=2), chunks=(2, 4, 6), **BITSHUFFLE)
    write(tmp_path / "c 100%.h5", noise(SHAPE, ">u2", seed=3))
    return tmp_path / "virtual.h5"


def assert_like_hdf5(path):
    with h5py.File(path) as file:
        expected = file["data"][()]
    source = open_source(path, key="data")
    assert_reads(source, expected)
    return source


@pytest.mark.parametrize(
    ("shape", "mappings", "chunks"),
    [
        pytest.param((12, 4, 6), HALVES, (2, 4, 6), id="joined"),
        pytest.param((12, 4, 6), [(s_[::2], *A), (s_[1::2], *B)], (4, 4, 6), id="interleaved"),
        pytest.param((4, 3, 4, 6), [(s_[:2], *A), (s_[2:], *B)], (2, 3, 4, 6), id="a scan"),
        pytest.param((9, 4, 6), [(s_[2:8], *C)], None, id="unmapped frames"),
        pytest.param(
            (6, 11, 13),
            [(s_[:, :4, :6], *A), (s_[:, 7:, :6], *B), (s_[:, :4, 7:], *C)],
            (2, (4, 3, 4), (6, 1, 6)),
            id="modules",
        ),
        pytest.param((3, 2, 3), [(s_[:], *A, s_[1:4, 1:3, 2:5])], ((1, 2), 2, 3), id="cropped"),
        pytest.param(
            (6, 6, 6),
            [(s_[:, :4], *A), (s_[:, 2:], *B), (s_[:2, :4], *C, s_[:2])],
            (2, 6, 6),
            id="overlapping",
        ),
        pytest.param(
            (6, 4, 6), [(s_[i], *A, s_[5 - i]) for i in range(6)], (2, 4, 6), id="reversed"
        ),
        pytest.param((8, 4, 6), [([0, 1, 3, 4, 6, 7], *C)], None, id="listed"),
    ],
)
def test_mappings_that_stay_direct(path, shape, mappings, chunks):
    source = assert_like_hdf5(write_virtual(path, shape, mappings, fill=9))
    assert (source.storage["direct"], source.chunks, source.blank) == (True, chunks, None)


@pytest.mark.parametrize(
    ("shape", "mappings", "dtype"),
    [
        ((6, 4, 12), [(s_[:, :, ::2], *A), (s_[:, :, 1::2], *B)], "u2"),
        ((6, 6, 4), [(s_[:], *B)], "u2"),
        ((12, 4, 6), HALVES, "i1"),
    ],
)
def test_mappings_that_rearrange_or_narrow_pixels(path, shape, mappings, dtype):
    source = assert_like_hdf5(write_virtual(path, shape, mappings, dtype))
    assert not source.storage["direct"]
    (path.parent / "b.h5").unlink()
    for attempt in (lambda: read(source), lambda: open_source(path, partial=True)):
        with pytest.raises(ts.SourceError, match=r"b\.h5"):
            attempt()


def test_a_wider_dtype(path):
    assert assert_like_hdf5(write_virtual(path, (12, 4, 6), HALVES, "i8")).storage["direct"]


def test_a_file_for_each_frame(path):
    for index in range(40):
        write(
            path.parent / f"{index}.h5",
            noise((4, 6), seed=index),
            chunks=(2, 6) if index % 2 else None,
        )
    mappings = [(index, f"{index}.h5", "data", (4, 6)) for index in range(40)]
    assert assert_like_hdf5(write_virtual(path, (40, 4, 6), mappings)).storage["direct"]


def test_nested_and_through_a_link(path):
    write_virtual(path.parent / "inner.h5", (12, 4, 6), HALVES)
    write_virtual(path, (4, 4, 6), [(s_[:], ".", "link", (12, 4, 6), s_[::3])])
    with h5py.File(path, "a") as file:
        file["link"] = h5py.ExternalLink("inner.h5", "data")
    assert assert_like_hdf5(path).storage["direct"]
    for name in ("b.h5", "inner.h5"):
        (path.parent / name).unlink()
        with pytest.raises(ts.SourceError, match=f"needs the file {name}"):
            open_source(path, key="data")


@pytest.mark.parametrize("kept", [0, 4])
def test_a_lost_source_is_an_error_or_blank(path, kept):
    write_virtual(path, (12, 4, 6), HALVES)
    (path.parent / "b.h5").unlink()
    if kept:
        write(path.parent / "b.h5", ramp(kept))
    with pytest.raises(ts.SourceError, match=r"b\.h5.*partial=True"):
        open_source(path)
    with pytest.warns(TilestreamWarning, match=r"b\.h5"):
        source = open_source(path, partial=True)
    assert source.blank.tolist() == [False] * (6 + kept) + [True] * (6 - kept)


def test_a_frame_without_one_of_its_modules_is_blank(path):
    write_virtual(path, (6, 8, 6), [(s_[:, :4], *A), (s_[:3, 4:], "gone.h5", "data", (3, 4, 6))])
    with pytest.warns(TilestreamWarning, match="gone"):
        assert open_source(path, partial=True).blank.tolist() == [True] * 3 + [False] * 3


def test_frames_that_a_source_never_wrote_are_blank(path):
    with h5py.File(path.parent / "b.h5", "w") as file:
        file.create_dataset("data", SHAPE, "u2", chunks=(1, 4, 6))[:4] = 1
    source = assert_like_hdf5(write_virtual(path, (12, 4, 6), HALVES))
    assert np.flatnonzero(source.blank).tolist() == [10, 11]


def write_unlimited(path, mappings):
    """Each mapping is (first frame, stride, frames a block, file, key)."""
    properties, limits = h5py.h5p.create(h5py.h5p.DATASET_CREATE), (h5s.UNLIMITED, 4, 6)
    for first, stride, block, file, key in mappings:
        ours, theirs = h5s.create_simple((0, 4, 6), limits), h5s.create_simple((block, 4, 6))
        ours.select_hyperslab((first, 0, 0), (h5s.UNLIMITED, 1, 1), (stride, 1, 1), (block, 4, 6))
        if "%b" not in file + key:
            theirs = h5s.create_simple((0, 4, 6), limits)
            theirs.select_hyperslab((0, 0, 0), (1, 1, 1), None, limits)
        properties.set_virtual(ours, file.encode(), key.encode(), theirs)
    with h5py.File(path, "w") as file:
        create(file, (0, 4, 6), properties, maxshape=limits)
    return path


def test_unlimited_sources_of_unequal_length(path):
    write(path.parent / "b.h5", ramp(3))
    source = assert_like_hdf5(write_unlimited(path, [(0, 4, 2, *A[:2]), (2, 4, 2, *B[:2])]))
    assert np.flatnonzero(source.blank).tolist() == [7]


@pytest.mark.parametrize(
    ("file", "key"), [("part%b.h5", "data"), ("run%b/part.h5", "data"), ("all.h5", "g/part%b")]
)
def test_numbered_sources_may_not_skip_one(path, file, key):
    def add(number):
        target = path.parent / file.replace("%b", str(number))
        target.parent.mkdir(exist_ok=True)
        write(target, ramp(2, 2 * number), key.replace("%b", str(number)), mode="a")

    for number in range(3):
        add(number)
    assert assert_like_hdf5(write_unlimited(path, [(0, 2, 2, file, key)])).shape == (6, 4, 6)
    add(4)
    with pytest.raises(ts.SourceError, match=r"part3|run3"):
        open_source(path)
    with pytest.warns(TilestreamWarning):
        assert read(open_source(path, partial=True), [9])[0, 0, 0] == 10


@pytest.mark.parametrize("partial", [False, True])
def test_a_loop_is_refused(path, partial):
    write_virtual(path, SHAPE, [(s_[:], ".", "other", SHAPE)])
    write_virtual(path, SHAPE, [(s_[:], ".", "data", SHAPE)], key="other", mode="a")
    with pytest.raises(ts.SourceError, match="limit of 32 virtual"):
        open_source(path, key="data", partial=partial)
