"""GPUs that are wrong, missing or full, which only the stand-in can be on demand."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.gpu.devices import standing_in
from tests.helpers import Collect, assemble
from tests.readers.hdf5.building import BITSHUFFLE, counts, write
from tilestream.core.errors import TilestreamWarning

DATA = counts((64, 64, 64))


@pytest.fixture
def scan(tmp_path, monkeypatch):
    monkeypatch.setattr("tilestream.engine.routing.WORTH_A_GPU", 0)
    return ts.open(write(tmp_path / "scan.h5", DATA, chunks=(1, 64, 64), **BITSHUFFLE))


@pytest.fixture(scope="module")
def auto(standin):
    with ts.Engine("inline") as engine:
        yield engine


def test_only_compressed_bytes_go_in_and_only_results_come_back(scene, auto, scan):
    auto.plan(scan, ts.FrameSum())
    scene.set()
    assert_array_equal(auto.run(scan, ts.FrameSum()), DATA.sum((1, 2)))
    stored = scan.pipeline.source.table[:, 1].sum()
    assert stored <= sum(scene.values("uploaded")) < stored + 8192 < DATA.nbytes / 2
    assert sum(scene.values("downloaded")) == 4 + 8 * len(DATA)
    assert scene.values("launched") == ["decode_blocks", "sum_segments", "join_segments"]


def test_auto_uses_no_gpu_where_it_would_not_pay(scene, auto, scan, monkeypatch):
    assert "would cross the bus" in str(auto.plan(ts.open(DATA), ts.Sum()))
    assert "would cross the bus" in str(auto.plan(scan, {"sum": ts.Sum(), "tiles": Collect()}))
    monkeypatch.undo()
    job = auto.submit(scan, ts.Sum())
    assert_array_equal(job.result(), DATA.sum(0))
    assert "a job under 4 GiB" in str(job.plan)
    assert not scene.values("launched")


@pytest.mark.parametrize("consumer", [ts.Sum(), Collect()], ids=["reduction", "consumer"])
def test_a_full_gpu_gets_smaller_tiles(scene, scan, consumer):
    with ts.Engine("inline", device="gpu", memory="1MiB") as engine:
        scene.set(capacity=DATA.nbytes // 3)
        job = engine.submit(scan, consumer)
        result = job.result()
    total = assemble(scan, result).sum(0) if isinstance(result, list) else result
    assert_array_equal(total, DATA.sum(0))
    assert job.report.retries > 0
    assert max(event.get("blocks") for event in scene.events("launched")) <= 128


def test_a_gpu_without_room_for_one_frame(scene, auto, scan):
    with ts.Engine("inline", device="gpu") as engine:
        auto.plan(scan, ts.Sum())
        scene.set(capacity=0)
        with pytest.raises(ts.JobError, match="out of memory even with one frame of 8 KiB"):
            engine.run(scan, ts.Sum())
    assert_array_equal(auto.run(scan, ts.Sum()), DATA.sum(0))


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"miscompile": ["0x0000ccccu", "0x0000cccdu"]}, "decoding uint8 differs from the CPU's"),
        ({"cards": 0}, "cudaErrorInvalidDevice"),
    ],
)
def test_a_gpu_that_fails_its_check(request, tmp_path, scan, fault, complaint):
    with standing_in(tmp_path, request.config.cache.mkdir("cuda-on-the-cpu")) as scene:
        scene.set(**fault)
        with pytest.raises(ts.JobError, match=f'device="gpu".*no usable GPU.*{complaint}'):
            ts.Engine("inline", device="gpu")
        with ts.Engine("inline") as engine:
            with pytest.warns(TilestreamWarning, match=complaint):
                job = engine.submit(scan, ts.Sum())
            assert_array_equal(job.result(), DATA.sum(0))
            assert "The readers run on CPUs" in str(job.plan)


def test_without_cupy_nothing_of_cuda_is_imported_and_errors_name_the_cause():
    script = """
import sys, numpy, pytest, tilestream as ts
sys.modules["cupy"] = None
scan = ts.open(numpy.ones((2, 3, 4)))
with ts.Engine("inline") as engine:
    assert engine.run(scan.correct(1), ts.Sum()).max() == 0
    assert "GPU" not in str(engine.plan(scan, ts.Sum()))
    assert not [name for name in sys.modules if name.endswith(("kernels.cuda", "tilestream.gpu"))]
    with pytest.raises(ts.TilestreamError, match=r'pip install ".\\[gpu\\]"'):
        next(engine.tiles(scan, backend="cupy"))
    with pytest.raises(ts.JobError, match='has backend="cupy", but there is no usable GPU'):
        engine.run(scan.map(abs, dtype=float, sig_shape=(3, 4), backend="cupy"), ts.Sum())
with pytest.raises(ts.TilestreamError, match="no usable GPU. Ray knows of none"):
    ts.Engine("inline", device="gpu")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_uploads_wait_for_their_buffers(scene, monkeypatch):
    from tilestream.gpu import uploading

    monkeypatch.setattr(uploading, "PIECE_BYTES", 1000)
    uploader = uploading.Uploader(device=1, threads=3)
    uploads = [uploading.Upload.of_array(uploader, frames) for frames in (DATA[:9], DATA[9:20])]
    arrived = np.concatenate([each.result().get() for each in uploads])
    assert arrived.tobytes() == DATA[:20].tobytes()
    assert set(scene.values("card")) == {1}
