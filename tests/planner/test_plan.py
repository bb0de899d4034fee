import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tilestream.core.geometry import Geometry, Scan, edges_of
from tilestream.core.region import as_array
from tilestream.core.sizes import GiB, MiB
from tilestream.planner.placement import readers_by_node
from tilestream.planner.plan import Capacity, Demand, make_plan


def geometry(shape, chunks, mask=None):
    edges = tuple(map(edges_of, shape, chunks))
    scan = Scan(shape[:-2], 0, range(math.prod(shape[:-2])), mask, edges[:-2])
    frame_bytes = 2 * math.prod(shape[-2:])
    return Geometry(
        scan,
        edges[-2:],
        frame_bytes,
        frame_bytes,
        2 * math.prod(chunks),
        halo=0,
        ships_pixels=False,
    )


def regions(plan):
    return [region for partition in plan.partitions for region in partition.regions]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.data())
def test_messages_cover_each_selected_pixel_once(data):
    shape = tuple(data.draw(st.lists(st.integers(1, 9), min_size=3, max_size=4)))
    chunks = tuple(data.draw(st.integers(1, length)) for length in shape)
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    mask = rng.random(math.prod(shape[:-2])) < data.draw(st.sampled_from([1, 0.7, 0.1]))
    demand = Demand(
        memory=data.draw(st.sampled_from([1, 300, 2000, MiB])),
        takers=1,
        ordered=data.draw(st.booleans()),
        whole_frames=data.draw(st.booleans()),
        tile_frames=tuple(data.draw(st.lists(st.integers(1, 5), max_size=2))),
        aligns=(data.draw(st.integers(1, 5)),),
        partition_bytes=data.draw(st.sampled_from([None, 1, 500])),
    )
    plan = make_plan(geometry(shape, chunks, None if mask.all() else mask), demand, Capacity(3))

    covered = np.zeros((len(mask), *shape[-2:]), int)
    messages = [each for region in regions(plan) for each in plan.tiling.messages(region)]
    for message in messages:
        covered[as_array(message.frames), *message.sig] += 1
        if demand.whole_frames:
            assert message.pixels == len(message.frames) * math.prod(shape[-2:])
    assert (covered == mask[:, None, None]).all()
    if demand.ordered:
        assert [f for each in messages for f in each.frames] == np.flatnonzero(mask).tolist()

    chunk_of = np.ravel_multi_index(
        [i // c for i, c in zip(np.indices(shape), chunks, strict=True)], shape
    )
    chunk_of = chunk_of.reshape(covered.shape)
    touched = [np.unique(chunk_of[as_array(r.frames), *r.sig]) for r in regions(plan)]
    if plan.decodes == 1:
        assert sum(map(len, touched)) == len(np.unique(chunk_of[mask]))
    else:
        assert "decoded" in str(plan)


def test_chunks_across_scan_axes_need_neither_huge_partitions_nor_rereads():
    plan = make_plan(
        geometry((64, 1024, 256, 256), (16, 16, 8, 8)), Demand(256 * MiB, 0), Capacity(2)
    )
    assert plan.decodes == 1
    assert max(partition.pixels for partition in plan.partitions) * 2 <= 256 * MiB


def test_sinogram_chunks_go_in_bands_to_those_who_take_them_and_else_the_budget_wins():
    sinograms = geometry((1024, 512, 1024), (1024, 1, 1024))
    bands = make_plan(sinograms, Demand(64 * MiB, 0, whole_frames=False), Capacity(2))
    frames = make_plan(sinograms, Demand(64 * MiB, 0), Capacity(2))
    assert (bands.decodes, frames.decodes) == (1, 16)
    assert "decoded 16 times" in str(frames)
    assert max(region.pixels for region in regions(bands) + regions(frames)) * 2 <= 64 * MiB


def test_partitions_end_on_the_edges_of_both_input_and_output_chunks():
    plan = make_plan(
        geometry((10_000, 256, 256), (6, 256, 256)), Demand(GiB, 1, aligns=(10,)), Capacity(2)
    )
    assert len(plan.partitions) > 2
    assert all(region.frames[0] % 30 == 0 for region in regions(plan))


def test_a_billion_plain_frames_are_planned_without_listing_them():
    plan = make_plan(geometry((10**9, 4, 4), (1, 1, 1)), Demand(GiB, 0), Capacity(2))
    assert all(isinstance(region.frames, range) for region in regions(plan))


def test_readers_spread_over_nodes_by_their_cpus():
    cpus = {"head": 0, "small": 4, "big": 12}
    assert readers_by_node(cpus, None) == cpus
    assert readers_by_node(cpus, 5) == {"head": 0, "small": 1, "big": 4}
    assert readers_by_node({"only": 0}, None) == {"only": 1}


def test_the_default_queue_grows_with_the_pool_and_a_given_one_does_not():
    scan = geometry((10**6, 256, 256), (1, 256, 256))
    pool = Capacity(workers=32, store_bytes=30 * 1024 * MiB)
    given = make_plan(scan, Demand(256 * MiB, takers=1), pool)
    default = make_plan(scan, Demand(256 * MiB, takers=1, elastic=True), pool)
    cramped = make_plan(scan, Demand(256 * MiB, 1, elastic=True), Capacity(32, 3 * 1024 * MiB))
    assert [plan.queue_bytes // MiB for plan in (given, default, cramped)] == [256, 4096, 1024]
    assert max(default.message_bytes(default.partitions[0])) == 64 * MiB
