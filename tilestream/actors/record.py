"""What the planner actor keeps of a job beside its scheduling state: callers, news and figures."""

import asyncio
import os
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from tilestream.actors.parcel import Failure
from tilestream.actors.runtime import Ref
from tilestream.planner.job_state import JobState
from tilestream.planner.plan import Plan
from tilestream.planner.protocol import Delivery, Taker
from tilestream.planner.report import Report


@dataclass(frozen=True)
class News:
    """What the caller learns from one poll."""

    partials: list[tuple[int, Any]]
    wanted_parts: list[int]
    complete: bool
    failure: Failure | None
    report: Report


@dataclass(frozen=True)
class Holder:
    """The process that is iterating a stream."""

    stream: int
    beacon: Ref


@dataclass(eq=False)
class Record:
    """It exists from the first mention of a job, which may be a pull ahead of the submission."""

    opened: asyncio.Event = field(default_factory=asyncio.Event)
    urgent: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when there is news that the caller must act on."""
    closed: bool = False
    failure: Failure | None = None
    state: JobState = field(init=False)
    plan: Plan = field(init=False)
    spec: Any = None
    streams: int = 0
    left_streams: set[int] = field(default_factory=set)
    holders: dict[Taker, Holder] = field(default_factory=dict)
    probing: bool = False
    pulls: dict[Taker, asyncio.Future[Delivery | Failure | None]] = field(default_factory=dict)
    partials: list[tuple[int, Any]] = field(default_factory=list)
    wanted_parts: list[int] = field(default_factory=list)
    committed: set[int] = field(default_factory=set)
    committed_pixels: int = 0
    bytes_read: int = 0
    retilings: int = 0
    largest_state: int = 0
    seconds_in: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    by_reader: Counter[str] = field(default_factory=Counter)
    starved_since: float | None = None

    def commit(self, partition: int) -> None:
        if partition not in self.committed:
            self.committed.add(partition)
            self.committed_pixels += self.plan.partitions[partition].pixels
        if self.state.complete:
            self.urgent.set()

    def note_starvation(self, starved: bool) -> None:
        if self.starved_since is not None or starved:
            now = time.monotonic()
            self.seconds_in["backpressure"] += now - (self.starved_since or now)
            self.starved_since = now if starved else None

    def news(self) -> News:
        self.urgent.clear()
        self.note_starvation(self.state.starved)
        frames = self.committed_pixels // self.plan.frame_pixels
        report = Report(
            frames=frames,
            nbytes=frames * self.plan.frame_bytes,
            bytes_read=self.bytes_read,
            peak_queued_bytes=self.state.ledger.peak,
            retries=self.state.failures.total() + self.retilings,
            seconds_in=dict(self.seconds_in),
            partitions_by_reader=dict(self.by_reader),
            planner_pid=os.getpid(),
        )
        news = News(self.partials, self.wanted_parts, self.state.complete, self.failure, report)
        self.partials, self.wanted_parts = [], []
        return news
