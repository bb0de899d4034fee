"""What the one planner and the one merge cost, and so how many readers they can serve.

Events are those of a job with simulated readers, replayed into the real state machine; with
streams, there is one for each reader. Planning runs from the chunk grid to a loaded scheduler.
The costs of a partition and a message are CPU time of the whole planner process, and of the whole
calling process, on real Ray, which carries every call as it does on a cluster. The reduction is
`Std` of 512 x 512 `uint16` frames, whose state of 4 MiB crosses the object store.

The limits are computed, not observed. Each is the pool at which the real plan's partitions, at the
measured cost, would keep one core busy for as long as the job reads. They leave out the network
and Ray's own servers.
"""

import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple
from unittest import mock

import psutil

import tilestream as ts
from benchmarks import simulated_pool, tools
from benchmarks.cells import Bench, Cell, Figure
from tilestream.actors.ray_runtime import RayRuntime
from tilestream.core.sizes import GiB
from tilestream.planner.plan import MESSAGE_BYTES

POOLS = (10, 100, 1000)
LOADS = ((60, 1), (60, 5), (10, 1))
"""How many seconds a job reads, and at how many GB/s a reader."""


class Cost(NamedTuple):
    planner: float
    merge: float


def cells(bench: Bench) -> Iterator[Cell]:
    scale = min(bench.size / GiB, 1)
    for streams in (False, True):
        kind = "streams" if streams else "a reduction"
        rate = partial(_event_rate, max(int(10_000 * scale), 2000), streams)
        for readers in POOLS:
            name = f"State machine, {kind}, {readers:,} readers"
            yield Figure(name, "events/s", _ignoring_tool(rate, readers), at_least=20_000)
        name = f"State machine, {kind}: an event's cost at 1,000 readers over that at 10"
        yield Figure(name, "x", partial(_growth, rate), at_most=1.5)

    most = max(int(10**6 * scale), 10**4)
    for chunks in (most // 100, most // 10, most):
        yield Figure(f"Planning {chunks:,} chunks", "s", _ignoring_tool(_planning, chunks))
    name = f"Planning: a chunk's cost at {most:,} over that at {most // 10:,}"
    yield Figure(name, "x", lambda _: _planning(most) / _planning(most // 10) / 10, at_most=1.5)

    yield from _measured_on_ray(max(int(300 * scale), 16))


def _measured_on_ray(count: int) -> Iterator[Cell]:
    def figure(
        name: str, unit: str, measure: Callable[[ts.Engine], float], least: int | None = None
    ) -> Figure:
        return Figure(name, unit, measure, _as_on_a_cluster, at_least=least)

    def limit(part: str, seconds: int, rate: int, engine: ts.Engine) -> float:
        cost = getattr(_partition_cost(engine, count), part)
        return simulated_pool.most_readers(cost, seconds, rate * 1e9)

    yield figure("A partition, in the planner", "ms", lambda e: 1e3 * _partition_cost(e, count)[0])
    yield figure("A partition, in the merge", "ms", lambda e: 1e3 * _partition_cost(e, count)[1])
    yield figure("A message, in the planner", "ms", lambda e: 1e3 * _message_cost(e, count))
    for seconds, rate in LOADS:
        for part in Cost._fields:
            name = f"Limit of the {part}: a reduction of {seconds} s at {rate} GB/s a reader"
            yield figure(name, "readers", partial(limit, part, seconds, rate), 1000)
    name = "Limit of the planner: tiles that leave the readers, in messages of the full size"
    yield figure(name, "GB/s", lambda e: MESSAGE_BYTES / _message_cost(e, count) / 1e9)


def _as_on_a_cluster() -> ts.Engine:
    with mock.patch.object(ts.Engine, "_runtime", return_value=RayRuntime(private=None)):
        return tools.engine()


def _ignoring_tool(measure: Callable[[int], float], size: int) -> Callable[[None], float]:
    return lambda _: measure(size)


def _growth(rate: Callable[[int], float], _: None) -> float:
    return rate(POOLS[0]) / rate(POOLS[-1])


def _event_rate(partitions: int, streams: bool, readers: int) -> float:
    return _event_rates(partitions, streams)[readers]


@cache
def _event_rates(partitions: int, streams: bool) -> dict[int, float]:
    """The pools take turns, so that a slow moment of the machine does not fall on one."""
    jobs = {n: simulated_pool.events_of_a_job(n, partitions, streams) for n in POOLS}
    rounds = [{n: simulated_pool.seconds_to_handle(jobs[n]) for n in POOLS} for _ in range(3)]
    return {n: len(jobs[n]) / min(each[n] for each in rounds) for n in POOLS}


@cache
def _planning(chunks: int) -> float:
    return min(simulated_pool.seconds_to_plan(chunks) for _ in range(2))


@cache
def _partition_cost(engine: ts.Engine, count: int) -> Cost:
    def reduce(count: int) -> None:
        shape = (count, *simulated_pool.FRAME)
        engine.run(ts.MemoryDataset(shape=shape, dtype="u2", partitions=count), ts.Std())

    return _cost_of_each(engine, reduce, count)


@cache
def _message_cost(engine: ts.Engine, count: int) -> float:
    def stream(count: int) -> None:
        shape = (count, 1280, 1024)  # too big to travel inside a call
        for _ in engine.tiles(ts.MemoryDataset(shape=shape, dtype="u2", partitions=count)):
            pass

    return _cost_of_each(engine, stream, count).planner


def _cost_of_each(engine: ts.Engine, work: Callable[[int], None], count: int) -> Cost:
    job = engine.submit(ts.MemoryDataset(shape=(1, 1, 1)), ts.Sum())
    job.result()
    planner = psutil.Process(job.report.planner_pid)
    work(16)
    before = sum(planner.cpu_times()[:2]), time.process_time()
    work(count)
    spent = sum(planner.cpu_times()[:2]) - before[0], time.process_time() - before[1]
    return Cost(*(max(seconds, 0.01) / count for seconds in spent))  # the clock's tick
