import ctypes
import os
import signal

import numpy as np
import pytest

import tilestream as ts
from tests.helpers import Pids, eventually
from tilestream.testing import Fault, SlowConsumer

DATA = (
    np.random.default_rng(0).normal(size=(48, 4, 4))
    * 10.0 ** np.arange(-12, 12, 0.5)[:, None, None]
)


@pytest.fixture(scope="module")
def own(engine):
    with ts.Engine(workers=2, memory=1024, read_timeout=3) as own:
        yield own


def troubled(**options):
    return ts.MemoryDataset(DATA, partitions=4, tile_shape=(2, 4, 4), **options)


def test_a_reader_that_exits_mid_partition_changes_nothing(own):
    consumers = {"sum": ts.Sum(), "any": SlowConsumer(0), "ordered": SlowConsumer(0, ordered=True)}
    calm = own.run(troubled(), consumers)
    job = own.submit(troubled(faults={19: Fault("exit"), 45: Fault("exit")}), consumers)
    results = job.result()
    assert results["sum"].tobytes() == calm["sum"].tobytes()
    assert sorted(results["any"]) == results["ordered"].tolist() == list(range(48))
    assert job.report.retries >= 2
    assert job.report.peak_queued_bytes <= 1024
    eventually(lambda: len(own.run(troubled(tile_delay=0.01), Pids())) == 2)


def test_an_iterator_gets_each_frame_once_across_a_death(own):
    tiles = own.tiles(troubled(faults={21: Fault("exit")}))
    assert sorted(frame for tile in tiles for frame in tile.frames) == list(range(48))


def test_a_partition_that_keeps_killing_its_reader_is_named(own):
    with pytest.raises(ts.JobError, match=r"frames 12-23 failed 4 times.*died"):
        own.run(troubled(faults={19: Fault("exit", times=None)}), Pids())


def test_io_errors_are_retried_but_not_forever_and_damage_is_not(own):
    job = own.submit(troubled(faults={5: Fault("io", times=2)}), SlowConsumer(0))
    assert (sorted(job.result()), job.report.retries) == (list(range(48)), 2)
    for fault in (Fault("io", times=None), Fault("damage", times=1)):
        with pytest.raises(ts.SourceError, match="frame 5"):
            own.run(troubled(faults={5: fault}), Pids())


def test_an_os_error_in_user_code_is_not_retried(own, tmp_path):
    class Unlucky(Pids):
        def add(self, state, tile):
            with open(tmp_path / "tries", "a") as log:
                log.write("x")
            raise OSError("my own file")

    with pytest.raises(ts.JobError, match="my own file"):
        own.run(ts.MemoryDataset(DATA, partitions=1), Unlucky())
    assert (tmp_path / "tries").read_text() == "x"


def test_a_read_that_never_returns_is_given_to_another_reader(own):
    dataset = ts.MemoryDataset(shape=(48, 4, 4), partitions=4, faults={30: Fault("hang")})
    assert sorted(own.run(dataset, SlowConsumer(0))) == list(range(48))


def once(marker):
    """True for just one caller, in any process."""
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class Striking(ts.Sum):
    def __init__(self, marker, how):
        super().__init__()
        self.marker, self.how = marker, how

    def add(self, state, tile):
        if 19 in tile.frames and once(self.marker):
            os.kill(os.getpid(), self.how)
        return super().add(state, tile)


def test_a_frozen_reader_is_replaced_while_one_that_holds_the_gil_as_long_is_not(own, tmp_path):
    class Busy(Pids):
        def add(self, state, tile):
            ctypes.PyDLL(None).sleep(13)
            return {len(tile)}

    class BusyConsumer(SlowConsumer):
        def open(self, meta):
            ctypes.PyDLL(None).sleep(13)
            super().open(meta)

    calm = own.run(troubled(), ts.Sum())
    with ts.Engine(workers=1) as other:
        slow = other.submit(
            ts.MemoryDataset(DATA[:1]), {"busy": Busy(), "consumer": BusyConsumer()}
        )
        assert (
            own.run(troubled(), Striking(tmp_path / "struck", signal.SIGSTOP)).tobytes()
            == calm.tobytes()
        )
        assert (slow.result()["busy"], slow.report.retries) == ({1}, 0)


def test_unfused_reductions_survive_the_death_of_their_actor(own, tmp_path):
    result = own.run(troubled(), Striking(tmp_path / "struck", signal.SIGKILL), fuse=False)
    assert (tmp_path / "struck").exists()
    assert result.tobytes() == own.run(troubled(), ts.Sum()).tobytes()


class Mortal(SlowConsumer):
    def __init__(self, marker, replay_safe, at):
        super().__init__(0, ordered=True)
        self.marker, self.replay_safe, self.at = marker, replay_safe, at

    def consume(self, tile):
        if self.at in tile.frames and once(self.marker):
            os._exit(1)
        super().consume(tile)

    def close(self):
        if once(self.marker):
            os._exit(1)
        return super().close()


@pytest.mark.parametrize("at", [19, None], ids=["midway", "closing"])
def test_a_consumer_that_may_replay_starts_again_and_others_do_not_notice(own, tmp_path, at):
    consumers = {
        "mortal": Mortal(tmp_path / "died", True, at),
        "other": SlowConsumer(0),
        "sum": ts.Sum(),
    }
    results = own.run(troubled(), consumers)
    assert results["mortal"].tolist() == sorted(results["other"]) == list(range(48))
    np.testing.assert_allclose(results["sum"], DATA.sum(axis=0))


def test_a_consumer_whose_state_is_lost_fails_the_job_by_name(own, tmp_path):
    with pytest.raises(ts.JobError, match="Mortal 'mine' died"):
        own.run(troubled(), {"mine": Mortal(tmp_path / "died", False, 19)})


def test_an_idle_actor_that_has_died_is_replaced_unnoticed(own):
    class Own(SlowConsumer):
        def close(self):
            return os.getpid()

    first = own.run(troubled(), Own(0))
    os.kill(first, signal.SIGKILL)
    assert own.run(troubled(), Own(0)) != first


def test_a_dead_planner_fails_its_jobs_and_the_engine_goes_on(own):
    endless = ts.MemoryDataset(shape=(10**5, 4, 4), partitions=100, tile_delay=0.01)
    job, stream = own.submit(endless, SlowConsumer()), own.tiles(endless)
    os.kill(eventually(lambda: job.report.planner_pid), signal.SIGKILL)
    for wait in (job.result, lambda: list(stream)):
        with pytest.raises(ts.JobError, match="planner died"):
            wait()
    assert sorted(own.run(troubled(), SlowConsumer(0))) == list(range(48))


def test_a_planner_that_dies_between_jobs_costs_no_job(own):
    job = own.submit(ts.MemoryDataset(shape=(4, 2, 2)), ts.Stats())
    assert job.result().sum == 40
    os.kill(job.report.planner_pid, signal.SIGKILL)
    eventually(own._crew._ended.done)
    assert own.run(ts.MemoryDataset(shape=(4, 2, 2)), ts.Stats()).sum == 40


@pytest.mark.parametrize("frame", [1, 9, 21])
def test_big_states_survive_a_reader_that_dies_before_handing_one_over(engine, frame):
    faults = {frame: Fault("exit", times=1)}
    dataset = ts.MemoryDataset(shape=(24, 1024, 1024), partitions=6, faults=faults)
    with ts.Engine(workers=1) as alone:
        job = alone.submit(dataset, ts.Sum())
        assert (job.result() == 24 * 25 / 2).all()
    assert job.report.retries == 1
