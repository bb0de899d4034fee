"""Two CPU nodes, and one with two logical GPUs, which are the stand-in's."""

import os
import time
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.cluster.nodes import driver, on_cluster
from tests.gpu.devices import Scene
from tests.helpers import eventually
from tests.readers.hdf5.building import BITSHUFFLE, counts, write

DATA = counts((96, 64, 64))


@pytest.fixture(scope="module")
def nodes(standin):
    with driver() as run:
        yield run


def set_up(nodes, **settings):
    if not hasattr(nodes, "scan"):
        nodes.with_gpus = nodes.add(num_cpus=2, num_gpus=2)
        path = write(nodes.folder / "scan.h5", DATA, chunks=(1, 64, 64), **BITSHUFFLE)
        nodes.scan = ts.open(path)
        mock.patch("tilestream.engine.routing.WORTH_A_GPU", 0).start()
        Scene().set(reported=2**21)
    eventually(lambda: len(nodes.engine.plan(nodes.scan, ts.Sum()).gpu.labels) == 2)
    Scene().set(**settings)
    return Scene()


class Where(ts.Reduction):
    """Counts frames by the kind of array that they came in."""

    def __init__(self, backend, delay=0.0):
        self.backend, self.delay = backend, delay

    def zero(self, meta):
        return Counter()

    def add(self, state, tile):
        time.sleep(self.delay)
        return state + Counter({type(tile.data).__module__: len(tile)})

    def merge(self, a, b):
        return a + b


@on_cluster
def test_each_gpu_gets_a_reader_and_tiles_that_fit(nodes):
    scene = set_up(nodes)
    job = nodes.engine.submit(nodes.scan, {"sum": ts.Sum(), "frames": ts.FrameSum()})
    assert_array_equal(job.result()["sum"], DATA.sum(0))
    assert_array_equal(job.result()["frames"], DATA.sum((1, 2)))
    decodes = [each for each in scene.events("launched") if each["launched"] == "decode_blocks"]
    assert sorted(card for card, _ in {(each["card"], each["pid"]) for each in decodes}) == [0, 1]
    assert sum(each["blocks"] for each in decodes) == len(DATA)
    assert max(each["blocks"] for each in decodes) == 32
    for reason in (
        "One reader has GPU 1",
        "2 MiB free",
        "up to 32 frames",
        "2 readers take no part",
    ):
        assert reason in str(job.plan)


@on_cluster
def test_gpu_and_cpu_readers_share_a_job(nodes):
    set_up(nodes)
    scan = ts.open(write(nodes.folder / "plain.h5", DATA))
    jobs = {"where": Where(("cupy", "numpy"), 0.1), "sum": ts.Sum()}
    job = nodes.engine.submit(scan, jobs, partition_size="64KiB")
    assert job.result()["where"].keys() == {"cupy", "numpy"}
    assert job.result()["where"].total() == len(DATA)
    assert_array_equal(job.result()["sum"], DATA.sum(0))
    assert "The other 2 readers take partitions on their CPUs." in str(job.plan)
    assert nodes.engine.run(scan, Where("cupy"), partition_size="64KiB") == {"cupy": len(DATA)}


@on_cluster
def test_out_of_memory_shrinks_the_tiles(nodes):
    set_up(nodes, capacity=150_000)
    job = nodes.engine.submit(nodes.scan, {"sum": ts.Sum(), "where": Where("cupy")})
    assert_array_equal(job.result()["sum"], DATA.sum(0))
    assert job.result()["where"] == {"cupy": len(DATA)}
    assert job.report.retries > 0


class DiesOnce(Where):
    def add(self, state, tile):
        if not self.marker.exists():
            self.marker.touch()
            os._exit(1)
        return super().add(state, tile)


@on_cluster
def test_a_new_reader_takes_over_the_gpu_of_a_dead_one(nodes):
    set_up(nodes)
    dies = DiesOnce("cupy")
    dies.marker = nodes.folder / "died"
    assert nodes.engine.run(nodes.scan, dies) == {"cupy": len(DATA)}
    assert dies.marker.exists()
    assert nodes.engine.plan(nodes.scan, dies).workers == 2


class Trainer(ts.Consumer):
    backend, frames = "cupy", 0

    def __init__(self):
        self.resources = {"num_gpus": 2}

    def prepare(self, tile):
        return int(tile.data.sum().get())

    def consume(self, total):
        self.frames += total

    def close(self):
        return self.frames


@on_cluster
def test_the_users_gpu_actors_are_placed_and_then_left_alone(nodes):
    import ray

    scene = set_up(nodes)
    assert nodes.engine.run(nodes.scan, Trainer()) == DATA.sum()

    @ray.remote(num_gpus=1, num_cpus=0)
    class Model:
        def gpu(self):
            return int(ray.get_gpu_ids()[0])

    model = Model.remote()
    taken = ray.get(model.gpu.remote(), timeout=60)

    def plan():
        return str(nodes.engine.plan(nodes.scan, ts.Sum()))

    eventually(lambda: plan().count("is left alone") == 1)
    scene.set()
    assert_array_equal(nodes.engine.run(nodes.scan, ts.Sum()), DATA.sum(0))
    assert set(scene.values("card")) == {1 - taken}
    ray.kill(model)


@on_cluster
def test_losing_the_gpus_ends_only_jobs_that_need_them(nodes):
    scene = set_up(nodes)
    options = {"partition_size": "8KiB"}
    either = nodes.engine.submit(nodes.scan, Where(("numpy", "cupy"), 0.02), **options)
    only = nodes.engine.submit(nodes.scan, Where("cupy", 0.1), **options)
    eventually(lambda: scene.values("launched"))
    nodes.kill(nodes.with_gpus)
    assert either.result().total() == len(DATA)
    assert either.result()["numpy"] > 0
    with pytest.raises(ts.JobError, match="GPUs have left the cluster"):
        only.result()
    with pytest.raises(ts.JobError, match='Where has backend="cupy", but there is no usable GPU'):
        nodes.engine.run(ts.open(np.ones((2, 3, 4))), Where("cupy"))
