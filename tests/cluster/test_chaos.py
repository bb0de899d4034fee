"""Readers, consumers and nodes are killed at random while jobs run. For the long form:

TILESTREAM_CHAOS_SEEDS=0:100 pytest tests/cluster/test_chaos.py
"""

import contextlib
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilestream as ts
from tests.cluster.nodes import on_cluster
from tests.cluster.test_nodes import actors
from tests.consumers.writers.driving import read
from tests.helpers import eventually
from tilestream.testing import SlowConsumer

SEEDS = range(*map(int, os.environ.get("TILESTREAM_CHAOS_SEEDS", "0:3").split(":")))
VICTIMS = ["reader", "consumer", "node"]
FRAMES = 120
# Tiles and states too big to travel inside a call, and sums whose bits depend on the order.
DATA = np.random.default_rng(0).normal(size=(FRAMES, 128, 128))
DATA *= 10.0 ** np.linspace(-9, 9, FRAMES)[:, None, None]


class Replayable(SlowConsumer):
    replay_safe = True


class GatedSum(ts.Reduction):
    """Keeps the last frame back until all has been killed, so that each kill is mid-job."""

    def __init__(self, path):
        self.path = path

    def zero(self, meta):
        return 0

    def add(self, state, tile):
        if FRAMES - 1 in tile.frames:
            eventually(self.path.exists, 120)
        return sum(tile.data, state)

    def merge(self, a, b):
        return a + b


def strike(nodes, victim, rng):
    if victim == "node":
        nodes.kill(nodes.other)
        nodes.other = nodes.add()
        return

    def alive():
        name = {"reader": "Reader", "consumer": "Host"}[victim]
        found = (each for each in actors().values() if each["ActorClassName"] == name)
        return sorted(each["Pid"] for each in found if each["State"] == "ALIVE")

    pids = eventually(alive, 90)
    for pid in rng.sample(pids, rng.randint(1, len(pids))):  # some consumer actors are idle
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("seed", SEEDS)
@on_cluster
def test_a_job_under_fire_is_right(nodes, tmp_path, seed):
    rng, engine = random.Random(seed), nodes.engine
    np.save(tmp_path / "scan.npy", DATA)
    view = ts.open(tmp_path / "scan.npy").map(lambda block: time.sleep(0.02) or block)
    options = {"fuse": rng.random() < 0.7, "partition_size": rng.choice([2**18, 2**19, 2**20])}
    if rng.random() < 0.3:
        options["checkpoint"] = tmp_path / "saved"
    consumers = {
        "gated": GatedSum(tmp_path / "gate"),
        "copy": ts.WriteHDF5(tmp_path / "copy.h5", compression=None, chunks=rng.choice([1, 7])),
    }
    if built_in := seed % 5 == 4:  # not always, as each new process would have to import numba
        consumers |= {"sum": ts.Sum(), "frames": ts.FrameSum()}
    if "checkpoint" not in options and rng.random() < 0.5:
        consumers["replayed"] = Replayable(0.01, ordered=True)
    victims = [VICTIMS[seed % 3], *rng.choices(VICTIMS, [3, 3, 1], k=rng.randint(0, 2))]
    frames_before_striking = rng.randint(1, FRAMES // 2)

    job = engine.submit(view, consumers, **options)
    stream = engine.tiles(view, ordered=(ordered := rng.random() < 0.5))
    with ThreadPoolExecutor(1) as thread, contextlib.ExitStack() as ending:
        ending.callback(job.cancel)
        streamed = thread.submit(lambda: [(tile.frames, tile.data.copy()) for tile in stream])
        eventually(lambda: job.done() or job.report.frames >= frames_before_striking, 90)
        for victim in victims:
            assert not job.done(), job.result()
            strike(nodes, victim, rng)
            time.sleep(rng.uniform(0, 0.3))
        (tmp_path / "gate").touch()
        results = job.result(120)
        frames, tiles = map(np.concatenate, zip(*streamed.result(120), strict=True))

    assert_array_equal(read(results["copy"]), DATA)
    if built_in:
        assert_allclose(results["sum"], DATA.sum(axis=0), rtol=1e-6)
        assert_allclose(results["frames"], DATA.sum(axis=(1, 2)), rtol=1e-6)
    assert list(results.get("replayed", range(FRAMES))) == list(range(FRAMES))
    assert list(frames if ordered else sorted(frames)) == list(range(FRAMES))
    assert_array_equal(tiles, DATA[frames])
    assert not list(tmp_path.glob(".*"))

    # The sum of each partition on its own, added in order, has the bits of a calm run.
    calm = 0
    for partition in job.plan.partitions:
        calm = calm + sum(DATA[frame] for region in partition.regions for frame in region.frames)
    assert results["gated"].tobytes() == calm.tobytes()
