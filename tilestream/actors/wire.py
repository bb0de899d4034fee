"""What crosses a line: pickles of bounded size, each after its length."""

import asyncio
import copyreg
import io
import pickle
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

from tilestream.actors.runtime import Runtime
from tilestream.core.sizes import MiB

LINE_BYTES = 6 * MiB
"""A bigger value crosses faster through the object store, which copies it less often."""
HEADER = 4
PAUSE = bytes(HEADER)
"""Ends a `listen`."""


class _Unfit(Exception):
    """The value is for Ray to carry."""


def _refuse(_: Any) -> NoReturn:
    raise _Unfit


def pack(value: Any, runtime: Runtime) -> bytes:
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
    return size.to_bytes(HEADER) + file.getbuffer() if size <= LINE_BYTES else b""


def widened(connection: socket.socket) -> socket.socket:
    """So that a reader can send its state and go on, without waiting for the planner."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * MiB)
    return connection


@asynccontextmanager
async def streams(
    connection: socket.socket,
) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    incoming, outgoing = await asyncio.open_unix_connection(
        sock=widened(connection), limit=LINE_BYTES
    )
    try:
        yield incoming, outgoing
    finally:
        outgoing.transport.abort()


async def receive(incoming: asyncio.StreamReader) -> Any:
    """The next value, or None once the other end has gone."""
    with suppress(EOFError, ConnectionError):
        size = int.from_bytes(await incoming.readexactly(HEADER))
        return pickle.loads(await incoming.readexactly(size))
    return None
