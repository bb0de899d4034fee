import os
import pickle

import numpy as np
import psutil
import pytest

from tests.readers.checks import assert_reads, noise, read, records
from tilestream.core.errors import SourceError
from tilestream.core.shapes import whole
from tilestream.kernels.ranges import build_ranges
from tilestream.readers import fetch
from tilestream.readers.formats import open_source


def pack(frames, bits, order):
    """The reference: one bit at a time, through NumPy."""
    shifts = np.arange(bits)[:: 1 if order == "little" else -1]
    stream = (frames.reshape(len(frames), -1, 1) >> shifts & 1).reshape(len(frames), -1)
    return np.packbits(stream.astype(np.uint8), axis=1, bitorder=order)


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2", ">i4", "<f8", ">f8", ">f2", ">c8", "?"])
@pytest.mark.parametrize(("start", "header", "footer"), [(0, 0, 0), (3, 0, 0), (5, 7, 2)])
@pytest.mark.parametrize("sig_shape", [(5, 7), (3, 4, 5), (301, 299)])
def test_raw_layouts(tmp_path, dtype, start, header, footer, sig_shape):
    data = noise((9, *sig_shape), dtype)
    for name, part in (("s2.bin", data[:7]), ("s10.bin", data[7:])):
        (tmp_path / name).write_bytes(b"F" * start + records(part, b"H" * header, b"T" * footer))
    layout = {"file_header": start, "frame_header": header, "frame_footer": footer}
    source = open_source(tmp_path / "*.bin", dtype=dtype, sig_shape=sig_shape, **layout)
    assert_reads(source, data, rounds=6)


@pytest.mark.parametrize("bits", [1, 6, 12])
@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("sig_shape", [(16, 32), (11, 7), (1, 1), (37,)])
def test_packed_pixels_also_where_they_start_inside_a_byte(tmp_path, bits, order, sig_shape):
    data = noise((6, *sig_shape), "u2" if bits == 12 else "u1", 2**bits)
    path = tmp_path / "packed"
    path.write_bytes(records(pack(data, bits, order), b"HHH"))
    options = {"bits": bits, "bit_order": order, "sig_shape": sig_shape, "frame_header": 3}
    assert_reads(open_source(path, format="raw", **options), data, rounds=20)
    assert_reads(open_source(path, dtype="f4", **options), data.astype("f4"), rounds=3)


@pytest.mark.parametrize("short", [False, True])
def test_more_frames_than_one_system_call_takes(tmp_path, monkeypatch, short):
    """Some file systems also give less than was asked for."""
    data = noise((600, 64, 128), ">u2")
    (tmp_path / "a").write_bytes(records(data, b"HHH"))
    if short:
        real = os.preadv
        monkeypatch.setattr(os, "preadv", lambda fd, into, at: real(fd, [into[0][:9999]], at))
    source = open_source(tmp_path / "a", dtype=">u2", sig_shape=(64, 128), frame_header=3)
    assert_reads(source, data, rounds=2)


def test_ranges_merge_when_adjacent_or_close_but_never_across_files():
    def ranges(frames, stop, gap, size):
        rows, offsets = np.empty((len(frames), 5), np.int64), np.empty(len(frames), np.int64)
        table = np.array([0, 6, 9]), np.array([100, 0])
        count = build_ranges(np.array(frames), *table, 10, 0, stop, gap, size, rows, offsets)
        return rows[:count, :3].tolist()

    assert ranges(range(9), 10, 0, 0) == [[0, 100, 160], [1, 0, 30]]
    assert ranges([0, 1, 3], 10, 0, 99) == [[0, 100, 120], [0, 130, 140]]
    assert ranges([0, 1, 3], 10, 10, 99) == [[0, 100, 140]]
    assert ranges([0, 1, 2], 8, 2, 20) == [[0, 100, 118], [0, 120, 128]]
    with pytest.raises(IndexError):
        ranges([9], 10, 0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": None}, "give dtype and sig_shape"),
        ({"sig_shape": None}, "give dtype and sig_shape"),
        ({"sig_shape": (3, 3)}, "partial=True"),
        ({"sig_shape": (0, 3)}, "positive"),
        ({"dtype": "pixels"}, "not a NumPy dtype"),
        ({"dtype": "O"}, "object"),
        ({"bits": 7}, "1, 6 or 12"),
        ({"bits": 12}, "cannot hold 12 bits"),
        ({"file_header": -1}, "file_header"),
        ({"file_header": 10**30}, "cut short"),
        ({"frame_heder": 2}, "no option 'frame_heder'.*frame_header"),
    ],
)
def test_raw_refusals(tmp_path, options, message):
    (tmp_path / "a.raw").write_bytes(bytes(64))
    options = {"dtype": "u1", "sig_shape": (2, 4)} | options
    with pytest.raises(SourceError, match=rf"a\.raw.*{message}"):
        open_source(tmp_path / "a.raw", format="raw", **options)


