import asyncio
import os
import stat
import threading
from concurrent.futures import wait

import numpy as np
import pytest

import tilestream as ts
from tests.helpers import eventually
from tilestream.actors.line import Answering, Line
from tilestream.actors.runtime import Lost


class Diary(Answering):
    def __init__(self, runtime):
        super().__init__(runtime)
        self.entries = []

    def address(self):
        return self._open_line()

    def note(self, entry):
        self.entries.append(entry)
        return threading.current_thread().name

    def read(self):
        return self.entries

    def ones(self, count):
        return "made", np.ones(count, np.uint8)

    def fail(self):
        raise KeyError("no such page")

    def die(self):
        os._exit(1)


@pytest.fixture
def runtime(engine):
    return engine._crew.runtime


@pytest.fixture
def line(runtime):
    actor = runtime.spawn(Diary, runtime)
    line = Line(runtime, actor, in_turn=True)
    running = line.run(runtime.get(runtime.call(actor, "address")))
    thread = threading.Thread(target=asyncio.run, args=[running])
    thread.start()
    eventually(lambda: line._send)
    yield line
    runtime.kill(actor)
    thread.join()


def test_calls_keep_their_order_whichever_way_they_go(runtime, line):
    ways = np.random.default_rng(0).choice(["line", "bulky", "ref"], 300)
    answers = [
        line.call("note", runtime.put(n) if way == "ref" else n, bulky=way == "bulky")
        for n, way in enumerate(ways)
    ]
    assert line.call("read").result(60) == list(range(300))
    assert [answer.result() == "line" for answer in answers] == list(ways == "line")


def test_ray_carries_big_values_and_errors(runtime, line):
    assert line.call("note", np.ones(2**23, np.uint8)).result(60) != "line"
    for count, kind in [(2**20, np.ndarray), (2**23, runtime.ref_type)]:
        word, ones = line.call("ones", count, returns=2).result(60)
        assert (word, type(ones), runtime.get(ones).sum()) == ("made", kind, count)
    with pytest.raises(KeyError, match="no such page"):
        line.call("fail").result(60)
    assert line.call("note", 0).result(60) == "line"


def test_a_death_fails_every_call_that_waits_and_all_later_ones(line):
    calls = [line.call("die"), line.call("read"), line.call("read", bulky=True)]
    assert not wait(calls, 60).not_done
    assert all(isinstance(call.exception(), Lost) for call in [*calls, line.call("read")])


def test_code_in_a_reader_may_run_an_event_loop(engine):
    def through_a_loop(frame):
        return asyncio.run(asyncio.sleep(0, frame[0, 0]))

    result = engine.run(ts.MemoryDataset(shape=(3, 2, 2)), ts.MapFrames(through_a_loop))
    assert result.tolist() == [1, 2, 3]


def test_no_other_user_can_reach_the_sockets(runtime):
    assert stat.S_IMODE(os.stat(runtime.folder).st_mode) == 0o700
