import os
import subprocess
import sys

import numpy as np
import pytest
import zarr

import tilestream as ts
from tests.engine.test_recovery import once
from tests.helpers import Collect, eventually
from tilestream.core.fingerprint import fingerprint
from tilestream.testing import Fault

DATA = (
    np.random.default_rng(0).normal(size=(200, 4, 4))
    * 10.0 ** np.linspace(-9, 9, 200)[:, None, None]
)


class Journal(ts.Consumer):
    def __init__(self, marker=None):
        self.marker = marker

    def open(self, meta):
        self.frames = []

    def consume(self, tile):
        if self.marker and 150 in tile.frames and once(self.marker):
            os._exit(1)
        self.frames += tile.frames.tolist()

    def checkpoint(self):
        return self.frames

    def resume(self, meta, state):
        self.frames = state

    def close(self):
        return sorted(self.frames)


def consumers():
    return {"sum": ts.Sum(), "frames": ts.FrameSum(), "journal": Journal()}


def dataset(**trouble):
    return ts.MemoryDataset(DATA, tile_shape=(2, 4, 4), **trouble).map(lambda block: 2 * block)


def test_a_job_killed_with_sigkill_resumes_with_other_workers_and_the_same_bits(
    engine, inline, tmp_path
):
    folder = tmp_path / "checkpoint"
    script = (
        "import sys, tilestream as ts\n"
        "from tests.engine.test_checkpoint import consumers, dataset\n"
        "job = ts.Engine(workers=3).submit(dataset(tile_delay=0.15), consumers(),\n"
        "    checkpoint=sys.argv[1], partition_size=512)\n"
        "next(partial for partial in job.partials() if partial.frames >= 100)\n"
        "import os; os.kill(os.getpid(), 9)"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", script, folder], env=env).returncode == -9

    job = engine.submit(dataset(tile_delay=1e-6), consumers(), checkpoint=folder)
    results, whole = (
        job.result(),
        inline.run(dataset(tile_delay=1e-6), consumers(), partition_size=512),
    )
    assert results["sum"].tobytes() == whole["sum"].tobytes()
    np.testing.assert_array_equal(results["frames"], whole["frames"])
    assert results["journal"] == list(range(200))
    assert 0 < job.report.bytes_read < 0.9 * DATA.nbytes
    assert not folder.exists()


def broken_off(engine, folder, **options):
    with pytest.raises(ts.SourceError):
        engine.run(
            dataset(faults={120: Fault("damage")}),
            consumers(),
            checkpoint=folder,
            partition_size=512,
            **options,
        )


@pytest.mark.parametrize("fuse", [True, False])
def test_a_failed_job_redoes_only_what_it_had_not_committed(inline, tmp_path, fuse):
    broken_off(inline, tmp_path / "c", fuse=fuse)
    job = inline.submit(
        dataset(faults={999: Fault("damage")}), consumers(), checkpoint=tmp_path / "c", fuse=fuse
    )
    np.testing.assert_allclose(job.result()["sum"], 2 * DATA.sum(axis=0))
    assert job.result()["journal"] == list(range(200))
    assert job.report.frames == 200
    assert job.report.bytes_read < DATA.nbytes


def test_a_consumer_that_dies_goes_on_from_its_checkpoint(engine, tmp_path):
    result = engine.run(
        dataset(tile_delay=0.01), Journal(tmp_path / "died"), checkpoint=tmp_path / "c"
    )
    assert (tmp_path / "died").exists()
    assert result == list(range(200))


@pytest.mark.parametrize(
    ("other", "others", "differs"),
    [
        (
            ts.MemoryDataset(DATA + 1, tile_shape=(2, 4, 4)).map(lambda block: 2 * block),
            consumers(),
            "source",
        ),
        (dataset().crop(slice(2)), consumers(), "views"),
        (
            ts.MemoryDataset(DATA, tile_shape=(2, 4, 4)).map(lambda block: 3 * block),
            consumers(),
            "views",
        ),
        (dataset(), consumers() | {"sum": ts.Mean()}, "consumers"),
    ],
)
def test_the_checkpoint_of_another_job_is_refused_and_kept(
    inline, tmp_path, other, others, differs
):
    broken_off(inline, tmp_path)
    with pytest.raises(ts.JobError, match=f"differs in its {differs}\\."):
        inline.run(other, others, checkpoint=tmp_path)
    assert (tmp_path / "plan.checkpoint").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda saved: saved[:-1], "damaged"),
        (lambda saved: saved.replace(b"point 1", b"point 2"), "newer"),
    ],
)
def test_a_checkpoint_that_cannot_be_trusted_is_refused(inline, tmp_path, spoil, message):
    broken_off(inline, tmp_path)
    path = tmp_path / "plan.checkpoint"
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ts.JobError, match=message):
        inline.run(dataset(), consumers(), checkpoint=tmp_path)


def test_files_are_known_by_their_size_and_time_and_so_are_a_stores_chunks(inline, tmp_path):
    def halt(block):
        raise ValueError("halted")

    def run(name):
        view = ts.open(tmp_path / name).map(halt, dtype=DATA.dtype, sig_shape=(4, 4))
        inline.run(view, ts.Sum(), checkpoint=tmp_path / f"of-{name}")

    np.save(tmp_path / "a.npy", DATA)
    store = zarr.create_array(tmp_path / "a.zarr", data=DATA, chunks=(50, 4, 4))
    for name in ("a.npy", "a.zarr") * 2:
        with pytest.raises(ts.JobError, match="halted"):
            run(name)
        (tmp_path / name).chmod(0o700)
    store[7] = np.load(tmp_path / "a.npy", mmap_mode="r+")[7] = 0
    for name in ("a.npy", "a.zarr"):
        with pytest.raises(ts.JobError, match="differs in its source"):
            run(name)


def test_one_job_at_a_time_uses_a_folder_and_the_users_files_stay(inline, tmp_path):
    (tmp_path / "mine").touch()
    job = inline.submit(dataset(tile_delay=0.05), ts.Sum(), checkpoint=tmp_path, partition_size=512)
    eventually(lambda: job.report.frames)
    with pytest.raises(ts.JobError, match="running job"):
        inline.run(dataset(), ts.Sum(), checkpoint=tmp_path)
    job.cancel()
    inline.run(dataset(), ts.Sum(), checkpoint=tmp_path)
    assert os.listdir(tmp_path) == ["mine"]


def test_a_consumer_that_cannot_resume_is_refused(inline, tmp_path):
    with pytest.raises(ts.JobError, match="Collect cannot be checkpointed"):
        inline.run(dataset(), Collect(), checkpoint=tmp_path)


def test_fingerprints_follow_what_a_function_refers_to():
    def scaled(factor, text="def f(x): return helper(x) * FACTOR"):
        scope = {"FACTOR": factor, "__name__": __name__}
        exec(f"def helper(x): return x in {{'a', 'b'}} and helper\n{text}", scope)
        return scope["f"]

    assert fingerprint(scaled(np.ones(3))) == fingerprint(scaled(np.ones(3)))
    variants = [
        scaled(2),
        scaled(3),
        scaled(2.0),
        scaled(np.ones(3)),
        scaled(2, "def f(x): return x"),
    ]
    assert len(set(map(fingerprint, variants))) == len(variants)
