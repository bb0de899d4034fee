"""A job's consumer actors: starting them, replacing them, and collecting their results."""

import contextlib
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

from tilestream.actors.host import Assignment
from tilestream.actors.inbox import Address
from tilestream.actors.line import Line
from tilestream.actors.parcel import Failure
from tilestream.actors.runtime import Actor, Lost
from tilestream.actors.saving import Bookmark
from tilestream.actors.spec import PackedSink
from tilestream.core.errors import JobError, user_code
from tilestream.engine.crew import Crew
from tilestream.engine.request import Named, Request
from tilestream.planner.job_state import MAX_FAILURES
from tilestream.planner.protocol import TakerLost

PLACEMENT_SECONDS = 300.0
"""How long an actor may wait for resources that others hold."""
GRACE_SECONDS = 1.0


@dataclass(eq=False)
class Seat:
    """The place of one actor, which a new one takes over if it dies."""

    outlet: int
    consumer: Named | None
    """None for the unfused reductions."""
    packed: PackedSink | None
    bookmark: Bookmark | None = None
    actor: Actor = None
    taker: str = ""
    hello: Future[Any] = field(default_factory=Future)
    run: Future[Any] = field(default_factory=Future)
    since: float = 0.0
    deaths: int = 0
    result: Any = None

    @property
    def title(self) -> str:
        return self.consumer.title if self.consumer else "the unfused reductions"

    @property
    def resources(self) -> Mapping[str, Any]:
        return self.consumer.sink.resources if self.consumer else {}


class Seats:
    def __init__(
        self,
        crew: Crew,
        request: Request,
        planner: Line,
        job: int,
        workers: int,
        bookmarks: Mapping[int, Bookmark],
    ) -> None:
        self._crew, self._runtime, self._planner, self._job = crew, crew.runtime, planner, job
        self._consumers = request.consumers
        self._seats: list[Seat] = []
        for outlet, each in enumerate(request.consumers):
            packed = each.packed()
            self._seats += [
                Seat(outlet, each, packed, bookmarks.get(outlet)) for _ in range(each.sink.actors)
            ]
        if request.unfused:
            self._seats += [Seat(len(request.consumers), None, None) for _ in range(workers)]
        crew.check_resources([seat.resources for seat in self._seats])
        self._busy = list(self._seats)
        self._spec: Any = None
        self.seconds: Counter[str] = Counter()

    def start(self, spec: Any) -> None:
        self._spec = spec
        for seat in self._seats:
            self._fill(seat)

    @property
    def running(self) -> list[Future[Any]]:
        return [seat.run for seat in self._busy]

    def attend(self) -> bool:
        """Deal with actors that returned or died, or raise. Returns whether one was replaced."""
        deaths = sum(seat.deaths for seat in self._seats)
        for seat in list(self._busy):
            if seat.run.done():
                self._collect(seat)
            elif not seat.hello.done() and time.monotonic() - seat.since > PLACEMENT_SECONDS:
                raise JobError(
                    f"An actor of {seat.title} found no room for {dict(seat.resources)} in "
                    f"{PLACEMENT_SECONDS:.0f} s. Free those resources, or ask for fewer."
                )
        return sum(seat.deaths for seat in self._seats) > deaths

    def results(self) -> dict[Hashable, Any]:
        shares = defaultdict(list)
        for seat in self._seats:
            shares[seat.outlet].append(seat.result)
        return {
            each.key: shares[outlet] if each.sink.actors > 1 else shares[outlet][0]
            for outlet, each in enumerate(self._consumers)
        }

    def abort(self) -> None:
        """After the planner has told them to stop: end those that do not, and clean up."""
        started = [seat for seat in self._busy if seat.actor is not None]
        stuck = wait([seat.run for seat in started], GRACE_SECONDS).not_done
        for seat in started:
            # One with a checkpoint may still hold its unfinished output open.
            answered = seat.run not in stuck and not seat.run.exception()
            self._dismiss(seat, answered and not seat.bookmark)
        wait(stuck, GRACE_SECONDS)  # lest one that is being killed write after the clean-up
        unfinished = {s.outlet: s.consumer for s in self._busy if s.consumer and not s.bookmark}
        for consumer in unfinished.values():
            with contextlib.suppress(Exception):  # the first error is the one to report
                consumer.sink.abort()
        self._busy = []

    def _fill(self, seat: Seat) -> None:
        runtime = self._runtime
        address = Address(
            runtime, self._planner.actor, self._planner.address, self._job, seat.outlet
        )
        with user_code(f"Starting an actor for {seat.title}"):
            seat.actor = self._crew.hire(seat.resources)
        seat.taker, seat.since = uuid.uuid4().hex, time.monotonic()
        seat.hello = runtime.future(runtime.call(seat.actor, "hello"))
        assignment = Assignment(address, seat.taker, seat.packed, seat.bookmark)
        run = runtime.call(seat.actor, "run", self._spec, assignment)
        seat.run = runtime.future(run)

    def _collect(self, seat: Seat) -> None:
        try:
            hosted = seat.run.result()
        except Lost as error:
            self._replace(seat, error)
            return
        if isinstance(hosted, Failure):
            raise hosted.error()
        with user_code(f"Loading the result of {seat.title}"):
            seat.result = hosted.result and hosted.result.unpack()
        self.seconds.update(hosted.seconds)
        self._busy.remove(seat)
        self._dismiss(seat, answered=True)
        seat.run = Future()  # or it would keep the result in the object store

    def _replace(self, seat: Seat, error: Lost) -> None:
        """An actor that never said hello, such as one that died while idle, has lost nothing."""
        began = seat.hello.exception() is None
        if began and seat.consumer and not (seat.consumer.sink.replay_safe or seat.bookmark):
            raise JobError(
                f"The actor of {seat.title} died, and its state is lost. Set replay_safe = True "
                f"on it if it may start again from the first tile. Ray says: {error}"
            )
        seat.deaths += 1
        if seat.deaths >= MAX_FAILURES + (0 if began else self._crew.MAX_IDLE_HOSTS):
            raise JobError(f"The actor of {seat.title} died {seat.deaths} times. Ray says: {error}")
        self._dismiss(seat, answered=False)
        seat.bookmark = seat.bookmark and Bookmark.at(seat.bookmark.path)
        saved = seat.bookmark.taken if seat.bookmark else frozenset()
        lost = TakerLost(self._job, seat.outlet, seat.taker, saved)
        self._planner.call("tell", lost).result()
        self._fill(seat)

    def _dismiss(self, seat: Seat, answered: bool) -> None:
        self._crew.dismiss(seat.actor, reusable=answered and not seat.resources)
        seat.actor = None
