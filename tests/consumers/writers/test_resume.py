"""WriteHDF5 with a checkpoint, and what killed writers leave behind."""

import os
import shutil
import signal
import subprocess
import sys

import h5py
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.consumers.writers.driving import Job, counts, meta_of, read, tiles_of, write
from tests.helpers import eventually
from tilestream.consumers.writers.files import EagerFile
from tilestream.testing import Fault

DATA = counts((300, 4, 4))


def scan(**trouble):
    return ts.MemoryDataset(DATA, tile_shape=(5, 4, 4), **{"tile_delay": 1e-6} | trouble)


def killed(script, *arguments, **variables):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    script = f"import os, sys\nfrom {__name__} import *\n{script}"
    assert subprocess.run([sys.executable, "-c", script, *arguments], env=env).returncode == -9


class Doomed(ts.WriteHDF5):
    """Kills the caller and itself, just after HDF5 has rewritten its index past a checkpoint."""

    def consume(self, tile):
        super().consume(tile)
        if "DOOMED" in os.environ and tile[0][0] >= 200:
            self._array.file.flush()
            for pid in (int(os.environ["DOOMED"]), os.getpid()):
                os.kill(pid, signal.SIGKILL)


def test_a_job_killed_between_checkpoints_resumes_with_other_workers(engine, tmp_path):
    killed(
        "os.environ['DOOMED'] = str(os.getpid()); os.chdir(sys.argv[1])\n"
        "ts.Engine(workers=1).run(scan(tile_delay=0.04), Doomed(sys.argv[2], chunks=2),\n"
        "    checkpoint='saved', partition_size=800)",
        tmp_path,
        path := tmp_path / "out.h5",
    )
    assert not path.exists()
    assert next(tmp_path.glob(".*/*.undo")).stat().st_size
    job = engine.submit(scan(), Doomed(path, chunks=2), checkpoint=tmp_path / "saved")
    assert_array_equal(read(job.result()), DATA)
    assert DATA.nbytes / 3 <= job.report.bytes_read < DATA.nbytes
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("chunks", "shuffle"), [((1, 1, 4), "tiles"), (3, "frames")])
def test_a_death_at_any_write_resumes_to_the_same_file(tmp_path, monkeypatch, chunks, shuffle):
    """Each image is the folder as a kill before one write would have left it."""
    data, live, images, stored = DATA[:48], tmp_path / "live", [], None
    meta = meta_of(data, checkpoint="job")
    tiles = list(tiles_of(data, meta, size=4, shuffle=shuffle))
    live.mkdir()
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def photograph(file, data, write=EagerFile.write):
        if stored:
            images.append((shutil.copytree(live, tmp_path / str(len(images))), *stored))
        return write(file, data)

    with monkeypatch.context() as patch:
        patch.setattr(EagerFile, "write", photograph)
        job = Job(ts.WriteHDF5(live / "out.h5", chunks=chunks), meta).open()
        for done in range(0, len(tiles), 3):
            stored = job.actor.checkpoint(), done
            job.feed(tiles[done : done + 3])
        job.close()

    assert len(images) > 20
    for folder, state, done in images:
        job = Job(ts.WriteHDF5(folder / "out.h5", chunks=chunks), meta)
        job.actor = job.caller
        job.actor.resume(meta, state)
        assert_array_equal(read(job.feed(tiles[done:][::-1]).close()), data)
        assert os.listdir(folder) == ["out.h5"]


def broken_off(engine, folder, **options):
    with pytest.raises(ts.SourceError):
        engine.run(
            scan(faults={200: Fault("damage")}),
            ts.WriteHDF5(folder / "out.h5", **options),
            checkpoint=folder / "saved",
            partition_size=800,
        )


def resumed(engine, folder, **options):
    writer = ts.WriteHDF5(folder / "out.h5", **options)
    return engine.run(scan(), writer, checkpoint=folder / "saved")


def test_frames_that_wait_for_their_chunk_are_kept_over_several_failures(inline, tmp_path):
    for _ in range(2):
        broken_off(inline, tmp_path, chunk_axis=1, chunks=2)
    with h5py.File(resumed(inline, tmp_path, chunk_axis=1, chunks=2)) as file:
        assert file["data"].chunks == (300, 2, 4)
        assert_array_equal(file["data"], DATA)


class Late(ts.WriteHDF5):
    def close(self):
        path = super().close()
        if (path.parent / "fail").exists():
            raise RuntimeError("as good as killed")
        return path


class Later(ts.Sum):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def finish(self, state):
        if (self.folder / "fail").exists():
            eventually(
                lambda: b"out.h5" in (self.folder / "saved/consumer-0.checkpoint").read_bytes()
            )
            raise RuntimeError("as good as killed")
        return super().finish(state)


@pytest.mark.parametrize("writer", [Late, ts.WriteHDF5])
def test_an_output_that_was_published_is_not_written_again(inline, tmp_path, writer):
    try:
        os.setxattr(tmp_path, "user.test", b"")
    except (AttributeError, OSError):
        pytest.skip("the file system has no extended attributes")
    consumers = {"copy": writer(tmp_path / "out.h5"), "sum": Later(tmp_path)}
    (tmp_path / "fail").touch()
    with pytest.raises(ts.JobError, match="as good as killed"):
        inline.run(scan(), consumers, checkpoint=tmp_path / "saved")
    (tmp_path / "fail").unlink()
    inode = (tmp_path / "out.h5").stat().st_ino
    path = inline.run(scan(), consumers, checkpoint=tmp_path / "saved")["copy"]
    assert path.stat().st_ino == inode
    assert_array_equal(read(path), DATA)
    with pytest.raises(ts.JobError, match="already exists"):  # this is a new job
        inline.run(scan(), consumers, checkpoint=tmp_path / "saved")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(os.unlink, "is gone"), (lambda path: os.truncate(path, 100), "cut short")],
)
def test_a_draft_that_was_harmed_is_refused(inline, tmp_path, spoil, message):
    broken_off(inline, tmp_path)
    spoil(next(tmp_path.glob(".*/*.h5")))
    with pytest.raises(ts.JobError, match=message):
        resumed(inline, tmp_path)
    assert not (tmp_path / "out.h5").exists()


def test_a_draft_is_kept_for_as_long_as_its_checkpoint(inline, tmp_path):
    broken_off(inline, tmp_path)
    write(ts.WriteHDF5(tmp_path / "out.h5"), DATA[:2])
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    shutil.rmtree(tmp_path / "saved")
    write(ts.WriteHDF5(tmp_path / "out.h5", overwrite=True), DATA[:2])
    assert os.listdir(tmp_path) == ["out.h5"]


def test_the_next_write_removes_what_a_killed_caller_left_but_no_living_draft(tmp_path):
    path, meta = tmp_path / "out[1].npy", meta_of(DATA)
    living = Job(ts.WriteNpy(path, overwrite=True), meta).open()
    killed(
        "jobs = [Job(ts.WriteNpy(sys.argv[1]), meta_of(DATA)).open() for _ in range(3)]\n"
        "os.kill(os.getpid(), 9)",
        path,
    )
    _, foreign, replacing = set(tmp_path.iterdir()) - {living.actor._draft.parent}
    (foreign / "owner").write_text("another host\n")
    (replacing / "earlier").mkdir()
    write(ts.WriteNpy(path), DATA + 1)
    assert_array_equal(read(living.feed(tiles_of(DATA, meta)).close()), DATA)
    assert set(tmp_path.iterdir()) == {path, foreign, replacing}
