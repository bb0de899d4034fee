import sys

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.helpers import assemble
from tests.readers.checks import assert_reads
from tilestream.readers import peeking
from tilestream.readers.formats import open_source
from tilestream.readers.peeking import Peeked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it takes a call of Linux")
DATA = np.random.default_rng(0).integers(2**16, size=(60, 50, 6, 7), dtype="u2")

READY = {
    "plain": DATA,
    "one frame": DATA[3, 4, 5],
    "every other, backwards": DATA[::-1, ::2],
    "scan transposed": DATA.transpose(1, 0, 2, 3),
    "some rows": DATA[:, :, 1:4],
    "repeated": np.broadcast_to(DATA[0, 0], (5, 6, 7)),
    "dask": da.from_array(DATA, (7, 16, 6, 7)),
    "dask, persisted": (da.from_array(DATA, (7, 16, 6, 7)) + 1).persist(scheduler="sync"),
}
UNREADY = {
    "some columns": DATA[..., 1:4],
    "big-endian": DATA.astype(">u2"),
    "dask, cut frames": da.from_array(DATA, (7, 16, 3, 7)),
    "dask, lazy": da.from_array(DATA, (7, 16, 6, 7)) + 1,
}


@pytest.mark.parametrize("name", READY)
def test_any_part_of_any_frames(name, monkeypatch):
    monkeypatch.setattr(peeking, "MAX_READ_BYTES", 2**17)
    monkeypatch.setattr(peeking, "_CROP_BYTES", 2**10)
    source = open_source(READY[name])
    assert_reads(Peeked.of(source), np.asarray(READY[name]))


@pytest.mark.parametrize("name", [*READY, *UNREADY])
def test_on_ray_only_what_is_not_ready_is_shipped(engine, name):
    array = (READY | UNREADY)[name]
    dataset = ts.open(array)
    stream = engine.tiles(dataset)
    assert_array_equal(assemble(dataset, stream), array)
    if name in UNREADY or engine._crew.peeking(ts.open(DATA).pipeline).source.shipped:
        assert "shipping" in stream.report.seconds_in
    else:
        assert "shipping" not in stream.report.seconds_in


def test_a_job_keeps_its_array_alive(engine):
    stream = engine.tiles(ts.open(np.full((300, 512, 512), 7, "u2")))
    junk = np.zeros((300, 512, 512), "u2") + 1
    assert all((tile.data == 7).all() for tile in stream)
    assert junk.all()


def test_a_mapped_file_that_was_cut_short_is_an_error(tmp_path):
    np.save(tmp_path / "scan.npy", DATA)
    source = open_source(np.load(tmp_path / "scan.npy", mmap_mode="r"))
    (tmp_path / "scan.npy").write_bytes(b"")
    with Peeked.of(source).reading() as read, pytest.raises(ts.SourceError, match="file is whole"):
        read(np.arange(100, 200), (slice(0, 6), slice(0, 7)))
