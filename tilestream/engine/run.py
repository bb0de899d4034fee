"""One pass over a dataset, from the caller's side."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any

from tilestream.actors.inbox import planner_lost
from tilestream.actors.parcel import Failure, Parcel
from tilestream.actors.record import News
from tilestream.actors.runtime import Actor, Lost
from tilestream.core.errors import user_code
from tilestream.core.sizes import KiB
from tilestream.engine.crew import Crew
from tilestream.engine.merging import Merger
from tilestream.engine.request import Request
from tilestream.engine.seats import Seats
from tilestream.planner import protocol as p
from tilestream.planner.plan import Plan
from tilestream.planner.report import Report

INLINE_BYTES = 90 * KiB
"""Up to this size, Ray carries a value inside a call faster than through the object store."""


class Stopped(Exception):
    """The pass ends early, for a reason that is already known."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Run:
    """Whatever can be refused is refused on construction, before any work."""

    def __init__(self, crew: Crew, request: Request, planner: Actor, plan: Plan, job: int) -> None:
        self.request, self.plan = request, plan
        self.merger = Merger(request.reductions, request.meta)
        self._report = Report()
        self._runtime, self._planner, self._job = crew.runtime, planner, job
        self._rules = request.rules(plan.memory)
        self._spec = request.spec()
        self._seats = Seats(crew, request, planner, job, min(plan.workers, len(plan.partitions)))
        self._partials: dict[int, Future[Parcel]] = {}
        self._events: list[p.JobEvent] = []
        self._seconds: Counter[str] = Counter()

    @property
    def report(self) -> Report:
        seconds = Counter(self._report.seconds_in)
        for more in (self._seconds, self._seats.seconds):
            seconds.update(more.copy())
        return replace(self._report, seconds_in=dict(seconds))

    def execute(self, stop: Future[Failure], on_news: Callable[[], None]) -> dict[Hashable, Any]:
        """Run to the end, or until `stop` is set. However it ends, nothing is left at work."""
        failure = None
        try:
            self._pump(stop, on_news)
            return self.merger.finish() | self._seats.results()
        except Lost as error:
            failure = Failure.of(planner_lost(error))
            raise Stopped(failure) from None
        except BaseException as error:
            failure = error.failure if isinstance(error, Stopped) else Failure.of(error)
            raise
        finally:
            self.close(failure)

    def close(self, failure: Failure | None) -> None:
        with contextlib.suppress(Lost):
            self._call("close", self._job, failure)
        self._seats.abort()
        self._partials.clear()

    def _pump(self, stop: Future[Failure], on_news: Callable[[], None]) -> None:
        spec = self._spec if self._spec.nbytes < INLINE_BYTES else self._runtime.put(self._spec)
        streams = self.request.streams.count if self.request.streams else 0
        poll: Future[News] | None
        poll = self._call("submit", self._job, self._rules, self.plan, [spec], streams)
        self._seats.start(spec)
        while poll or self._seats.running:
            awaited = [poll, self._partials.get(self.merger.count), stop, *self._seats.running]
            wait([future for future in awaited if future], 1, FIRST_COMPLETED)
            if stop.done():
                raise Stopped(stop.result())
            news = poll.result() if poll and poll.done() else None
            if news:
                self._take(news)
            if self._seats.attend() and not poll:  # a replay takes the job up again
                poll = self._call("poll", self._job, [])
            self._merge()
            events, self._events = self._events, []
            if news:
                poll = None if news.complete else self._call("poll", self._job, events)
            elif events:
                self._call("tell", *events)
            on_news()

    def _take(self, news: News) -> None:
        self._report = news.report
        if news.failure:
            raise Stopped(news.failure)
        for partition, partial in news.partials:
            self._partials[partition] = self._runtime.future(partial)
        for partition in news.wanted_parts:
            started = time.perf_counter()
            part = self.request.dataset.pipeline.part(self.plan.partitions[partition].regions)
            with user_code("Pickling the dataset"):
                ref = self._runtime.put(Parcel.pack(part))
            self._call("tell", p.PartShipped(self._job, partition, ref))
            self._seconds["shipping"] += time.perf_counter() - started

    def _merge(self) -> None:
        merger, before, started = self.merger, self.merger.count, time.perf_counter()
        while (future := self._partials.get(merger.count)) and future.done():
            del self._partials[merger.count]
            if isinstance(future.exception(), Lost):
                self._events.append(p.PartialLost(self._job, merger.count))
                break
            with user_code("Loading a partial state"):
                states = future.result().unpack()
            merger.add(states, self.plan.partitions[merger.count].pixels)
        if merger.count > before:
            self._events.append(p.Merged(self._job, merger.count))
            self._seconds["merging"] += time.perf_counter() - started

    def _call(self, method: str, *args: Any) -> Future[Any]:
        return self._runtime.future(self._runtime.call(self._planner, method, *args))
