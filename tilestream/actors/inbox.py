"""The receiving end of a queue."""

import uuid
import weakref
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

from tilestream.actors.line import Line, shared_line
from tilestream.actors.parcel import Failure, Parcel
from tilestream.actors.record import Holder
from tilestream.actors.runtime import Actor, Lost, Runtime
from tilestream.actors.spec import Message
from tilestream.core.errors import JobError
from tilestream.core.sizes import MiB
from tilestream.planner.protocol import Delivery, Key, Pulled, TakerLeft

KEPT_BYTES = 128 * MiB
"""How much of the object store the tiles that one taker keeps may pin. The rest are copied."""


def planner_lost(error: Lost) -> JobError:
    return JobError(f"The job ended, as its engine was closed or its planner died. {error}")


@dataclass(frozen=True)
class Address:
    """Which queue of which job."""

    runtime: Runtime
    planner: Actor
    line: str | None
    job: int
    outlet: int


@dataclass(frozen=True)
class Received:
    key: Key
    last: bool
    items: list[Any]
    """Blocks, or what `prepare` made."""
    skip: int


class Inbox:
    """One taker. Asking for a message says that it is done with the one before."""

    def __init__(
        self, address: Address, taker: str | None = None, holder: Holder | None = None
    ) -> None:
        self._address, self._holder = address, holder
        self._pulled = Pulled(address.job, address.outlet, taker or uuid.uuid4().hex)
        self._kept: list[tuple[list[weakref.ref[Any]], int]] = []
        self._pull: Future[Delivery | Failure | None] | None = None
        self._line: Line | None = None

    def next(self, partial: tuple[int, Parcel] | None = None) -> Received | None:
        runtime, lost = self._address.runtime, False
        line = self._line = self._line or shared_line(
            runtime, self._address.planner, self._address.line
        )
        while True:
            try:
                # Kept across a KeyboardInterrupt, so that asking again skips no message.
                if self._pull is None:
                    self._pull = line.call("pull", self._pulled, self._holder, lost, partial)
                    self._holder = partial = None
                while not wait([self._pull], 1).done:  # lets Ray's own interrupts in
                    runtime.get(None)  # raises once Ray is shut down
                answer = self._pull.result()
            except Lost as error:
                raise planner_lost(error) from None
            if isinstance(answer, Failure):
                raise answer.error()
            if answer is None:
                return None
            try:
                message = runtime.get(answer.payload)
            except Lost:
                self._pull, lost = None, True
                continue
            received = Received(answer.key, message.last, self._open(message), answer.skip)
            self._pull = None
            return received

    def leave(self, stream: int, skip: int | None) -> None:
        """Hand back the message in hand, but for `skip` tiles. None: all of it was used."""
        pulled = self._pulled
        skip = 0 if self._pull is not None else skip
        left = TakerLeft(pulled.job, pulled.outlet, pulled.taker, skip)
        # Not by the line, since the garbage collector may call this while its lock is held.
        self._address.runtime.call(self._address.planner, "leave", left, stream)

    def _open(self, message: Message) -> list[Any]:
        prepared = message.prepared.get(self._address.outlet)
        parcels = [message.blocks] if prepared is None and message.blocks else prepared or []
        # Views into the store cost nothing, but a user who keeps them all would fill it.
        self._kept = [kept for kept in self._kept if any(ref() is not None for ref in kept[0])]
        copy = self._address.runtime.in_process or sum(n for _, n in self._kept) > KEPT_BYTES
        if not copy:
            buffers = [weakref.ref(buffer) for parcel in parcels for buffer in parcel.buffers]
            self._kept.append((buffers, message.nbytes))
        items = [parcel.unpack(copy=copy) for parcel in parcels]
        return items[0] if prepared is None else items
