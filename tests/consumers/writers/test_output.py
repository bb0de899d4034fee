"""Every output is complete or absent, and harms nothing else."""

import errno
import os
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.consumers.writers.driving import WRITERS, Job, counts, meta_of, read, tiles_of, write
from tilestream.consumers.writers import output
from tilestream.consumers.writers.output import Output

DATA = counts((10, 8, 8))
META = meta_of(DATA)
TILES = list(tiles_of(DATA, META))
NOISE = np.random.default_rng(0).integers(0, 2**32, (12, 256, 256), "u4")
every_writer = pytest.mark.parametrize("name", WRITERS)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@every_writer
def test_an_existing_output_needs_overwrite(tmp_path, name):
    path = write(WRITERS[name](tmp_path / name), DATA + 1)
    path.chmod(0o700)
    before = contents(tmp_path)
    with pytest.raises(ts.JobError, match="overwrite=True"):
        Job(WRITERS[name](path), META)
    assert contents(tmp_path) == before
    write(WRITERS[name](path, overwrite=True), DATA[:3])
    assert list(tmp_path.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o700
    assert contents(tmp_path) != before
    if name != "out.parquet":
        assert_array_equal(read(path), DATA[:3])


@every_writer
@pytest.mark.parametrize("actor_answers", [True, False])
def test_a_failed_overwrite_leaves_no_trace(tmp_path, name, actor_answers):
    write(WRITERS[name](tmp_path / name), DATA + 1)
    before = contents(tmp_path)
    job = Job(WRITERS[name](tmp_path / name, overwrite=True), META)
    job.caller.abort()
    assert contents(tmp_path) == before
    job.open().feed(TILES[:2])
    assert before.items() <= contents(tmp_path).items()
    if actor_answers:
        job.actor.abort()
    job.caller.abort()
    assert contents(tmp_path) == before
    job.actor.abort()


@every_writer
def test_missing_tiles_publish_nothing(tmp_path, name):
    with pytest.raises(ts.JobError, match="8 of 10 frames"):
        Job(WRITERS[name](tmp_path / name), META).run(TILES[:2])
    assert not contents(tmp_path)


@every_writer
@pytest.mark.parametrize("links", [True, False])
def test_what_appears_meanwhile_is_kept(tmp_path, monkeypatch, name, links):
    if not links:
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    job = Job(WRITERS[name](tmp_path / name), META)
    write(WRITERS[name](tmp_path / name), DATA + 1)
    before = contents(tmp_path)
    with pytest.raises(ts.JobError, match="already exists"):
        job.run(TILES)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["out.h5", "out.zarr"])
def test_replay_after_a_death_before_or_after_publishing(tmp_path, name):
    job = Job(WRITERS[name](tmp_path / name, chunks=3), META)
    given_up = job.open().feed(TILES[:2]).actor
    assert not (tmp_path / name).exists()
    assert_array_equal(read(job.run(TILES)), DATA)
    given_up.abort()
    try:
        os.setxattr(tmp_path, "user.test", b"")
    except (AttributeError, OSError):
        pytest.skip("the file system has no extended attributes")
    assert_array_equal(read(job.run(TILES)), DATA)
    assert list(tmp_path.iterdir()) == [tmp_path / name]


@pytest.mark.parametrize("name", ["out.zarr", "frames"])
def test_only_an_earlier_output_or_an_empty_folder_is_replaced(tmp_path, name):
    path = tmp_path / name
    path.mkdir()
    write(WRITERS[name](path, overwrite=True), DATA)
    job = Job(WRITERS[name](path, overwrite=True), META)
    (path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ts.JobError, match="never replaced"):
        job.run(TILES)
    for writer in (WRITERS[name], ts.WriteNpy):
        with pytest.raises(ts.JobError, match="never replaced"):
            Job(writer(path, overwrite=True), META)
    assert contents(tmp_path) == before


