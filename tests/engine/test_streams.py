import itertools
import os
import pickle

import numpy as np
import pyarrow as pa
import pytest
import ray

import tilestream as ts
from tests.helpers import assemble, ramp
from tilestream.core import tiling


@pytest.fixture(scope="module")
def tiny(engine):
    """One reader, and a budget below a single frame."""
    with ts.Engine(workers=1, memory=10) as tiny:
        yield tiny


def frames_of(stream):
    return [frame for tile in stream for frame in tile.frames.tolist()]


def test_ordered_tiles_under_a_tiny_budget(engine):
    dataset = ts.MemoryDataset(shape=(60, 4, 4), partitions=12, jitter=0.003)
    for memory in (1, 64, 200):
        with ts.Engine(workers=3, memory=memory) as small:
            stream = small.tiles(dataset, ordered=True)
            assert frames_of(stream) == list(range(60))
            assert stream.report.peak_queued_bytes <= max(memory, 64)


def test_two_streams_zip_and_a_job_runs_inside_their_loop(tiny):
    a, b = ts.open(ramp(6)), ts.open(2 * ramp(6))
    pairs = zip(tiny.tiles(a, ordered=True), tiny.tiles(b, ordered=True), strict=True)
    seen = [(x.data[0, 0, 0], y.data[0, 0, 0], tiny.run(a, ts.Sum())[0, 0]) for x, y in pairs]
    assert seen == [(n, 2 * n, 21) for n in range(1, 7)]


def test_tiles_are_read_only_and_have_the_size_asked_for(engine):
    tiles = list(
        engine.tiles(ts.MemoryDataset(shape=(1000, 64, 64)), ordered=True, tile_shape=(32, 64, 64))
    )
    assert [len(tile) for tile in tiles] == [32] * 31 + [8]
    assert not any(tile.data.flags.writeable for tile in tiles)


def test_streams_drained_one_after_another_end(tiny):
    a, b, c = tiny.split(ts.MemoryDataset(shape=(20, 4, 4)), 3)
    first = next(b).frames.tolist()
    assert sorted(frames_of(a) + first + frames_of(b) + frames_of(c)) == list(range(20))


def test_a_stream_that_is_closed_hands_on_the_rest_of_its_message(engine):
    a, b = engine.split(ts.MemoryDataset(shape=(640, 4, 4)), 2, tile_shape=(2, 4, 4))
    with a:
        first = next(a).frames.tolist()
    assert sorted(first + frames_of(b)) == list(range(640))


@ray.remote
class Trainer:
    def drain(self, stream):
        return frames_of(stream)

    def start(self, stream):
        self.stream = stream
        next(stream)

    def die(self):
        os._exit(1)


def test_streams_feed_the_users_own_actors_and_tasks(engine):
    a, b, c = engine.split(
        ts.MemoryDataset(shape=(300, 8, 8), tile_shape=(3, 8, 8), tile_delay=0.002), 3
    )
    trainer = Trainer.remote()
    shares = ray.get([trainer.drain.remote(a), *map(ray.remote(frames_of).remote, (b, c))])
    assert sorted(frame for share in shares for frame in share) == list(range(300))


def test_a_holder_that_dies_fails_the_other_streams(engine):
    a, b = engine.split(ts.MemoryDataset(shape=(100, 4, 4)), 2)
    trainer = Trainer.remote()
    ray.get(trainer.start.remote(a))
    with pytest.raises(ray.exceptions.RayActorError):
        ray.get(trainer.die.remote())
    with pytest.raises(ts.JobError, match="stream 0 died"):
        list(b)


def test_a_started_stream_does_not_pickle(engine):
    stream = engine.tiles(ts.open(ramp(4)))
    next(stream)
    with pytest.raises(ts.JobError, match="once tiles have been taken"):
        pickle.dumps(stream)


def test_closing_the_engine_fails_its_streams(engine):
    with ts.Engine(workers=1, memory=10) as own:
        stream = own.tiles(ts.MemoryDataset(shape=(100, 4, 4)))
        next(stream)
    with pytest.raises(ts.JobError, match=r"cancelled|closed"):
        list(stream)


def test_tiles_convert_without_a_copy(engine):
    tile = next(engine.tiles(ts.open(ramp(5)), ordered=True))
    batch = tile.to_arrow()
    assert batch.schema.field("data").type == pa.fixed_shape_tensor(pa.float32(), (4, 4))
    assert batch["frame"].to_pylist() == tile.frames.tolist()
    for array in (np.asarray(tile), np.from_dlpack(tile), batch["data"].to_numpy_ndarray()):
        np.testing.assert_array_equal(array, ramp(len(tile)))
        assert np.shares_memory(array, tile.data)


@pytest.mark.parametrize(("backend", "kind"), [("scipy.sparse", "csr_array"), ("sparse", "COO")])
def test_tiles_come_in_the_backend_asked_for(inline, backend, kind):
    dataset = ts.open(ramp(5) * np.eye(4))
    tiles = list(inline.tiles(dataset, backend=backend))
    assert {type(tile.data).__name__ for tile in tiles} == {kind}
    np.testing.assert_array_equal(assemble(dataset, tiles), ramp(5) * np.eye(4))


@pytest.mark.parametrize("stored", [False, True])
def test_to_ray_gives_a_row_for_each_selected_frame(engine, tmp_path, stored):
    np.save(tmp_path / "a.npy", ramp(30))
    dataset = (
        ts.open(tmp_path / "a.npy" if stored else ramp(30)).select(np.arange(30) % 3 > 0).bin(2)
    )
    batch = dataset.to_ray().take_batch(100)
    ts.shutdown()
    assert sorted(batch["frame"]) == [frame for frame in range(30) if frame % 3]
    np.testing.assert_array_equal(batch["data"], 4 * ramp(30, (2, 2))[batch["frame"]])


@pytest.mark.parametrize("hand_over", [False, True])
def test_no_frame_is_lost_to_an_interrupt_while_a_tile_is_made(inline, monkeypatch, hand_over):
    convert, calls = tiling.convert, itertools.count()

    def interrupted_once(*args):
        if next(calls) == 1:
            raise KeyboardInterrupt
        return convert(*args)

    monkeypatch.setattr(tiling, "convert", interrupted_once)
    first, second = inline.split(ts.open(np.ones((200, 4, 4))), 2, tile_shape=(1, 4, 4))
    seen = [*next(first).frames]
    with pytest.raises(KeyboardInterrupt):
        next(first)
    if hand_over:
        first.close()
    seen += [frame for tile in itertools.chain(first, second) for frame in tile.frames]
    assert sorted(seen) == list(range(200))
