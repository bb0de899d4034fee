import gc
import time

import numpy as np
import pytest
import ray
from ray._private.internal_api import get_memory_info_reply, get_state_from_address

import tilestream as ts
from tests.helpers import Gated, eventually
from tilestream.core.sizes import MiB
from tilestream.testing import SlowConsumer


@pytest.fixture(scope="module")
def small(engine):
    with ts.Engine(workers=2, memory="16MiB") as small:
        yield small


def store():
    return get_memory_info_reply(
        get_state_from_address(ray.get_runtime_context().gcs_address)
    ).store_stats


def living_actors():
    return sum(actor["State"] != "DEAD" for actor in ray._private.state.actors().values())


def test_a_stalled_consumer_stops_the_readers(small, tmp_path):
    gc.collect()
    before = store().object_store_bytes_used
    job = small.submit(
        ts.MemoryDataset(shape=(2048, 256, 256)), {"c": Gated(tmp_path / "go"), "sum": ts.Sum()}
    )
    eventually(lambda: job.report.bytes_read > 16 * MiB)
    time.sleep(1)
    in_hand = 4 * MiB
    assert job.report.bytes_read <= 16 * MiB + in_hand
    assert store().object_store_bytes_used - before <= 16 * MiB + in_hand + 2 * MiB
    (tmp_path / "go").touch()
    assert job.result()["c"] == 2048
    assert 8 * MiB < job.report.peak_queued_bytes <= 16 * MiB
    assert job.report.seconds_in["backpressure"] > 1
    assert store().spilled_bytes_total == 0


class Widening(SlowConsumer):
    def prepare(self, tile):
        return ts.Tile(tile.data.astype(np.float64), tile.frames, tile.sig)


@pytest.mark.parametrize(
    "consumer", [SlowConsumer(0.005), SlowConsumer(0.005, ordered=True), Widening(0.005)]
)
def test_the_budget_holds_for_messages_of_mixed_sizes(small, consumer):
    selected = np.random.default_rng(0).random(900) < np.linspace(0, 1, 900)
    dataset = ts.MemoryDataset(shape=(900, 300, 300), partitions=23).select(selected)
    job = small.submit(dataset, consumer)
    assert sorted(job.result()) == np.flatnonzero(selected).tolist()
    assert job.report.peak_queued_bytes <= 16 * MiB
    assert store().spilled_bytes_total == 0


def test_tiles_that_the_user_keeps_do_not_fill_the_store(small):
    before = store().object_store_bytes_used
    tiles = list(small.tiles(ts.MemoryDataset(shape=(2048, 256, 256))))
    assert store().object_store_bytes_used - before < 160 * MiB
    assert all((tile.data[:, 0, 0] == tile.frames + 1).all() for tile in tiles)


def test_fifty_abandoned_jobs_leave_no_actor_and_no_object(small):
    endless = ts.MemoryDataset(shape=(10**6, 128, 128))
    small.run(ts.MemoryDataset(shape=(4, 4, 4)), SlowConsumer(0))
    gc.collect()
    actors, used = living_actors(), store().object_store_bytes_used
    for number in range(50):
        if number % 2:
            job = small.submit(endless, {"slow": SlowConsumer(), "sum": ts.Sum()})
            time.sleep(0.002 * number)
            job.cancel()
        else:
            for _ in small.tiles(endless):
                break
    del _
    eventually(lambda: living_actors() <= actors)
    eventually(lambda: store().object_store_bytes_used <= used + 1024)  # readers keep a few bytes
