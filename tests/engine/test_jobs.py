import os
import threading
import time
import traceback

import h5py
import hdf5plugin
import numpy as np
import pytest
import ray

import tilestream as ts
from tests.helpers import Collect, KeepTiles, Pids, assemble, eventually, ramp
from tilestream.testing import SlowConsumer


@pytest.fixture(params=["engine", "inline"])
def either(request):
    return request.getfixturevalue(request.param)


class Pid(ts.Consumer):
    def prepare(self, tile):
        return os.getpid()

    def consume(self, item):
        self.reader = item

    def close(self):
        return os.getpid(), self.reader


def test_planner_readers_consumers_and_driver_are_separate_processes(engine):
    dataset = ts.MemoryDataset(shape=(40, 4, 4), partitions=8, tile_delay=0.05)
    eventually(lambda: len(engine.run(dataset, Pids())) == 2)
    job = engine.submit(dataset, {"readers": Pids(), "a": Pid(), "b": Pid()})
    results = job.result()
    (a, prepared_in), (b, _) = results["a"], results["b"]
    assert len({*results["readers"], a, b, job.report.planner_pid, os.getpid()}) == 6
    assert prepared_in in results["readers"]
    assert not engine.run(dataset, Pids(), fuse=False) & {*results["readers"], os.getpid()}


def test_inline_runs_in_this_process(inline):
    assert inline.run(ts.open(ramp(4)), {"r": Pids(), "c": Pid()}) == {
        "r": {os.getpid()},
        "c": (os.getpid(),) * 2,
    }


def test_ten_consumers_share_one_pass(engine):
    dataset = ts.MemoryDataset(shape=(60, 4, 4), partitions=5)
    job = engine.submit(dataset, {n: SlowConsumer(0.001 * n, ordered=n % 2) for n in range(10)})
    assert [sorted(frames) for frames in job.result().values()] == [list(range(60))] * 10
    assert job.report.bytes_read == job.report.nbytes == 60 * 64


def test_floats_have_the_same_bits_in_every_run_fused_or_not(engine):
    data = (
        np.random.default_rng(0).normal(size=(64, 8, 8))
        * 10.0 ** np.arange(-16, 16, 0.5)[:, None, None]
    )
    sums = {
        engine.run(
            ts.MemoryDataset(data, partitions=16, jitter=0.004, seed=seed), ts.Sum(), fuse=seed > 1
        ).tobytes()
        for seed in range(5)
    }
    assert len(sums) == 1


def test_kept_tiles_never_change(either):
    dataset = ts.MemoryDataset(shape=(40, 256, 256), tile_shape=(3, 100, 256))
    results = either.run(dataset, {"fused": KeepTiles(), "actor": Collect()})
    for tiles in (*results.values(), list(either.tiles(dataset))):
        np.testing.assert_array_equal(assemble(dataset, tiles), ramp(40, (256, 256)))
    assert {tile.data.shape[1:] for tile in results["actor"]} == {(256, 256)}
    assert {tile.data.shape[1] for tile in results["fused"]} == {100, 56}


def test_a_consumer_can_ask_for_actors_order_a_tile_shape_and_a_backend(engine):
    dataset = ts.MemoryDataset(shape=(50, 4, 4), partitions=7, jitter=0.002)
    consumers = {
        "shared": Collect(actors=3, resources={"num_cpus": 0.5}),
        "ordered": Collect(ordered=True, tile_shape=(2, 2, 4), backend="scipy.sparse"),
    }
    results = engine.run(dataset, consumers)
    assert len(results["shared"]) == 3
    np.testing.assert_array_equal(
        assemble(dataset, [t for ts_ in results["shared"] for t in ts_]), ramp(50)
    )
    np.testing.assert_array_equal(assemble(dataset, results["ordered"]), ramp(50))
    assert {(tile.data.format, tile.data.shape[1]) for tile in results["ordered"]} == {("csr", 8)}
    assert [t.frames[0] for t in results["ordered"]] == sorted(
        t.frames[0] for t in results["ordered"]
    )