def failing(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_folder_is_replaced_or_restored_without_an_atomic_swap(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_exchange", lambda a, b: False)
    path = write(ts.WriteZarr(tmp_path / "out.zarr"), DATA + 1)
    assert_array_equal(read(write(ts.WriteZarr(path, overwrite=True), DATA)), DATA)
    before, rename = contents(tmp_path), Path.rename

    def rename_all_but_drafts(source, target):
        is_draft = source.suffix == ".zarr" and source != path
        return (failing(errno.EIO) if is_draft else rename)(source, target)

    monkeypatch.setattr(Path, "rename", rename_all_but_drafts)
    with pytest.raises(ts.JobError, match="Input/output error"):
        write(ts.WriteZarr(path, overwrite=True), DATA + 2)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("target", "source", "relation"),
    [
        ("scan/a.npy", "scan/a.npy", "is"),
        ("soft.npy", "scan/a.npy", "is"),
        ("hard.npy", "scan/a.npy", "is"),
        ("scan/a.npy", "alias/../scan/a.npy", "is"),
        ("alias/new.npy", "scan", "lies in"),
        ("scan", "soft.npy", "contains"),
        ("alias", "scan/a.npy", "contains"),
        ("scan", "scan/away.npy", "contains"),
    ],
)
def test_an_input_is_never_the_output(tmp_path, target, source, relation):
    (tmp_path / "scan").mkdir()
    (tmp_path / "scan/a.npy").touch()
    (tmp_path / "b.npy").touch()
    (tmp_path / "scan/away.npy").symlink_to("../b.npy")
    (tmp_path / "alias").symlink_to("scan")
    (tmp_path / "soft.npy").symlink_to("scan/a.npy")
    (tmp_path / "hard.npy").hardlink_to(tmp_path / "scan/a.npy")
    with pytest.raises(ts.JobError, match=f"it {relation} the input"):
        Job(ts.WriteNpy(tmp_path / target, True), meta_of(DATA, files=(str(tmp_path / source),)))


def test_places_that_cannot_be_written(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [
        ("no/a", "no folder"),
        ("pipe", "not a regular"),
        ("x" * 300, "too long"),
    ]:
        with pytest.raises(ts.JobError, match=message):
            Output(tmp_path / name, overwrite=True)


def test_relative_paths_links_and_long_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("link.npy").symlink_to("é" * 125 + ".npy")
    job = Job(ts.WriteNpy("link.npy"), META)
    monkeypatch.chdir(tmp_path.parent)
    path = job.run(TILES)
    assert path == tmp_path / "link.npy"
    assert path.is_symlink()
    assert_array_equal(read(path), DATA)


@every_writer
def test_all_is_synced_before_it_appears_and_the_folder_after(tmp_path, monkeypatch, name):
    synced, path = [], tmp_path / name
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    write(WRITERS[name](path), DATA)
    assert set(synced[:-1]) == {(part.stat().st_ino, False) for part in contents(tmp_path)}
    assert synced[-1] == (tmp_path.stat().st_ino, True)


def test_writing_publishes_only_after_success(tmp_path):
    with Output(tmp_path / "a.csv").writing() as draft:
        assert draft.suffix == ".csv"
        draft.write_text("1")
    with pytest.raises(ZeroDivisionError), Output(tmp_path / "b.csv").writing() as draft:
        draft.write_text(str(draft.write_text("1") / 0))
    assert contents(tmp_path) == {tmp_path / "a.csv": b"1"}


@every_writer
@pytest.mark.parametrize("limit", [0, 100_000])
def test_a_file_size_limit(tmp_path, name, limit):
    write(WRITERS[name](tmp_path / name), DATA)
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        with pytest.raises(ts.JobError, match=f"{name}: the disk is full"):
            write(WRITERS[name](tmp_path / name, overwrite=True), NOISE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting is not permitted")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)  # fails if a file was left open


@every_writer
def test_a_full_disk(small_disk, name):
    write(WRITERS[name](small_disk / name), DATA)
    before = contents(small_disk)
    with pytest.raises(ts.JobError, match=f"{name}: the disk is full"):
        write(WRITERS[name](small_disk / name, overwrite=True), NOISE)
    assert contents(small_disk) == before
