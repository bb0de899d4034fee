"""Small calls between the processes of a private Ray, over a socket.

A call through Ray passes a dozen threads and takes milliseconds, which adds a third to a job that
reads a gigabyte. Ray still places and watches the actors, and carries all that is big or has a ref.
"""

import asyncio
import itertools
import os
import secrets
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from tilestream.actors import wire
from tilestream.actors.runtime import Actor, Lost, Runtime


class Line:
    """The caller's end. It never blocks. Until it runs, Ray carries all calls.

    Any thread may call a `concurrent` actor. Only the thread of `run` may call any other.
    """

    def __init__(self, runtime: Runtime, actor: Actor, concurrent: bool) -> None:
        self._runtime, self.actor, self._concurrent = runtime, actor, concurrent
        self._numbers = itertools.count(secrets.randbits(64))  # unlike those of other callers
        self._send: Callable[[bytes], Any] | None = None
        self._lock = threading.Lock()
        self._waiting: dict[int, tuple[Future[Any], int]] = {}
        self.address: str | None = None
        self.listening = concurrent
        self.broken = False

    def call(self, method: str, *args: Any, returns: int = 1, bulky: bool = False) -> Future[Any]:
        """The result, or `Lost`. Of several `returns`, all but the first may be refs.

        A call whose result will be `bulky` goes through Ray from the start.
        """
        answer: Future[Any] = Future()
        answer.set_running_or_notify_cancel()
        number, send = next(self._numbers), None if bulky else self._send
        packed = wire.pack((number, returns, method, *args), self._runtime) if send else b""
        with self._lock:
            if self.broken:
                answer.set_exception(_ended())
                return answer
            if send and packed:
                if not self.listening:
                    self._runtime.call(self.actor, "listen")
                self._waiting[number], self.listening = (answer, returns), True
                send(packed)
                return answer
        self._through_ray(answer, returns, (), method, *args)
        return answer

    def start(self, address: Callable[[], str | None]) -> None:
        """`run` in a thread of its own, which first waits for the address."""

        def work() -> None:
            with suppress(Lost):
                if found := address():
                    asyncio.run(self.run(found))

        threading.Thread(target=work, name="tilestream line", daemon=True).start()

    async def run(self, address: str) -> None:
        """Carry calls for as long as the actor lives."""
        self.address = address
        _running.setdefault(key := (os.getpid(), address), self)
        try:
            with socket.socket(socket.AF_UNIX) as connection, suppress(OSError):
                connection.connect(address)
                async with wire.streams(connection) as (incoming, outgoing):
                    loop = asyncio.get_running_loop()
                    self._send = lambda data: loop.call_soon_threadsafe(outgoing.write, data)
                    while reply := await wire.receive(incoming):
                        self._settle(*reply)
                        del reply  # the next may be hours away
        finally:
            _running.pop(key, None)
            with self._lock:
                self.broken = self._send is not None  # if it never connected, Ray carries on
            while self._waiting:
                self._waiting.popitem()[1][0].set_exception(_ended())

    def _settle(self, number: int, whole: bool, *known: Any) -> None:
        answer, returns = self._waiting.pop(number)
        if whole:
            answer.set_result(*known)
        else:
            self._through_ray(answer, returns, known, "collect", number)

    def _through_ray(
        self, answer: Future[Any], returns: int, known: tuple[Any, ...], method: str, *args: Any
    ) -> None:
        if self._send and self.listening and not self._concurrent:
            self._send(wire.PAUSE)
            self.listening = False
        try:
            refs = self._runtime.call(self.actor, method, *args, returns=returns)
        except Lost as error:
            answer.set_exception(error)
            return
        first, *others = [*known, *refs[len(known) :]] if returns > 1 else [refs]

        def settle(done: Future[Any]) -> None:
            if error := done.exception():
                answer.set_exception(error)
            else:
                answer.set_result((done.result(), *others) if others else done.result())

        self._runtime.future(first).add_done_callback(settle)


_running: dict[tuple[int, str], Line] = {}


def shared_line(runtime: Runtime, actor: Actor, address: str | None) -> Line:
    """This process's line to a concurrent actor."""
    new = Line(runtime, actor, concurrent=True)
    line = _running.setdefault((os.getpid(), address), new) if address else new
    if address and line is new:
        line.start(lambda: address)
    return line


def _ended() -> Lost:
    return Lost("Its process has ended.")
