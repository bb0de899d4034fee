"""EMPAD, MRC, block files, SEQ, TVIPS, SER and DM."""

import os
import shutil
import sys

import mrcfile
import numpy as np
import pytest

from tests.readers import builders
from tests.readers.checks import assert_reads, noise
from tilestream.core.errors import SourceError, TilestreamError
from tilestream.readers.formats import open_source


def rosetta(name, path, **options):
    return pytest.importorskip(f"rsciio.{name}").file_reader(str(path), **options)[0]["data"]


def write_mrc(path, data):
    mrcfile.write(path, data, voxel_size=(1.0, 2.0, 3.0))
    return path


def test_empad_opens_by_either_file(tmp_path):
    data = noise((2, 3, 128, 128), "f4")
    xml = builders.write_empad(tmp_path, data)
    for path in (xml, tmp_path / "scan_x3_y2.raw", tmp_path):
        assert_reads(source := open_source(path), data, rounds=3)
    assert source.metadata["axes"][0]["scale"] == pytest.approx(2)
    assert source.metadata["exposure_time_ms"] == 2
    np.testing.assert_array_equal(rosetta("empad", xml), data)
    os.remove(xml)
    source = open_source(tmp_path / "scan_x3_y2.raw", format="empad")
    assert_reads(source, data, rounds=0)


@pytest.mark.parametrize("dtype", ["i1", "<i2", ">i2", "<u2", "<f2", ">f4", "<c8"])
@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 3, 5, 7)])
def test_mrc(tmp_path, dtype, shape):
    source = open_source(write_mrc(tmp_path / "a.mrc", data := noise(shape, dtype)))
    assert_reads(source, data)
    assert [axis["scale"] for axis in source.metadata["axes"][-3:]] == [3, 2, 1]


@pytest.mark.parametrize("order", "<>")
def test_mrc_without_a_machine_stamp(tmp_path, order):
    path = write_mrc(tmp_path / "a.mrc", data := noise((3, 5, 7), f"{order}i2"))
    raw = path.read_bytes()
    path.write_bytes(raw[:208] + bytes(8) + raw[216:])
    assert_reads(open_source(path), data)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_blo(tmp_path, dtype):
    source = open_source(builders.write_blo(tmp_path / "a.blo", data := noise((2, 3, 5, 5), dtype)))
    assert_reads(source, data)
    assert [axis["scale"] for axis in source.metadata["axes"][:2]] == [3, 2]


@pytest.mark.parametrize("version", [4, 5])
def test_seq(tmp_path, version):
    data = noise((4, 5, 7))
    assert_reads(open_source(builders.write_seq(tmp_path / "a.seq", data, version)), data)
    with pytest.raises(SourceError, match="uncompressed"):
        open_source(builders.write_seq(tmp_path / "b.seq", data, version, compression=1))


def test_tvips_joins_its_files_and_misses_none(tmp_path):
    first = builders.write_tvips(tmp_path, data := noise((7, 5, 6)), per_file=3)
    for path in (first, tmp_path / "run_002.tvips", tmp_path):
        assert_reads(open_source(path), data)
    np.testing.assert_array_equal(rosetta("tvips", first), data)
    os.remove(tmp_path / "run_001.tvips")
    with pytest.raises(SourceError, match=r"run_001\.tvips"):
        open_source(first)


@pytest.mark.parametrize("sig_shape", [(5, 7), (9,)])
def test_ser_scan(tmp_path, sig_shape):
    data = noise((2, 3, *sig_shape))
    frames = data.reshape(6, *sig_shape)
    path = builders.write_ser(tmp_path / "a_1.ser", frames, (3, 2), len(sig_shape))
    assert_reads(open_source(path), data)
    np.testing.assert_array_equal(rosetta("tia", path), data)
    (tmp_path / "a.emi").touch()
    assert open_source(tmp_path / "a.emi").metadata["axes"][0]["scale"] == pytest.approx(2)
    stopped = open_source(builders.write_ser(path, frames[:4], (3, 2), len(sig_shape)))
    assert_reads(stopped, frames[:4])
    assert stopped.scan_shape == (2, 3)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder, data: write_mrc(folder / "cut.mrc", data[0]),
        lambda folder, data: builders.write_blo(folder / "cut.blo", data),
        lambda folder, data: builders.write_seq(folder / "cut.seq", data[0]),
        lambda folder, data: builders.write_tvips(folder, data[0], 9),
        lambda folder, data: builders.write_empad(folder, data).with_name("scan_x3_y1.raw"),
    ],
    ids=["mrc", "blo", "seq", "tvips", "empad"],
)
def test_a_file_cut_short_is_refused_or_read_in_part(tmp_path, write, request):
    data = noise((1, 3, 128, 128), "f4" if "empad" in request.node.name else "u2")
    path = write(tmp_path, data)
    os.truncate(path, path.stat().st_size - 2000)
    with pytest.raises(SourceError, match=f"{path.name} is cut short.*partial=True"):
        open_source(path)
    assert_reads(open_source(path, partial=True), data[0, :2], rounds=0)


def test_dm_equals_rosettasciio_and_notices_a_cut(samples, tmp_path):
    for path in sorted((samples / "dm").iterdir()):
        expected = rosetta("digitalmicrograph", path)
        assert_reads(open_source(path, key="0"), expected, rounds=3)
    with pytest.raises(SourceError, match="key="):
        open_source(path, key="absent")
    cut = shutil.copyfile(path, tmp_path / "cut.dm3")
    os.truncate(cut, path.stat().st_size // 2)
    with pytest.raises(SourceError, match=r"cut\.dm3"):
        open_source(cut)


def test_dm_without_its_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rsciio.digitalmicrograph._api", None)
    (tmp_path / "a.dm4").touch()
    with pytest.raises(TilestreamError, match=r"pip install .*\[rosettasciio\]"):
        open_source(tmp_path / "a.dm4")
