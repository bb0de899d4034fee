import importlib.util
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack

import h5py
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import tilestream as ts
from tests.cluster.nodes import on_cluster
from tests.consumers.writers.driving import counts
from tests.helpers import Collect, assemble, eventually
from tilestream.testing import SlowConsumer

DATA = counts((96, 16, 16))

ELSEWHERE = """
import os, psutil
access, mounts = os.access, psutil.disk_partitions
os.access = lambda path, *rest, **more: "only-here" not in str(path) and access(path, *rest, **more)
psutil.disk_partitions = lambda all: [mount._replace(fstype="nfs4") for mount in mounts(all)]
"""
"""A node that mounts everything over the network, but for paths with "only-here" in them."""
OUTDATED = """
import importlib.metadata as metadata
version = metadata.version
metadata.version = lambda name: "0.0.1" if name == "tilestream" else version(name)
"""


def this_node():
    import ray

    return ray.get_runtime_context().get_node_id()


class Where(ts.Reduction):
    """How many frames each node has read."""

    def zero(self, meta):
        return Counter()

    def add(self, state, tile):
        return state + Counter({this_node(): len(tile)})

    def merge(self, a, b):
        return a + b


class Spread(Where):
    """Holds the job back until `count` nodes have taken part."""

    def __init__(self, folder, count):
        self.folder, self.count = folder, count
        folder.mkdir()

    def add(self, state, tile):
        (self.folder / this_node()).touch()
        eventually(lambda: len(os.listdir(self.folder)) >= self.count, 60)
        return super().add(state, tile)


def scan():
    return ts.MemoryDataset(DATA, partitions=12)


@on_cluster
def test_readers_spread_and_tiles_cross_between_nodes(nodes, tmp_path):
    results = nodes.engine.run(scan(), {"where": Spread(tmp_path / "seen", 2), "tiles": Collect()})
    assert set(results["where"]) == {nodes.head.node_id, nodes.other.node_id}
    assert_array_equal(assemble(scan(), results["tiles"]), DATA)


@on_cluster
def test_the_users_modules_and_closures_reach_every_node(nodes, tmp_path):
    for factor in (3, 5):  # the second time, it has been edited
        (path := tmp_path / "mine.py").write_text(f"def scale(x): return x * {factor}")
        spec = importlib.util.spec_from_file_location("mine", path)  # on no node's sys.path
        mine = sys.modules["mine"] = importlib.util.module_from_spec(spec)
        exec(path.read_text(), vars(mine))
        offset = np.full((16, 16), factor, "u2")
        view = scan().map(mine.scale).map(lambda block, offset=offset: block + offset)
        results = nodes.engine.run(view, {1: ts.Sum(), 2: Spread(tmp_path / str(factor), 2)})
        assert_array_equal(results[1], (DATA * factor + factor).sum(axis=0))
    del sys.modules["mine"]


@on_cluster
def test_another_node_may_read_a_copy_that_kept_its_time(nodes, tmp_path):
    np.save(path := tmp_path / "scan.npy", DATA)
    opened = ts.open(path)
    os.replace(shutil.copy2(path, tmp_path / "copy"), path)
    outcomes = []
    for _ in range(2):  # idle readers take turns
        try:
            outcomes.append(nodes.engine.run(opened, Where(), partition_size="1GiB"))
        except ts.SourceError as error:
            outcomes.append("was replaced" in str(error))
    assert outcomes in ([True, {nodes.other.node_id: 96}], [{nodes.other.node_id: 96}, True])


@on_cluster
def test_a_small_job_is_read_beside_its_consumer(nodes):
    one = ts.MemoryDataset(DATA, partitions=1)
    for _ in range(3):
        where = nodes.engine.run(one, {"where": Where(), "slow": SlowConsumer(0)})["where"]
        assert where == {nodes.head.node_id: 96}


@on_cluster
def test_a_node_that_joins_midway_with_other_disks(nodes, tmp_path):
    """In one test, since each node takes seconds to start."""
    engine = nodes.engine
    job = engine.submit(scan(), {"where": Spread(tmp_path / "seen", 3), "sum": ts.Sum()})
    eventually(lambda: len(os.listdir(tmp_path / "seen")) == 2)
    with ts.Engine(workers=3) as crowded, ExitStack() as joined:
        crowded.plan(scan(), ts.Sum())
        late = joined.enter_context(nodes.extra(ELSEWHERE, num_cpus=8, memory=2**29))
        assert late.node_id in crowded.run(scan(), Spread(tmp_path / "moved", 3))
        assert job.result()["where"][late.node_id] > 0
        assert_array_equal(job.result()["sum"], DATA.sum(axis=0))

        plan = engine.plan(scan(), ts.Sum())
        assert plan.workers == 3, "its memory is that of one reader"

        np.save(tmp_path / "scan.npy", DATA)
        shared = ts.open(tmp_path / "scan.npy")
        for _ in range(4):
            assert late.node_id not in engine.run(shared, Where(), partition_size="1GiB")

        (private := tmp_path / "only-here").mkdir()
        np.save(private / "scan.npy", DATA)
        with pytest.raises(ts.SourceError, match=r"\(127.0.0.1\) cannot see .*only-here/scan.npy"):
            engine.submit(ts.open(private / "scan.npy"), ts.Sum())


