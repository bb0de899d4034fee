"""The files of a checkpoint, and how often they are written."""

import fcntl
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilestream.actors.parcel import Parcel
from tilestream.consumers.writers.output import Output
from tilestream.core.errors import JobError, user_code
from tilestream.planner.protocol import Key

VERSION = 1
_MAGIC = b"tilestream checkpoint"
_LINGER_SECONDS = 60.0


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


@contextmanager
def using(job_file: str) -> Iterator[None]:
    """Show that an actor may still write to the checkpoint, which can outlast its caller."""
    with open(job_file, "rb") as file:
        with suppress(OSError):  # a file system without locks
            fcntl.flock(file, fcntl.LOCK_SH)
        yield


def await_unused(job_file: Path) -> None:
    deadline = time.monotonic() + _LINGER_SECONDS
    with job_file.open("ab") as file, suppress(OSError):
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(0.05)
        raise JobError(f"An actor of an earlier run still uses the checkpoint {job_file.parent}.")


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
    closed: bool = False
    """Whether it has ended, and `state` is its result."""

    @classmethod
    def at(cls, path: Path) -> "Bookmark":
        if (saved := load(path)) is None:
            return cls(path)
        return cls(path, frozenset(saved["taken"]), Parcel.pack(saved["state"]), saved["closed"])
