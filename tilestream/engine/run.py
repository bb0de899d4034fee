"""One pass over a dataset, from the caller's side."""

import os
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any

from tilestream.actors.inbox import Address, planner_lost
from tilestream.actors.parcel import Failure, Parcel
from tilestream.actors.record import News
from tilestream.actors.runtime import Lost
from tilestream.actors.saving import Bookmark
from tilestream.actors.spec import JobSpec
from tilestream.actors.stopwatch import Stopwatch
from tilestream.actors.wire import LINE_BYTES
from tilestream.core.errors import user_code
from tilestream.engine.checkpoint import Checkpoint
from tilestream.engine.crew import Crew
from tilestream.engine.merging import Merger
from tilestream.engine.request import Request
from tilestream.engine.seats import Seats
from tilestream.planner import protocol as p
from tilestream.planner.plan import Plan
from tilestream.planner.report import Report


class Stopped(Exception):
    """The pass ends early, for a reason that is already known."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Run:
    """Whatever can be refused is refused on construction, before any work."""

    def __init__(
        self, crew: Crew, request: Request, plan: Plan, checkpoint: Checkpoint | None = None
    ) -> None:
        self._runtime, self._planner, self._job = crew.runtime, crew.planner, next(crew.job_numbers)
        self._spec = request.spec(plan, crew.settings.read_timeout)
        self._checkpoint = checkpoint
        self.request, self.plan = request, checkpoint.resumed(plan) if checkpoint else plan
        self.merger = Merger(request.reductions, request.meta)
        bookmarks = {}
        if checkpoint:
            checkpoint.restore(self.merger, self.plan)
            bookmarks = {n: checkpoint.bookmark(n) for n in range(len(request.consumers))}
        self._rules = self._make_rules(bookmarks)
        # They all run on this node, however big the cluster.
        reducers = min(plan.workers, len(self.plan.partitions), os.cpu_count() or 1)
        self._seats = Seats(crew, request, self._planner, self._job, reducers, bookmarks)
        self._report = Report()
        self._partials: dict[int, Future[Parcel]] = {}
        self._events: list[p.JobEvent] = []
        self._watch = Stopwatch()

    @property
    def address(self) -> Address:
        """Of its first outlet."""
        return Address(
            self._runtime, self._planner.actor, self._planner.address, self._job, outlet=0
        )

    @property
    def report(self) -> Report:
        seconds = Counter(self._report.seconds_in)
        for more in (self._watch.seconds, self._seats.seconds):
            seconds.update(more.copy())
        return replace(self._report, seconds_in=dict(seconds))

    def execute(self, stop: Future[Failure], on_news: Callable[[], None]) -> dict[Hashable, Any]:
        """Run to the end, or until `stop` is set. However it ends, nothing is left at work."""
        failure = None
        try:
            self._pump(stop, on_news)
            results = self.merger.finish() | self._seats.results()
            if self._checkpoint:
                self._checkpoint.finish()
            return results
        except Lost as error:
            failure = Failure.of(planner_lost(error))
            raise Stopped(failure) from None
        except BaseException as error:
            failure = error.failure if isinstance(error, Stopped) else Failure.of(error)
            if self._checkpoint and isinstance(error, Stopped):  # so no merge was cut short
                self._checkpoint.keep(self.merger, now=True)
            raise
        finally:
            self.close(failure)

    def close(self, failure: Failure | None) -> None:
        self._planner.call("close", self._job, failure)
        self._seats.abort()
        self._partials.clear()
        self.merger.release()
        if self._checkpoint:
            self._checkpoint.release()

    def _make_rules(self, bookmarks: dict[int, Bookmark]) -> p.JobRules:
        plan, merged = self.plan, self.merger.count
        rules = self.request.rules(plan.queue_bytes)
        outlets = list(rules.outlets)
        for number, bookmark in bookmarks.items():
            outlets[number] = replace(outlets[number], taken=bookmark.taken)
        if self.request.unfused:
            counts = (len(plan.message_bytes(each)) for each in plan.partitions[:merged])
            reduced = frozenset((n, m) for n, count in enumerate(counts) for m in range(count))
            outlets[-1] = replace(outlets[-1], taken=reduced)
        near = plan.capacity.holders[:8] + ((self._runtime.this_node(),) if outlets else ())
        gpus = plan.gpu.labels if plan.gpu else ()
        only = () if plan.gpu and plan.gpu.mixed else gpus
        return replace(rules, outlets=tuple(outlets), merged=merged, near=gpus + near, only=only)

    def _pump(self, stop: Future[Failure], on_news: Callable[[], None]) -> None:
        source, spec = self.request.pipeline.source, self._spec
        if not source.shipped:
            with user_code("Pickling the dataset"):
                spec = replace(spec, source=Parcel.pack(source))
        spec = self._sendable(spec)
        streams = self.request.streams.count if self.request.streams else 0
        poll: Future[News] | None
        poll = self._planner.call("submit", self._job, self._rules, self.plan, [spec], streams)
        self._seats.start(spec)
        while poll or self._seats.running:
            next_partial = self._partials.get(self.merger.count)
            awaited: list[Any] = [poll, next_partial, stop, *self._seats.running]
            wait([future for future in awaited if future], 1, FIRST_COMPLETED)
            if stop.done():
                raise Stopped(stop.result())
            news = poll.result() if poll and poll.done() else None
            if news:
                self._take(news)
            if self._seats.attend() and not poll:  # a replay takes the job up again
                poll = self._planner.call("poll", self._job, [])
            self._merge()
            if not self._rules.outlets and self.merger.count == len(self.plan.partitions):
                self._report = replace(
                    self._report, frames=self.plan.frame_count, nbytes=self.plan.nbytes
                )
                on_news()
                return  # the planner could only confirm it
            events, self._events = self._events, []
            if news:
                poll = None if news.complete else self._planner.call("poll", self._job, events)
            elif events:
                self._planner.call("tell", *events)
            on_news()

    def _take(self, news: News) -> None:
        self._report = news.report
        if news.failure:
            raise Stopped(news.failure)
        for partition, partial in news.partials:
            self._partials[partition] = self._runtime.future(partial)
        for partition in news.wanted_parts:
            self._watch.lap()
            part = self.request.pipeline.part(self.plan.partitions[partition].regions)
            with user_code("Pickling the dataset"):
                packed = self._sendable(Parcel.pack(part))
            self._planner.call("tell", p.PartShipped(self._job, partition, packed))
            self._watch.lap("shipping")

    def _sendable(self, value: JobSpec | Parcel) -> Any:
        """The value itself where that is cheap. But a ref is cheaper to pass to many."""
        runtime = self._runtime
        by_line = runtime.folder and not self._rules.outlets
        most = LINE_BYTES // max(self.plan.workers // 2, 1) if by_line else runtime.inline_bytes
        return value if value.nbytes < most else runtime.put(value)

    def _merge(self) -> None:
        merger, before = self.merger, self.merger.count
        self._watch.lap()
        while (future := self._partials.get(merger.count)) and future.done():
            del self._partials[merger.count]
            if isinstance(future.exception(), Lost):
                self._events.append(p.PartialLost(self._job, merger.count))
                break
            with user_code("Loading a partial state"):
                states = future.result().unpack(copy=not merger.borrows)
            merger.add(states, self.plan.partitions[merger.count].pixels)
        if merger.count > before:
            self._events.append(p.Merged(self._job, merger.count))
            self._watch.lap("merging")
        if self._checkpoint:
            self._checkpoint.keep(merger)
            self._watch.lap("checkpointing")