def test_aligned_groups_stay_in_one_tile_under_a_selection(inline):
    selected = np.random.default_rng(0).random(1000) < 0.8
    tiles = inline.run(
        ts.MemoryDataset(shape=(1000, 64, 64)).select(selected),
        Collect(align=7),
        partition_size="1MiB",
    )
    assert sum(len(np.unique(tile.frames // 7)) for tile in tiles) == len(
        np.unique(np.flatnonzero(selected) // 7)
    )


def test_a_buffer_that_prepare_fills_again_arrives_as_it_was(inline):
    class Doubling(Collect):
        def prepare(self, tile):
            return np.multiply(tile.data, 2, out=self.buffer)

    doubled = inline.run(
        ts.open(ramp(6)), Doubling(tile_shape=(1, 4, 4), buffer=np.empty((1, 4, 4)))
    )
    np.testing.assert_array_equal(np.concatenate(doubled), 2 * ramp(6))


def test_an_empty_selection_gives_empty_results(either):
    nothing = ts.open(ramp(4)).select(np.zeros(4, bool))
    for fuse in (True, False):
        assert either.run(nothing, {"r": KeepTiles(), "c": Collect()}, fuse=fuse) == {
            "r": [],
            "c": [],
        }
    assert not list(either.tiles(nothing))


def test_jobs_overlap_from_several_threads(engine):
    results = {}

    def work(count):
        results[count] = engine.run(
            ts.MemoryDataset(shape=(count, 2, 2), partitions=4, tile_delay=0.001), ts.Sum()
        )

    threads = [threading.Thread(target=work, args=(count,)) for count in (10, 20, 30, 40)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {count: frame[0, 0] for count, frame in results.items()} == {
        10: 55,
        20: 210,
        30: 465,
        40: 820,
    }


def test_a_short_job_does_not_wait_for_a_long_one(engine):
    long = engine.submit(
        ts.MemoryDataset(shape=(10_000, 2, 2), partitions=10_000, tile_delay=0.05), Pids()
    )
    assert engine.run(ts.open(ramp(4)), ts.Sum())[0, 0] == 10
    assert not long.done()
    long.cancel()


def test_our_actors_leave_every_cpu_to_the_user(engine):
    stream = engine.tiles(ts.MemoryDataset(shape=(10**6, 64, 64)))
    next(stream)
    cpus = ray.cluster_resources()["CPU"]
    assert ray.get(ray.remote(num_cpus=cpus)(lambda: "placed").remote(), timeout=60) == "placed"
    stream.close()


@pytest.mark.parametrize("fuse", [True, False])
def test_partial_results_grow_and_agree_with_their_count(either, fuse):
    dataset = ts.MemoryDataset(shape=(40, 2, 2), partitions=20, tile_delay=0.01)
    job = either.submit(dataset, {"sum": ts.Sum(), "frames": ts.FrameSum()}, fuse=fuse)
    partials = list(job.partials())
    counts = [partial.frames for partial in partials]
    assert len(counts) > 2
    assert counts == sorted(set(counts))
    assert counts[-1] == partials[0].total == 40
    for partial in partials:
        assert np.isfinite(partial.result["frames"]).sum() == partial.frames
        assert np.nansum(partial.result["frames"]) == partial.result["sum"].sum()


def test_a_viewer_that_stops_looking_does_not_hold_up_the_job(engine):
    job = engine.submit(
        ts.MemoryDataset(shape=(40, 2, 2), partitions=20, tile_delay=0.005), ts.Sum()
    )
    partials = job.partials()
    first = next(partials)
    assert job.result(timeout=60)[0, 0] == 820
    assert first.result[0, 0] == first.frames * (first.frames + 1) / 2


def test_the_report_says_where_the_time_went(engine):
    job = engine.submit(
        ts.MemoryDataset(shape=(10, 4, 4), tile_delay=0.02),
        {"a": SlowConsumer(0.03), "b": ts.Sum()},
    )
    job.result()
    report = job.report
    assert (report.frames, report.nbytes, report.retries) == (10, 640, 0)
    assert report.seconds_in["reading"] >= 0.2
    assert report.seconds_in["consuming"] >= 0.3
    assert report.throughput == 640 / report.seconds
    assert sum(report.partitions_by_reader.values()) == len(job.plan.partitions)


def test_each_partition_of_an_array_ships_only_its_own_part(engine):
    dataset = ts.open(np.ones((64, 128, 128), np.uint8))
    parts = [
        dataset.pipeline.part(each.regions)
        for each in engine.plan(dataset, ts.Sum(), partition_size="256KiB").partitions
    ]
    assert [part.data.nbytes for part in parts] == [256 * 1024] * 4


class Failing(Collect):
    def consume(self, tile):
        super().consume(tile)
        if len(self.tiles) == 3:
            raise MemoryError("no room for the third tile")


class FailingIn(Pids):
    def __init__(self, method):
        setattr(self, method, self.blow_up)

    def blow_up(self, *arguments):
        raise KeyError("my own key")


def test_a_consumer_that_raises_fails_the_job_and_the_engine_goes_on(either):
    endless = ts.MemoryDataset(shape=(10**7, 16, 16), tile_shape=(8, 16, 16))
    with pytest.raises(
        ts.JobError, match=r"(?s)Failing 'mine' raised MemoryError: no room.*in consume"
    ) as caught:
        either.run(endless, {"mine": Failing(), "other": SlowConsumer(0)})
    assert isinstance(caught.value.__cause__, MemoryError)
    assert either.run(ts.open(ramp(4)), ts.Sum())[0, 0] == 10


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("method", ["setup", "zero", "add", "merge", "finish"])
def test_an_error_in_a_reduction_arrives_with_its_traceback(engine, method, fuse):
    with pytest.raises(ts.JobError, match="FailingIn raised KeyError") as caught:
        engine.run(ts.MemoryDataset(shape=(4, 2, 2), partitions=2), FailingIn(method), fuse=fuse)
    assert "in blow_up" in "".join(traceback.format_exception(caught.value))
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_damaged_chunk_fails_the_job_by_name(engine, tmp_path):
    with h5py.File(path := tmp_path / "cut.h5", "w") as file:
        data = file.create_dataset(
            "data", data=ramp(8, (64, 64)), chunks=(1, 64, 64), **hdf5plugin.LZ4()
        )
        data.id.write_direct_chunk((5, 0, 0), data.id.read_direct_chunk((5, 0, 0))[1][:-9])
    with pytest.raises(ts.SourceError, match=r"cut\.h5"):
        engine.run(ts.open(path), ts.Sum())
    with pytest.raises(ts.SourceError, match=r"cut\.h5"):
        list(engine.tiles(ts.open(path)))


class Forgetful(Pids):
    def add(self, state, tile):
        state.add(1)


class Writing(Pids):
    def add(self, state, tile):
        tile.data[:] = 0


@pytest.mark.parametrize(
    ("consumers", "message"),
    [
        (Forgetful(), "add of Forgetful returned None"),
        (Writing(), "read-only"),
        (ts.Sum, "Give an instance"),
        ([ts.Sum()], "or a dict"),
        ({}, "no consumers"),
        (Collect(lock=threading.Lock()), "Pickling Collect"),
        (Collect(actors=0), "actors of Collect"),
        (Collect(resources={"num_gpus": 99}), "Ask for fewer"),
        (Collect(tile_shape=(4, 4)), "tile_shape"),
        (Collect(backend="torch"), "backend"),
    ],
)
def test_mistakes_are_named(engine, consumers, message):
    with pytest.raises(ts.TilestreamError, match=message):
        engine.run(ts.open(ramp(4)), consumers)


def test_cancel_frees_readers_and_actors_that_are_stuck_in_user_code(engine, tmp_path):
    class Stuck(Pids):
        def add(self, state, tile):
            (tmp_path / str(os.getpid())).touch()
            time.sleep(1000)

    with ts.Engine(workers=1) as own:
        for count, fuse in enumerate((True, False), 1):
            job = own.submit(ts.open(ramp(4)), Stuck(), fuse=fuse)
            eventually(lambda: len(list(tmp_path.iterdir())) == count)  # noqa: B023
            job.cancel()
            with pytest.raises(ts.JobError, match="cancelled"):
                job.result()
            assert own.run(ts.open(ramp(4)), ts.Sum())[0, 0] == 10
    with pytest.raises(ts.TilestreamError, match="closed"):
        own.run(ts.open(ramp(4)), ts.Sum())


def test_workers_follow_the_callers_folder_and_modules(engine, tmp_path, monkeypatch):
    (tmp_path / "late_module.py").write_text(
        "import tilestream as ts\n"
        "class Note(ts.Consumer):\n"
        "    def consume(self, tile):\n"
        "        with open('note.txt', 'w') as file:\n"
        "            file.write('here')\n"
    )
    np.save(tmp_path / "relative.npy", ramp(4))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    engine.run(ts.open("relative.npy"), __import__("late_module").Note())
    assert (tmp_path / "note.txt").read_text() == "here"
