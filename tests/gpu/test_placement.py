"""The plans for machines that are not at hand."""

import numpy as np
import pytest

import tilestream as ts
from tilestream.core.sizes import GiB, MiB
from tilestream.planner.devices import Gpu, Offer, Route, Seat, seat_of
from tilestream.planner.placement import place
from tilestream.planner.plan import Capacity, Demand

GEOMETRY = ts.MemoryDataset(shape=(2**19, 256, 256), dtype=np.uint16).pipeline.geometry
DECODING = Route(wanted=True, uploads=True, resident=True, frame_bytes=2**17)


def planned(workers, free_bytes=80 * GiB, route=DECODING):
    offer = Offer((Gpu("node/0", "GPU 0", free_bytes, readers=4),))
    return place(GEOMETRY, Demand(256 * MiB, takers=0), Capacity(workers), route, offer)


def test_readers_take_whole_gpus_before_they_share():
    assert [seat_of(rank, 2, 2, 16) for rank in range(2)] == [Seat(0, 4), Seat(1, 4)]
    seats = [seat_of(rank, 2, 16, 16) for rank in range(16)]
    assert seats == [Seat(0, 2), Seat(1, 2)] * 4 + [None] * 8
    assert seat_of(0, 0, 16, 16) is None


def test_a_gpu_that_decodes_gets_long_partitions_to_itself():
    plan = planned(workers=16)
    assert (plan.workers, plan.gpu.mixed) == (4, False)
    assert {2 * each.pixels for each in plan.partitions} == {4 * GiB}
    assert "4 readers share GPU 0" in str(plan)


def test_many_cpus_join_in_on_partitions_of_their_own_size():
    plan = planned(workers=64)
    assert (plan.workers, plan.gpu.mixed) == (64, True)
    assert max(2 * each.pixels for each in plan.partitions) <= 256 * MiB


@pytest.mark.parametrize(("free_bytes", "frames"), [(80 * GiB, 2048), (GiB, 256), (0, 1)])
def test_tiles_follow_the_free_memory(free_bytes, frames):
    assert planned(16, free_bytes).gpu.block_frames == frames