def test_partial_reads_the_whole_frames(tmp_path):
    data = noise((4, 3, 3))
    (tmp_path / "a").write_bytes(data.tobytes()[:-1])
    assert_reads(open_source(tmp_path / "a", dtype="u2", sig_shape=(3, 3), partial=True), data[:3])


def replace(path):
    before = path.stat()
    np.save(path.with_name("new.npy"), np.load(path) + 1)
    os.utime(path.with_name("new.npy"), ns=(before.st_atime_ns, before.st_mtime_ns))
    os.replace(path.with_name("new.npy"), path)


def overwrite(path):
    with path.open("r+b") as stream:
        stream.seek(200)
        stream.write(b"new")
    os.utime(path, ns=(0, 0))  # whatever the clock's grain


def cut(path):
    os.truncate(path, 200)


@pytest.mark.parametrize("side", [4, 512])
@pytest.mark.parametrize("change", [cut, overwrite, replace, os.remove])
def test_a_file_that_changed_since_open_is_an_error(tmp_path, change, side):
    np.save(path := tmp_path / "scan.npy", noise((8, side, side)))
    source = open_source(path)
    change(path)
    with pytest.raises(SourceError, match=r"scan\.npy"):
        read(source)


@pytest.mark.parametrize("side", [4, 512])
@pytest.mark.parametrize("change", [cut, overwrite])
def test_a_file_that_changes_between_reads_is_an_error(tmp_path, change, side):
    np.save(path := tmp_path / "scan.npy", noise((8, side, side)))
    source = open_source(path)

    def read_twice():
        with source.reading() as reader:
            reader(np.arange(4), whole(source.sig_shape))
            change(path)
            reader(np.arange(4, 8), whole(source.sig_shape))

    with pytest.raises(SourceError, match=r"scan\.npy .* since it was opened"):
        read_twice()


def test_new_permissions_are_no_change(tmp_path):
    np.save(path := tmp_path / "scan.npy", data := noise((3, 4, 4)))
    source = open_source(path)
    path.chmod(0o400)
    assert_reads(source, data)


def test_memory_and_descriptors_do_not_grow_with_the_file(tmp_path):
    (path := tmp_path / "holes").touch()
    os.truncate(path, 2**28)
    source, process = open_source(path, dtype="u1", sig_shape=(1024, 1024)), psutil.Process()
    read(source, [0])
    memory, descriptors = process.memory_info().rss, process.num_fds()
    with source.reading() as reader:
        for frame in range(256):
            assert not reader(np.array([frame]), whole((1024, 1024))).any()
        assert process.memory_info().rss - memory < 2**25
        kept = [reader(np.array([frame]), whole((1024, 1024))) for frame in range(256)]
        assert process.num_fds() <= descriptors + 1
    assert not kept[0].flags.writeable
    assert not kept[0].any()


def test_thousands_of_files_take_one_descriptor(tmp_path):
    data = noise((3000, 2, 2))
    for index, frame in enumerate(data):
        frame.tofile(tmp_path / f"{index}.bin")
    source = open_source(tmp_path, format="raw", dtype="u2", sig_shape=(2, 2))
    assert len(pickle.dumps(source)) < 3000 * 300
    before = psutil.Process().num_fds()
    with source.reading() as reader:
        np.testing.assert_array_equal(reader(np.arange(3000), whole((2, 2))), data)
        assert psutil.Process().num_fds() <= before + 1


@pytest.mark.parametrize("single_pages", [False, True])
@pytest.mark.parametrize("dtype", ["<u2", ">u2"])
def test_a_few_rows_of_many_frames(tmp_path, monkeypatch, dtype, single_pages):
    monkeypatch.setattr(fetch, "_in_single_pages", lambda window: single_pages)
    data = noise((150, 256, 256), dtype, high=2**16)
    np.save(tmp_path / "scan.npy", data)
    source = open_source(tmp_path / "scan.npy")
    for frames in (np.arange(150), np.random.default_rng(0).permutation(150)[:140]):
        for box in [(slice(250, 256), slice(0, 256)), (slice(3, 9), slice(5, 17))]:
            np.testing.assert_array_equal(read(source, frames, box), data[frames][:, *box])
