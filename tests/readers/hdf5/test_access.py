import errno
import subprocess
import sys
from contextlib import contextmanager

import h5py
import pytest

import tilestream as ts
from tests.readers.checks import assert_reads, read
from tests.readers.hdf5.building import ramp, write
from tilestream.core.errors import TilestreamWarning
from tilestream.readers.hdf5 import describer, open_source

WRITER = """
import sys, h5py
file = h5py.File(sys.argv[1], "a", libver=sys.argv[2])
if sys.argv[3] == "True":
    file.swmr_mode = True
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def held_for_writing(path, libver, swmr=False):
    write(path, ramp(3), libver=libver, chunks=(1, 4, 6), maxshape=(None, 4, 6))
    command = [sys.executable, "-c", WRITER, path, libver, str(swmr)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        yield path


@pytest.mark.parametrize(("libver", "swmr"), [("earliest", False), ("v110", True)])
def test_a_consistent_file_is_read_under_its_writer(tmp_path, libver, swmr):
    with held_for_writing(tmp_path / "a.h5", libver, swmr) as path:
        with pytest.warns(TilestreamWarning, match="open for writing"):
            source = open_source(path)
        assert_reads(source, ramp(3))


def test_a_file_that_is_marked_as_being_written(tmp_path):
    with (
        held_for_writing(tmp_path / "a.h5", "v110") as path,
        pytest.raises(ts.SourceError, match=r"a\.h5 is open for writing.*writer must close it"),
    ):
        open_source(path)


@pytest.mark.parametrize("options", [{}, {"locking": False}])
def test_a_file_that_this_process_is_writing(tmp_path, options):
    with h5py.File(tmp_path / "a.h5", "w", **options) as file:
        dataset = file.create_dataset("data", data=ramp(3), compression="gzip")
        assert_reads(open_source(tmp_path / "a.h5"), ramp(3))
        assert dataset[2, 0, 0] == 3


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    path, real = write(tmp_path / "a.h5", ramp(3), scaleoffset=0), h5py.File.__init__

    def refuse_locks(self, name, *arguments, **options):
        if isinstance(name, str) and options.get("locking") is not False:
            raise OSError(errno.ENOLCK, "Unable to open file (unable to lock file, errno = 37)")
        real(self, name, *arguments, **options)

    monkeypatch.setattr(h5py.File, "__init__", refuse_locks)
    assert_reads(open_source(path), ramp(3))


def test_a_refused_file_is_not_left_open(tmp_path):
    path = write(tmp_path / "a.h5", [1, 2])
    with pytest.raises(ts.SourceError, match="no stack") as kept:
        open_source(path)
    assert read(open_source(write(path, ramp(2)))).max() == 2, kept


def link(path, target, key="data"):
    with h5py.File(path, "w") as file:
        file["data"] = h5py.ExternalLink(str(target), key)
    return path


@pytest.mark.parametrize("target", ["sub/b.h5", "/where/it/once/was/c.h5", "d.h5"])
def test_external_links(tmp_path, monkeypatch, target):
    (tmp_path / "sub").mkdir()
    write(tmp_path / "sub/d.h5", ramp(3), chunks=(1, 4, 6))
    link(tmp_path / "sub/b.h5", "d.h5")
    link(tmp_path / "c.h5", "sub/d.h5")
    if target == "d.h5":
        monkeypatch.setenv("HDF5_EXT_PREFIX", "${ORIGIN}/sub")
    source = open_source(link(tmp_path / "a.h5", target))
    assert_reads(source, ramp(3))
    assert source.files[-1] == str(tmp_path / "sub/d.h5")


def test_a_loop_of_links_is_refused(tmp_path):
    link(tmp_path / "b.h5", "a.h5")
    with pytest.raises(ts.SourceError, match="limit of 32 links"):
        open_source(link(tmp_path / "a.h5", "b.h5"))


def test_too_many_files_are_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file[f"entry/data/data_{describer.MAX_LINKED_FILES + 1}"] = h5py.ExternalLink("b.h5", "x")
    with pytest.raises(ts.SourceError, match="linked files"):
        open_source(tmp_path / "a.h5", partial=True)
