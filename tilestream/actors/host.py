"""The consumer actor: runs one `Consumer`, or a job's unfused reductions, on a queue."""

import contextlib
from dataclasses import dataclass
from typing import Any

from tilestream.actors.folding import Folder
from tilestream.actors.inbox import Address, Inbox
from tilestream.actors.parcel import Failure, Parcel
from tilestream.actors.spec import JobSpec, PackedSink
from tilestream.actors.stopwatch import Stopwatch
from tilestream.consumers.base import Consumer
from tilestream.core.backends import accepted_backends
from tilestream.core.errors import user_code
from tilestream.core.tiling import tiles_of


@dataclass(frozen=True)
class Hosted:
    result: Parcel | None
    seconds: dict[str, float]


class Host:
    def hello(self) -> None:
        """Shows that it has been placed, and is alive."""

    def run(
        self, spec: JobSpec, consumer: PackedSink | None, address: Address, taker: str
    ) -> Hosted | Failure:
        watch, inbox = Stopwatch(), Inbox(address, taker)
        try:
            spec.surroundings.adopt()
            if consumer:
                result = _consume(
                    spec, consumer, spec.outlets[address.outlet] is not None, inbox, watch
                )
                return Hosted(result, dict(watch.seconds))
            _reduce(spec, inbox, watch)
            return Hosted(None, dict(watch.seconds))
        except Exception as error:
            return Failure.of(error)


def _consume(
    spec: JobSpec, packed: PackedSink, prepared: bool, inbox: Inbox, watch: Stopwatch
) -> Parcel:
    consumer: Consumer = packed.unpack()
    backends = accepted_backends(consumer.backend)
    try:
        with user_code(packed.title):
            consumer.open(spec.meta.unpack())
            while received := inbox.next():
                watch.lap()
                for item in received.items:
                    for tile in (
                        (item,) if prepared else tiles_of(item, consumer.tile_shape, backends)
                    ):
                        consumer.consume(tile)
                received = item = tile = None  # free the store while waiting for more
                watch.lap("consuming")
            watch.lap()
            result = consumer.close()
            watch.lap("consuming")
    except Exception:
        with contextlib.suppress(Exception):  # the first error is the one to report
            consumer.abort()
        raise
    with user_code(f"Pickling the result of {packed.title}"):
        return Parcel.pack(result)


def _reduce(spec: JobSpec, inbox: Inbox, watch: Stopwatch) -> None:
    folder = Folder(spec.reductions, spec.meta.unpack())
    states: dict[int, list[Any]] = {}
    partial = None
    while received := inbox.next(partial):
        watch.lap()
        partition = received.partition
        if partition not in states:
            states[partition] = folder.zero()
        for block in received.items:
            folder.add(states[partition], block)
        partial = (partition, folder.pack(states.pop(partition))) if received.last else None
        watch.lap("reducing")
