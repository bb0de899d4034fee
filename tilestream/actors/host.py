"""The consumer actor: runs one `Consumer`, or a job's unfused reductions, on a queue."""

import contextlib
from dataclasses import dataclass
from typing import Any

from tilestream.actors.folding import Folder, as_read
from tilestream.actors.inbox import Address, Inbox, Received
from tilestream.actors.parcel import Failure, Parcel
from tilestream.actors.saving import Bookmark, Pacer, save, using
from tilestream.actors.spec import JobSpec, PackedSink
from tilestream.actors.stopwatch import Stopwatch
from tilestream.consumers.base import Consumer
from tilestream.core.backends import accepted_backends
from tilestream.core.errors import TilestreamError, user_code
from tilestream.core.meta import Meta
from tilestream.core.tiling import tiles_of


@dataclass(frozen=True)
class Hosted:
    result: Parcel | None
    seconds: dict[str, float]


@dataclass(frozen=True)
class Assignment:
    address: Address
    taker: str
    consumer: PackedSink | None
    """None: the job's reductions."""
    bookmark: Bookmark | None


class Host:
    def hello(self) -> None:
        """Shows that it has been placed, and is alive."""

    def run(self, spec: JobSpec, assignment: Assignment) -> Hosted | Failure:
        watch, inbox = Stopwatch(), Inbox(assignment.address, assignment.taker)
        try:
            spec.surroundings.adopt()
            if not (packed := assignment.consumer):
                _reduce(spec, inbox, watch)
                return Hosted(None, dict(watch.seconds))
            prepared = spec.outlets[assignment.address.outlet] is not None
            feeding = _Feeding(packed.unpack(), prepared, assignment.bookmark, watch)
            with user_code(packed.title):
                result = feeding.run(spec.meta.unpack(), inbox)
            with user_code(f"Pickling the result of {packed.title}"):
                return Hosted(Parcel.pack(result), dict(watch.seconds))
        except Exception as error:
            return Failure.of(error)


class _Feeding:
    """The life of one consumer."""

    def __init__(
        self, consumer: Consumer, prepared: bool, bookmark: Bookmark | None, watch: Stopwatch
    ) -> None:
        self._consumer, self._prepared = consumer, prepared
        self._bookmark, self._watch = bookmark, watch
        self._taken = set(bookmark.taken if bookmark else ())
        self._saved = len(self._taken) if bookmark and bookmark.state else None
        """How many messages the checkpoint on disk holds."""
        self._pacer = Pacer()

    def run(self, meta: Meta, inbox: Inbox) -> Any:
        consumer, bookmark = self._consumer, self._bookmark
        if bookmark and bookmark.state and bookmark.closed:
            return bookmark.state.unpack()
        with using(meta.checkpoint) if meta.checkpoint else contextlib.nullcontext():
            try:
                return self._live(meta, inbox)
            except BaseException:
                with contextlib.suppress(Exception):  # the first error is the one to report
                    consumer.suspend() if bookmark else consumer.abort()
                raise

    def _live(self, meta: Meta, inbox: Inbox) -> Any:
        consumer, bookmark = self._consumer, self._bookmark
        if bookmark and bookmark.state:
            consumer.resume(meta, bookmark.state.unpack())
        else:
            consumer.open(meta)
        self._save()
        while self._take(self._next(inbox)):
            if self._pacer.due:
                self._save()
        self._save()  # so that one that dies in `close` has no tile left to take
        result = consumer.close()
        self._watch.lap("consuming")
        self._store(result, closed=True)
        return result

    def _next(self, inbox: Inbox) -> Received | None:
        try:
            return inbox.next()
        except TilestreamError:
            self._save()
            raise

    def _take(self, received: Received | None) -> bool:
        self._watch.lap()
        if received is None:
            return False
        consumer, backends = self._consumer, accepted_backends(self._consumer.backend)
        for item in received.items:
            tiles = (item,) if self._prepared else tiles_of(item, consumer.tile_shape, backends)
            for tile in tiles:
                consumer.consume(tile)
        if self._bookmark:
            self._taken.add(received.key)
        self._watch.lap("consuming")
        return True

    def _save(self) -> None:
        if self._bookmark and self._saved != len(self._taken):
            with self._pacer.timing():
                self._store(self._consumer.checkpoint(), closed=False)

    def _store(self, state: Any, closed: bool) -> None:
        if self._bookmark:
            record = {"taken": sorted(self._taken), "state": state, "closed": closed}
            save(self._bookmark.path, record)
            self._saved = len(self._taken)
            self._watch.lap("checkpointing")


def _reduce(spec: JobSpec, inbox: Inbox, watch: Stopwatch) -> None:
    folder = Folder(spec.reductions, spec.meta.unpack())
    states: dict[int, list[Any]] = {}
    partial = None
    while received := inbox.next(partial):
        watch.lap()
        partition = received.key[0]
        if partition not in states:
            states[partition] = folder.zero()
        for block in received.items:
            folder.add(states[partition], as_read(block))
        partial = (partition, folder.pack(states.pop(partition))) if received.last else None
        watch.lap("reducing")
