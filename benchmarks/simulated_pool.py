"""The planner's work for pools and files far bigger than this machine has."""

import math
import pickle
import time
from collections import deque

from tilestream.core.geometry import Geometry, Scan, edges_of
from tilestream.core.shapes import Shape
from tilestream.core.sizes import GiB, MiB
from tilestream.planner import protocol as p
from tilestream.planner.plan import DEFAULT_MEMORY, Capacity, Demand, make_plan
from tilestream.planner.scheduler import Scheduler

FRAME = (512, 512)
FRAME_BYTES = 2 * FRAME[0] * FRAME[1]
_REDUCTION = Demand(DEFAULT_MEMORY, takers=0, quick=True, elastic=True)


def events_of_a_job(readers: int, partitions: int, streams: bool) -> list[p.Event]:
    """All that a scheduler is told, by readers, a merge and streams that answer in turn."""
    rules = p.JobRules(GiB, (p.OutletRules(),) * streams, fused=not streams)
    waiting: deque[p.Event] = deque(p.ReaderJoined(n, f"node {n // 32}") for n in range(readers))
    waiting += [p.JobOpened(0, rules), p.PartitionsAdded(0, [(MiB * streams,)] * partitions)]
    waiting += [p.Pulled(0, 0, taker) for taker in range(readers * streams)]
    scheduler, events, made, merged = Scheduler(), [], set(), 0
    while waiting:
        events.append(waiting.popleft())
        for command in scheduler.handle(events[-1]):
            match command:
                case p.Read(step):
                    waiting.append(p.StepDone(step, "tiles", MiB * streams, "state", MiB))
                case p.Deliver(_, _, taker, p.Delivery()):
                    waiting.append(p.Pulled(0, 0, taker))
                case p.Merge(_, partition):
                    made.add(partition)
                    while merged in made:
                        merged += 1
                        waiting.append(p.Merged(0, merged))
    assert scheduler.jobs[0].complete
    return events


def seconds_to_handle(events: list[p.Event]) -> float:
    scheduler, start = Scheduler(), time.process_time()
    for event in events:
        scheduler.handle(event)
    return time.process_time() - start


def seconds_to_plan(chunks: int) -> float:
    """From a scan in chunks of 2 x 2 positions to a scheduler that holds every partition."""
    geometry, start = _geometry((chunks // 50, 200), 2), time.process_time()
    plan = pickle.loads(pickle.dumps(make_plan(geometry, Demand(DEFAULT_MEMORY, 1), Capacity(16))))
    sizes = [plan.message_bytes(each) for each in plan.partitions]
    scheduler = Scheduler()
    scheduler.handle(p.JobOpened(0, p.JobRules(plan.queue_bytes, (p.OutletRules(),))))
    scheduler.handle(p.PartitionsAdded(0, sizes))
    return time.process_time() - start


def most_readers(partition_seconds: float, job_seconds: float, reader_rate: float) -> int:
    """The biggest pool, to a twentieth, up to which its partitions cost less than the job takes."""
    frames_each, kept_up, readers = int(job_seconds * reader_rate / FRAME_BYTES), 0, 1
    while True:
        plan = make_plan(_geometry((readers * frames_each,), 1), _REDUCTION, Capacity(readers))
        if len(plan.partitions) * partition_seconds > job_seconds:
            return kept_up
        kept_up, readers = readers, readers + 1 + readers // 20


def _geometry(nav_shape: Shape, chunk: int) -> Geometry:
    edges = tuple(edges_of(length, chunk) for length in nav_shape)
    scan = Scan(nav_shape, 0, range(math.prod(nav_shape)), None, edges)
    whole = tuple(edges_of(length, length) for length in FRAME)
    chunk_bytes = FRAME_BYTES * chunk ** len(nav_shape)
    return Geometry(scan, whole, FRAME_BYTES, FRAME_BYTES, chunk_bytes, 0, False)
