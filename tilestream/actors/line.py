"""Small calls between the processes of a private Ray, over a socket.

A call through Ray passes a dozen threads and takes milliseconds, which adds a third to a job that
reads a gigabyte. Ray still places and watches the actors, and carries all that is big or has a ref.
"""

import asyncio
import copyreg
import io
import itertools
import os
import pickle
import secrets
import socket
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import Any, NoReturn

from tilestream.actors.runtime import Actor, Lost, Runtime
from tilestream.core.sizes import MiB

LINE_BYTES = 6 * MiB
"""A bigger value crosses faster through the object store, which copies it less often."""
_HEADER = 4
_PAUSE = bytes(_HEADER)
"""Ends a `listen`."""


class Answering:
    """The actor's end. It has no async method, for which Ray would run calls out of order."""

    concurrent = False

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._uncollected: dict[int, Any] = {}

    def listen(self) -> None:
        """Answer the line until it pauses. Ray queues this among the calls that it carries, so all
        run in order, on the main thread."""
        connection, incoming = self._accepted
        try:
            while size := int.from_bytes(incoming.read(_HEADER)):
                number, returns, method, *args = pickle.loads(incoming.read(size))
                try:
                    reply = self._reply(number, returns, getattr(self, method)(*args))
                except Exception as error:
                    reply = self._reply(number, 1, error)
                connection.sendall(reply)
                del args, reply  # the next call may be hours away
        except BaseException:
            connection.shutdown(socket.SHUT_RDWR)
            raise

    def collect(self, number: int) -> Any:
        """The outcome of a call that the line could not carry back."""
        if isinstance(result := self._uncollected.pop(number), Exception):
            raise result
        return result

    def _open_line(self) -> str | None:
        """Where a `Line` can connect, if this Ray has a folder that only its user can enter."""
        if not self._runtime.folder:
            return None
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(address := os.path.join(self._runtime.folder, secrets.token_hex(8)))
        self._listener.listen(socket.SOMAXCONN)
        if self.concurrent:
            self._serving = asyncio.create_task(_serve(self))
        return address

    @cached_property
    def _accepted(self) -> tuple[socket.socket, io.BufferedReader]:
        with self._listener:
            connection = _widened(self._listener.accept()[0])
            os.unlink(self._listener.getsockname())
        return connection, connection.makefile("rb")

    def _reply(self, number: int, returns: int, result: Any) -> bytes:
        """(number, True, result). Or False, with at most the first return: the rest is kept."""
        runtime = self._runtime
        if not isinstance(result, Exception) and (
            whole := _packed((number, True, result), runtime)
        ):
            return whole
        self._uncollected[number] = result
        first = _packed((number, False, result[0]), runtime) if returns > 1 else b""
        return first or _packed((number, False), runtime)


async def _serve(actor: Answering) -> None:
    """Answer all calls of all callers at once, as an async actor does."""

    async def answer(
        outgoing: asyncio.StreamWriter, number: int, returns: int, method: str, *args: Any
    ) -> None:
        try:
            reply = actor._reply(number, returns, await getattr(actor, method)(*args))
        except Exception as error:
            reply = actor._reply(number, 1, error)
        outgoing.write(reply)

    async def attend(connection: socket.socket) -> None:
        async with _streams(connection) as (incoming, outgoing), asyncio.TaskGroup() as answers:
            while call := await _receive(incoming):
                answers.create_task(answer(outgoing, *call))

    actor._listener.setblocking(False)
    async with asyncio.TaskGroup() as callers:
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(actor._listener)
            callers.create_task(attend(connection))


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
        packed = _packed((number, returns, method, *args), self._runtime) if send else b""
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
                async with _streams(connection) as (incoming, outgoing):
                    loop = asyncio.get_running_loop()
                    self._send = lambda data: loop.call_soon_threadsafe(outgoing.write, data)
                    while reply := await _receive(incoming):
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
            self._send(_PAUSE)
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


class _Unfit(Exception):
    """The value is for Ray to carry."""


def _refuse(_: Any) -> NoReturn:
    raise _Unfit


def _packed(value: Any, runtime: Runtime) -> bytes:
    """Its length and pickle, or nothing if it is big, or holds a ref, which Ray must count."""
    room = LINE_BYTES

    def measure(buffer: pickle.PickleBuffer) -> bool:
        nonlocal room
        room -= buffer.raw().nbytes
        return room >= 0 or _refuse(buffer)

    pickler = pickle.Pickler(file := io.BytesIO(), protocol=5, buffer_callback=measure)
    pickler.dispatch_table = copyreg.dispatch_table | {runtime.ref_type: _refuse}
    try:
        pickler.dump(value)
    except _Unfit:
        return b""
    size = file.tell()
    return size.to_bytes(_HEADER) + file.getbuffer() if size <= LINE_BYTES else b""


def _widened(connection: socket.socket) -> socket.socket:
    """So that a reader can send its state and go on, without waiting for the planner."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * MiB)
    return connection


@asynccontextmanager
async def _streams(
    connection: socket.socket,
) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    incoming, outgoing = await asyncio.open_unix_connection(
        sock=_widened(connection), limit=LINE_BYTES
    )
    try:
        yield incoming, outgoing
    finally:
        outgoing.transport.abort()


async def _receive(incoming: asyncio.StreamReader) -> Any:
    """The next value, or None once the other end has gone."""
    with suppress(EOFError, ConnectionError):
        size = int.from_bytes(await incoming.readexactly(_HEADER))
        return pickle.loads(await incoming.readexactly(size))
    return None