@on_cluster
def test_a_reslice_needs_scratch_that_every_node_sees(nodes, tmp_path):
    with h5py.File(tmp_path / "stack.h5", "w") as file:
        file.create_dataset("data", data=DATA, chunks=(1, 16, 16), compression="gzip")
    sinograms = ts.open(tmp_path / "stack.h5").reslice(1)
    (scratch := tmp_path / "only-here").mkdir()
    with ts.Engine(memory="16KiB", scratch=scratch) as engine:
        tiles = engine.run(sinograms, Collect())
        assert_array_equal(assemble(sinograms, tiles), DATA.transpose(1, 0, 2))
        with (
            nodes.extra(ELSEWHERE),
            pytest.raises(ts.JobError, match=r"does not share .*only-here"),
        ):
            engine.submit(sinograms, Collect())
    assert not os.listdir(scratch)


@on_cluster
def test_another_version_refuses_new_jobs_but_ends_no_running_one(nodes):
    stream = nodes.engine.tiles(ts.MemoryDataset(shape=(64, 256, 256), partitions=64))
    frames = next(stream).frames.tolist()
    with nodes.extra(OUTDATED):
        with pytest.raises(ts.JobError, match=r"has tilestream 0\.0\.1 .* but this machine has"):
            nodes.engine.submit(scan(), ts.Sum())
        time.sleep(1)  # the planner looks over its jobs twice a second
        assert sorted(frames + [frame for tile in stream for frame in tile.frames]) == [*range(64)]
    assert_array_equal(nodes.engine.run(scan(), ts.Sum()), DATA.sum(axis=0))


def actors():
    from ray._private.state import actors

    return {key: each for key, each in actors().items() if each["State"] != "DEAD"}


@on_cluster
def test_a_dead_driver_leaves_no_actors(nodes):
    script = (
        "import time, tilestream as ts; from tilestream.testing import SlowConsumer\n"
        "endless = ts.MemoryDataset(shape=(10**5, 2, 2), partitions=1000, tile_delay=0.01)\n"
        f"job = ts.Engine('{nodes.address}').submit(endless, SlowConsumer())\n"
        "while not job.report.frames: time.sleep(0.05)\n"
        "print('working', flush=True); time.sleep(600)"
    )
    before = actors()
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as driver:
        try:
            assert driver.stdout.readline() == b"working\n"
            its = [each for key, each in actors().items() if key not in before]
        finally:
            driver.kill()
    assert len(its) == 4, "a planner, two readers and a consumer"
    eventually(lambda: actors().keys() <= before.keys())
    eventually(lambda: not any(psutil.pid_exists(each["Pid"]) for each in its))


@pytest.mark.skipif(not importlib.util.find_spec("opencensus"), reason="needs the cluster extra")
@on_cluster
def test_metrics_reach_rays_exporter(nodes):
    def scraped(name, label=""):
        with opener.open(f"http://127.0.0.1:{nodes.head.metrics_export_port}/metrics") as page:
            pattern = rf"^ray_tilestream_{name}{{.*{label}.*}} (.*)$"
            return sum(map(float, re.findall(pattern, page.read().decode(), re.MULTILINE)))

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {os.environ['RAY_AUTH_TOKEN']}")]
    ramp = ts.MemoryDataset(shape=(2**14, 128, 128), dtype="u1")
    nodes.engine.run(ramp, ts.Sum())
    eventually(lambda: scraped("read_bytes_total") >= 2**28)
    eventually(lambda: scraped("jobs_ended_total", 'outcome="done"') and scraped("readers") >= 2)


@on_cluster
def test_this_cluster_keeps_to_itself(nodes):
    ends, commands = set(), ""
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        try:
            ends |= {end.ip for s in process.net_connections() for end in (s.laddr, s.raddr) if end}
            commands += " ".join(process.cmdline())
        except psutil.NoSuchProcess:
            pass
    assert ends <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, ends
    assert "raylet" in commands
    assert "dashboard.py" not in commands, "it makes the metadata and usage requests"
    assert not (nodes.folder / ".ray").exists()
