"""An actor's end of its lines."""

import asyncio
import io
import os
import pickle
import secrets
import socket
from functools import cached_property
from typing import Any

from tilestream.actors import wire
from tilestream.actors.runtime import Runtime


class Answering:
    """A base for actors. It has no async method, for which Ray would run calls out of order."""

    concurrent = False

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._uncollected: dict[int, Any] = {}

    def listen(self) -> None:
        """Answer the line until it pauses. Ray queues this among the calls that it carries, so all
        run in order, on the main thread."""
        connection, incoming = self._accepted
        try:
            while size := int.from_bytes(incoming.read(wire.HEADER)):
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
            connection = wire.widened(self._listener.accept()[0])
            os.unlink(self._listener.getsockname())
        return connection, connection.makefile("rb")

    def _reply(self, number: int, returns: int, result: Any) -> bytes:
        """(number, True, result). Or False, with at most the first return: the rest is kept."""
        runtime = self._runtime
        whole = b"" if isinstance(result, Exception) else wire.pack((number, True, result), runtime)
        if whole:
            return whole
        self._uncollected[number] = result
        first = wire.pack((number, False, result[0]), runtime) if returns > 1 else b""
        return first or wire.pack((number, False), runtime)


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
        async with wire.streams(connection) as (incoming, outgoing), asyncio.TaskGroup() as answers:
            while call := await wire.receive(incoming):
                answers.create_task(answer(outgoing, *call))

    actor._listener.setblocking(False)
    async with asyncio.TaskGroup() as callers:
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(actor._listener)
            callers.create_task(attend(connection))
