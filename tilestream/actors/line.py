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
from typing import Any, NoReturn

from tilestream.actors.runtime import Actor, Lost, Runtime
from tilestream.core.sizes import MiB

LINE_BYTES = 6 * MiB
"""A bigger value crosses faster through the object store, which copies it less often."""
_HEADER = 4


class Answering:
    """The actor's end. Unless it is `concurrent`, calls run in the order in which they were made,
    whichever way they came.

    It has no async method, which would make Ray run the calls of any subclass out of order.
    """

    concurrent = False

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._uncollected: dict[int, Any] = {}
        self._turn, self._turns = 0, threading.Condition()

    def in_turn(self, number: int, method: str, *args: Any) -> Any:
        with self._turns:
            self._turns.wait_for(lambda: self._turn == number)
            try:
                return getattr(self, method)(*args)
            finally:
                self._turn += 1
                self._turns.notify_all()

    def collect(self, number: int) -> Any:
        """The outcome of a call that the line could not carry back."""
        if isinstance(result := self._uncollected.pop(number), Exception):
            raise result
        return result

    def _open_line(self) -> str | None:
        """Where one `Line` can connect, if this Ray has a folder that only its user can enter."""
        if not self._runtime.folder:
            return None
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(address := os.path.join(self._runtime.folder, secrets.token_hex(8)))
        listener.listen()
        if self.concurrent:
            self._serving = asyncio.create_task(_serve(self, listener))
        else:
            threading.Thread(target=self._serve, args=[listener], name="line", daemon=True).start()
        return address

    def _serve(self, listener: socket.socket) -> None:
        """With no event loop, since the user's code may want to run one."""
        with listener:
            connection = _widened(listener.accept()[0])
        with connection, connection.makefile("rb") as incoming, suppress(ConnectionError):
            while size := int.from_bytes(incoming.read(_HEADER)):
                connection.sendall(self._answer(*pickle.loads(incoming.read(size))))

    def _answer(self, number: int, method: str, *args: Any) -> bytes:
        try:
            return self._reply(number, self.in_turn(number, method, *args))
        except Exception as error:
            return self._reply(number, error)

    def _reply(self, number: int, result: Any) -> bytes:
        """Without the result, it tells the caller to `collect` that."""
        if isinstance(result, Exception) or not (whole := _packed((number, result), self._runtime)):
            self._uncollected[number] = result
            return _packed((number,), self._runtime)
        return whole


async def _serve(actor: Answering, listener: socket.socket) -> None:
    async def answer(number: int, method: str, *args: Any) -> None:
        try:
            reply = actor._reply(number, await getattr(actor, method)(*args))
        except Exception as error:
            reply = actor._reply(number, error)
        outgoing.write(reply)

    with listener:
        listener.setblocking(False)
        connection, _ = await asyncio.get_running_loop().sock_accept(listener)
    async with _streams(connection) as (incoming, outgoing), asyncio.TaskGroup() as answers:
        while call := await _receive(incoming):
            answers.create_task(answer(*call))


class Line:
    """The caller's end, for any thread. It never blocks. Until it runs, Ray carries all calls."""

    def __init__(self, runtime: Runtime, actor: Actor, in_turn: bool = False) -> None:
        self._runtime, self.actor, self._in_turn = runtime, actor, in_turn
        self._numbers = itertools.count()
        self._send: Callable[[bytes], Any] | None = None
        self._lock = threading.Lock()
        self._waiting: dict[int, tuple[Future[Any], int]] = {}
        self.broken = False

    def call(self, method: str, *args: Any, returns: int = 1, bulky: bool = False) -> Future[Any]:
        """The result, or `Lost`. Of several `returns`, all but the first may be refs.

        A call whose result will be `bulky` goes through Ray from the start.
        """
        answer: Future[Any] = Future()
        answer.set_running_or_notify_cancel()
        with self._lock:
            number = next(self._numbers)
            if self.broken:
                answer.set_exception(Lost("Its process has ended."))
                return answer
            small = self._send and not bulky and _packed((number, method, *args), self._runtime)
            if self._send and small:
                self._waiting[number] = answer, returns
                self._send(small)
                return answer
        call = ("in_turn", number, method, *args) if self._in_turn else (method, *args)
        self._through_ray(answer, returns, *call)
        return answer

    async def run(self, address: str) -> None:
        """Carry calls for as long as the actor lives."""
        try:
            with socket.socket(socket.AF_UNIX) as connection, suppress(OSError):
                connection.connect(address)
                os.unlink(address)
                async with _streams(connection) as (incoming, outgoing):
                    loop = asyncio.get_running_loop()
                    self._send = lambda data: loop.call_soon_threadsafe(outgoing.write, data)
                    while reply := await _receive(incoming):
                        self._settle(*reply)
        finally:
            with self._lock:
                self.broken = True
            while self._waiting:
                self._waiting.popitem()[1][0].set_exception(Lost("Its process has ended."))

    def _settle(self, number: int, *result: Any) -> None:
        answer, returns = self._waiting.pop(number)
        if result:
            answer.set_result(*result)
        else:
            self._through_ray(answer, returns, "collect", number)

    def _through_ray(self, answer: Future[Any], returns: int, method: str, *args: Any) -> None:
        try:
            refs = self._runtime.call(self.actor, method, *args, returns=returns)
        except Lost as error:
            answer.set_exception(error)
            return
        first, *others = refs if returns > 1 else [refs]

        def settle(done: Future[Any]) -> None:
            if error := done.exception():
                answer.set_exception(error)
            else:
                answer.set_result((done.result(), *others) if others else done.result())

        self._runtime.future(first).add_done_callback(settle)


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
