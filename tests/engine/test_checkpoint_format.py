"""A stored checkpoint of format version 1 must keep resuming.

It pins the files, the fingerprints, the built-in states and the HDF5 draft. A change that breaks it
needs a new version. `python -m tests.engine.test_checkpoint_format` stores one of the current form.
"""

import contextlib
import os
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import tilestream as ts
from tests.consumers.writers.driving import read
from tests.helpers import eventually, ramp
from tilestream.actors.saving import VERSION

DATA = ramp(40, (2, 3), np.uint16)


def submit(engine, **trouble):
    scan = ts.MemoryDataset(shape=DATA.shape, dtype=DATA.dtype, tile_shape=(4, 2, 3), **trouble)
    consumers = {
        "sum": ts.Sum(),
        "std": ts.Std(),
        "frames": ts.FrameSum(),
        "copy": ts.WriteHDF5("out.h5", compression="gzip", chunks=7),
    }
    return engine.submit(scan, consumers, checkpoint="saved", partition_size=48)


def stored(version):
    return Path(__file__).with_name(f"checkpoint_v{version}.zip")


def test_version_1_resumes(inline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(stored(1)) as archive:
        archive.extractall()
    job = submit(inline, tile_delay=1e-6)
    results = job.result()
    assert 0 < job.report.bytes_read <= DATA.nbytes * 0.7
    assert_array_equal(results["sum"], DATA.sum(axis=0))
    assert_allclose(results["std"], DATA.std(axis=0))
    assert_array_equal(results["frames"], DATA.sum(axis=(1, 2)))
    assert_array_equal(read(results["copy"]), DATA)
    assert os.listdir() == ["out.h5"]


def store():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with ts.Engine("inline", workers=1) as engine:
            job = submit(engine, tile_delay=0.5)
            eventually(lambda: job.report.frames >= 16)
        with zipfile.ZipFile(stored(VERSION), "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(Path().glob("*/*")):
                if path.name != "owner":  # it names this machine
                    assert os.fsencode(folder) not in path.read_bytes()
                    archive.write(path)


if __name__ == "__main__":
    store()
