import asyncio
import os
import stat
import threading
import traceback

import numpy as np
import pytest

import tilestream as ts
from tests.helpers import eventually
from tilestream.actors.answering import Answering
from tilestream.actors.line import Line
from tilestream.actors.runtime import Lost


class Diary(Answering):
    def __init__(self, runtime):
        super().__init__(runtime)
        self.entries = []

    def address(self):
        return self._open_line()

    def note(self, entry):
        self.entries.append(entry)
        return any(frame.name == "listen" for frame in traceback.extract_stack())

    def read(self):
        return self.entries

    def ones(self, count):
        return "made", np.ones(count, np.uint8)

    def lend(self, count):
        self.held = self._runtime.put(np.ones(count, np.uint8))
        return self._runtime.lend(self.held)

    def fail(self):
        raise KeyError("no such page")

    def die(self):
        os._exit(1)

    def interrupt(self):
        raise KeyboardInterrupt


@pytest.fixture
def runtime(engine):
    return engine._crew.runtime


@pytest.fixture
def converse(runtime):
    """Runs `await talk(call)` with a new actor."""

    async def connected(talk):
        line = Line(runtime, actor, concurrent=False)
        running = asyncio.create_task(line.run(runtime.get(runtime.call(actor, "address"))))
        while not line._send:
            await asyncio.sleep(0.01)
        async with asyncio.timeout(60):
            await talk(lambda *args, **options: asyncio.wrap_future(line.call(*args, **options)))
            runtime.kill(actor)
            await running

    actor = runtime.spawn(Diary, runtime)
    return lambda talk: asyncio.run(connected(talk))


def test_calls_keep_their_order_whichever_way_they_go(runtime, converse):
    async def talk(call):
        ways = np.random.default_rng(0).choice(["line", "bulky", "ref"], 300)
        answers = [
            call("note", runtime.put(n) if way == "ref" else n, bulky=way == "bulky")
            for n, way in enumerate(ways)
        ]
        assert await call("read") == list(range(300))
        assert await asyncio.gather(*answers) == list(ways == "line")

    converse(talk)


def test_ray_carries_big_values_and_errors(runtime, converse):
    async def talk(call):
        assert not await call("note", np.ones(2**23, np.uint8))
        counts = [2**23, 2**20, 2**23]
        answers = await asyncio.gather(*(call("ones", count, returns=2) for count in counts))
        for count, (word, ones) in zip(counts, answers, strict=True):
            assert isinstance(ones, np.ndarray) == (count == 2**20)
            assert (word, (await asyncio.to_thread(runtime.get, ones)).sum()) == ("made", count)
        with pytest.raises(KeyError, match="no such page"):
            await call("fail")
        assert await call("note", 0)

    converse(talk)


def test_what_is_lent_lasts_as_long_as_its_owner_holds_it(runtime):
    actor = runtime.spawn(Diary, runtime)
    first = runtime.get(runtime.call(actor, "lend", 2**23))
    kept = runtime.get(first)
    second = runtime.get(runtime.call(actor, "lend", 2**23))
    runtime.get(runtime.call(actor, "lend", 2**23))
    assert kept.all()
    with pytest.raises(Lost):
        eventually(lambda: runtime.get(second) is None)
    runtime.kill(actor)


@pytest.mark.parametrize("end", ["die", "interrupt"])
def test_a_broken_line_fails_every_call_that_waits_and_all_later_ones(converse, end):
    async def talk(call):
        errors = await asyncio.gather(call(end), call("read"), return_exceptions=True)
        assert all(isinstance(error, Lost) for error in errors)
        with pytest.raises(Lost):
            await call("read", bulky=True)

    converse(talk)


def test_code_in_a_reader_has_the_main_thread_and_no_event_loop(engine):
    def through_a_loop(frame):
        assert threading.current_thread() is threading.main_thread()
        return asyncio.run(asyncio.sleep(0, frame[0, 0]))

    result = engine.run(ts.MemoryDataset(shape=(3, 2, 2)), ts.MapFrames(through_a_loop))
    assert result.tolist() == [1, 2, 3]


def test_no_other_user_can_reach_the_sockets(runtime):
    assert stat.S_IMODE(os.stat(runtime.folder).st_mode) == 0o700
