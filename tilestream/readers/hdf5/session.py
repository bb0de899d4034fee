"""What the HDF5 sources share while they are read."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from tilestream.core.shapes import Array, Box, Frames, box_shape, whole
from tilestream.readers.source import Read, Source

T = TypeVar("T")

MAX_OPEN = 32


class Session:
    """Keeps the files and decoders that were last used, so that their number stays small."""

    def __init__(self) -> None:
        self._open: dict[Hashable, tuple[Any, ExitStack]] = {}

    def use(self, key: Hashable, opener: Callable[[], AbstractContextManager[T]]) -> T:
        """What `opener` gave for this key. It stays open until `MAX_OPEN` others are used."""
        entry = self._open.pop(key, None)
        if entry is None:
            if len(self._open) >= MAX_OPEN:
                self._open.pop(next(iter(self._open)))[1].close()
            stack = ExitStack()
            entry = stack.enter_context(opener()), stack
        self._open[key] = entry
        return cast(T, entry[0])

    @classmethod
    @contextmanager
    def opened(cls) -> Iterator["Session"]:
        session = cls()
        with ExitStack() as closing:
            try:
                yield session
            finally:
                for _, stack in session._open.values():
                    closing.push(stack)


class Target(NamedTuple):
    """Where pixels go: frame i fills `out[rows[i], *box]`. `out` is C-contiguous."""

    out: Array
    rows: Frames
    box: Box

    def put(self, data: Any) -> None:
        self.out[:, *self.box][self.rows] = data


@dataclass(frozen=True, kw_only=True, eq=False)
class FillingSource(Source):
    """A source that writes into a given array, so that joining several copies nothing."""

    @abstractmethod
    def fill(self, session: Session, frames: Frames, sig: Box, target: Target) -> None:
        """The target has the source's dtype. Blank frames hold the fill value."""

    def read(self, session: Session, frames: Frames, sig: Box) -> Array:
        out = np.empty((len(frames), *box_shape(sig)), self.dtype)
        self.fill(session, frames, sig, Target(out, np.arange(len(frames)), whole(out.shape[1:])))
        return out

    @contextmanager
    def reading(self) -> Iterator[Read]:
        with Session.opened() as session:
            yield partial(self.read, session)


def read_from(source: Source, session: Session, frames: Frames, sig: Box) -> Array:
    if isinstance(source, FillingSource):
        return source.read(session, frames, sig)
    data: Array = session.use(source, source.reading)(frames, sig)
    return data


def fill_from(source: Source, session: Session, frames: Frames, sig: Box, target: Target) -> None:
    if isinstance(source, FillingSource) and source.dtype == target.out.dtype:
        source.fill(session, frames, sig, target)
    else:
        target.put(read_from(source, session, frames, sig))
