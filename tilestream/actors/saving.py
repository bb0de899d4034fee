"""The files of a checkpoint, and how often they are written."""

import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilestream.actors.parcel import Parcel
from tilestream.consumers.writers.output import Output
from tilestream.core.errors import JobError, user_code
from tilestream.planner.protocol import Key

VERSION = 1
_MAGIC = b"tilestream checkpoint"


def save(path: Path, value: Any) -> None:
    """Replace the file atomically and durably: a line of magic, version and CRC, then a pickle."""
    from ray import cloudpickle

    with user_code(f"Pickling the checkpoint {path}"):
        pickled = cloudpickle.dumps(value, protocol=5)
    with Output(path, overwrite=True).writing() as draft, draft.open("wb") as file:
        file.write(b"%s %d %d\n" % (_MAGIC, VERSION, zlib.crc32(pickled)))
        file.write(pickled)


def load(path: Path) -> Any:
    """What was saved, or None if nothing was."""
    if not path.exists():
        return None
    with user_code(f"Loading the checkpoint {path}"), path.open("rb") as file:
        head, pickled = file.readline(99).removeprefix(_MAGIC).split(), file.read()
        if head and head[0].isdigit() and int(head[0]) > VERSION:
            raise JobError(f"{path} is from a newer tilestream. Resume with that one.")
        if head[1:] != [b"%d" % zlib.crc32(pickled)]:
            raise JobError(f"{path} is damaged. Remove {path.parent} to start the job afresh.")
        return Parcel(pickled, ()).unpack()


class Pacer:
    """Saves as often as it can while spending no more than a twentieth of the time on that."""

    def __init__(self) -> None:
        self._next = 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    @contextmanager
    def timing(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._next = started + 20 * (time.monotonic() - started)


@dataclass(frozen=True)
class Bookmark:
    """Where a consumer's checkpoint is kept, and what it held when its actor was started."""

    path: Path
    taken: frozenset[Key] = frozenset()
    state: Parcel | None = None

    @classmethod
    def at(cls, path: Path) -> "Bookmark":
        saved = load(path)
        return (
            cls(path, frozenset(saved["taken"]), Parcel.pack(saved["state"]))
            if saved
            else cls(path)
        )
